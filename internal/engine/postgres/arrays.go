package postgres

import (
	"encoding/hex"
	"strconv"
)

// array is an argument in PostgreSQL's text form for arrays, which is the one
// form that every driver passes on.
type array struct{ text []byte }

// param is the SQL for an array parameter of that type. The subquery hides its
// length from the planner, which would otherwise plan anew for each short one.
func param(n int, kind string) string {
	return "(SELECT $" + strconv.Itoa(n) + "::" + kind + "[])::" + kind + "[]"
}

// unnest is the SQL for rows whose columns are array parameters of those types, from $1 on.
// The planner goes by the longest, so only one need be hidden.
func unnest(kinds ...string) string {
	list := param(1, kinds[0])
	for i, kind := range kinds[1:] {
		list += ", $" + strconv.Itoa(i+2) + "::" + kind + "[]"
	}
	return "unnest(" + list + ")"
}

func (a *array) next() []byte {
	if len(a.text) == 0 {
		return append(make([]byte, 0, 256), '{')
	}
	return append(a.text, ',')
}

func (a *array) addNull() { a.text = append(a.next(), "NULL"...) }

func (a *array) addInt(n int64) { a.text = strconv.AppendInt(a.next(), n, 10) }

func (a *array) addBool(b bool) { a.text = append(a.next(), strconv.FormatBool(b)[0]) }

// addBytes adds an element of a bytea[].
func (a *array) addBytes(b string) { a.text = hex.AppendEncode(append(a.next(), `\\x`...), []byte(b)) }

// addMicros adds what [engine.Micros] has returned.
func (a *array) addMicros(micros any) {
	if n, ok := micros.(int64); ok {
		a.addInt(n)
	} else {
		a.addNull()
	}
}

// addText adds an element of a text[]. Nil is NULL.
func (a *array) addText(text []byte) {
	if text == nil {
		a.addNull()
		return
	}
	out := append(a.next(), '"')
	for _, c := range text {
		if c == '"' || c == '\\' {
			out = append(out, '\\')
		}
		out = append(out, c)
	}
	out = append(out, '"')
	a.text = out
}

// arg is a string, because a driver might send bytes in the binary form.
func (a *array) arg() string {
	if len(a.text) == 0 {
		return "{}"
	}
	return string(append(a.text, '}'))
}

func keyArray(keys []string) string {
	var a array
	for _, key := range keys {
		a.addBytes(key)
	}
	return a.arg()
}

func intArray(numbers []int64) string {
	var a array
	for _, n := range numbers {
		a.addInt(n)
	}
	return a.arg()
}
