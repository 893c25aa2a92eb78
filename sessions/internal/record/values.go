package record

import (
	"bytes"
	"encoding/gob"
	"maps"
	"reflect"
)

// Encode returns a session's values as gob, or nil if there are none.
func Encode(values map[any]any) ([]byte, error) {
	if len(values) == 0 {
		return nil, nil
	}
	var buffer bytes.Buffer
	err := gob.NewEncoder(&buffer).Encode(values)
	return buffer.Bytes(), err
}

// Decode is the reverse of Encode. It fails if a value's type has since been
// renamed or removed, or has changed in a way that gob cannot follow.
func Decode(data []byte) (map[any]any, error) {
	values := map[any]any{}
	if len(data) == 0 {
		return values, nil
	}
	err := gob.NewDecoder(bytes.NewReader(data)).Decode(&values)
	return values, err
}

// SameValues reports whether two encodings hold the same values. Their bytes
// alone do not tell, because gob writes a map in random order.
func SameValues(a, b []byte) bool {
	if bytes.Equal(a, b) {
		return true
	}
	first, errA := Decode(a)
	second, errB := Decode(b)
	return errA == nil && errB == nil && maps.EqualFunc(first, second, sameValue)
}

func sameValue(a, b any) bool {
	if reflect.DeepEqual(a, b) {
		return true
	}
	// A NaN is not equal to itself, but its encoding is.
	first, errA := Encode(map[any]any{0: a})
	second, errB := Encode(map[any]any{0: b})
	return errA == nil && errB == nil && bytes.Equal(first, second)
}
