package sessions

import (
	"net/http"
	"reflect"
	"strings"
)

// headerSent reports whether it is too late for a cookie.
func headerSent(w http.ResponseWriter) bool {
	switch w := w.(type) {
	case interface{ Written() bool }: // Gin's and Negroni's
		return w.Written()
	case interface{ Unwrap() http.ResponseWriter }:
		return headerSent(w.Unwrap())
	}
	return wroteHeader(reflect.ValueOf(w))
}

// wroteHeader reads the flag in net/http's own writers, which no method tells.
// It is false for a writer that it does not know.
func wroteHeader(w reflect.Value) bool {
	for w.Kind() == reflect.Pointer || w.Kind() == reflect.Interface {
		w = w.Elem()
	}
	// TimeoutHandler's writer holds the reply back, so a late cookie is still sent.
	if w.Kind() != reflect.Struct || w.Type().String() == "http.timeoutWriter" {
		return false
	}
	if flag := field(w, "wroteHeader"); flag.Kind() == reflect.Bool && strings.HasPrefix(w.Type().PkgPath(), "net/http") {
		return flag.Bool()
	}
	// HTTP/2 keeps its state in rws, and middleware embeds the writer that it wraps.
	return wroteHeader(field(w, "rws")) || wroteHeader(field(w, "ResponseWriter"))
}

// field is FieldByName that does not panic at a nil embedded pointer.
func field(v reflect.Value, name string) (value reflect.Value) {
	if f, ok := v.Type().FieldByName(name); ok {
		value, _ = v.FieldByIndexErr(f.Index)
	}
	return value
}
