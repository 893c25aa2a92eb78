package codec

import (
	"bytes"
	"reflect"
	"slices"
	"unicode/utf8"
)

// hasReplacement reports whether JSON holds U+FFFD, which is what encoding/json
// writes for a byte that is not UTF-8.
func hasReplacement(raw []byte) bool {
	return bytes.Contains(raw, []byte(`\ufffd`)) || bytes.Contains(raw, []byte("\ufffd"))
}

// badText reports whether encoding v changes a string that is not UTF-8. Inside
// a value with its own MarshalJSON, any field may be what that method wrote.
func badText(v reflect.Value, inside bool, seen visited) bool {
	if !indirect(v) && !inside {
		if marshal, isJSON := marshaler(v); marshal != nil {
			text, _ := marshal() // Encode has seen it succeed
			if !isJSON {
				return !utf8.Valid(text)
			}
			return hasReplacement(text) && badText(v, true, seen)
		}
	}
	if v.Kind() == reflect.String {
		return !utf8.ValidString(v.String())
	}
	if inside && v.Kind() == reflect.Struct {
		l := layoutOf(v.Type())
		for _, field := range slices.Concat(l.dropped, l.unexported) {
			if part, err := v.FieldByIndexErr(field.Index); err == nil && badText(part, true, seen) {
				return true
			}
		}
	}
	for part := range seen.parts(v) {
		if badText(part, inside, seen) {
			return true
		}
	}
	return false
}
