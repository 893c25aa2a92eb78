package codec

import (
	"bytes"
	"encoding/json"
	"math/big"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/inkanstore/inkanstore/internal/fault"
)

var jsonNumber = regexp.MustCompile(`^\s*(-?)(\d+)(?:\.(\d+))?(?:[eE]([-+]?\d+))?\s*$`)

// Whole reads a JSON number exactly, so that 42.0 and 4.2e1 are 42. Other JSON
// is [fault.ErrNotInteger], and a number of over 20 digits is [fault.ErrOverflow].
func Whole(text []byte) (*big.Int, error) {
	parts := jsonNumber.FindStringSubmatch(string(text))
	if parts == nil {
		return nil, fault.ErrNotInteger
	}
	sign, whole, fraction := parts[1], parts[2], parts[3]
	exponent, _ := strconv.ParseInt(parts[4], 10, 32) // 0 if there is none, and clamped if it is huge
	all := strings.TrimLeft(whole+fraction, "0")
	digits := strings.TrimRight(all, "0")
	zeros := exponent - int64(len(fraction)) + int64(len(all)-len(digits))
	switch {
	case digits == "":
		return new(big.Int), nil
	case zeros < 0:
		return nil, fault.ErrNotInteger
	case zeros+int64(len(digits)) > 20:
		return nil, fault.ErrOverflow
	}
	n, _ := new(big.Int).SetString(sign+digits+strings.Repeat("0", int(zeros)), 10)
	return n, nil
}

// Strings are matched too, so that the digits in them are passed over.
var stringOrNumber = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?\d[-+.\deE]*`)

// respell writes each whole number of valid JSON in plain digits, which is the
// only way that encoding/json takes one for an integer.
func respell(raw []byte) []byte {
	return stringOrNumber.ReplaceAllFunc(raw, func(token []byte) []byte {
		if n, err := Whole(token); err == nil {
			return n.Append(nil, 10)
		}
		return token
	})
}

// unmarshal is json.Unmarshal, but where an interface would get a float64 that
// rounds an integer, it gets a json.Number.
func unmarshal(raw []byte, dest any) error {
	if !hasLongInteger(raw) || !json.Valid(raw) {
		return json.Unmarshal(raw, dest)
	}
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	err := decoder.Decode(dest)
	toFloats(reflect.ValueOf(dest), visited{})
	return err
}

// hasLongInteger reports whether raw may hold an integer that a float64 rounds.
func hasLongInteger(raw []byte) bool {
	const exactDigits = 15
	start := 0
	for i, c := range raw {
		if c < '0' || c > '9' {
			start = i + 1
		} else if i-start == exactDigits && (start == 0 || raw[start-1] != '.') {
			return true
		}
	}
	return false
}

// toFloats turns each json.Number in an interface into the usual float64, unless
// that would change an integer. It reports whether v itself was written to.
func toFloats(v reflect.Value, seen visited) (changed bool) {
	switch {
	case v.Kind() == reflect.Interface && v.CanSet() && !v.IsNil() && v.Elem().Type() == reflect.TypeFor[json.Number]():
		text := v.Elem().String()
		f, err := strconv.ParseFloat(text, 64)
		if changed = err == nil && (strings.ContainsAny(text, ".eE") || strconv.FormatFloat(f, 'f', -1, 64) == text); changed {
			v.Set(reflect.ValueOf(f))
		}
	case v.Kind() == reflect.Map && !seen.again(v):
		// A map's values cannot be set in place.
		value := reflect.New(v.Type().Elem()).Elem()
		for entry := v.MapRange(); entry.Next(); {
			if value.SetIterValue(entry); toFloats(value, seen) {
				v.SetMapIndex(entry.Key(), value)
			}
		}
	default:
		for part := range seen.parts(v) {
			changed = toFloats(part, seen) || changed
		}
	}
	return changed
}
