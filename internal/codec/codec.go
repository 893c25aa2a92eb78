// Package codec is encoding/json that changes no value in silence, with errors
// that quote no data.
package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/inkanstore/inkanstore/internal/fault"
)

// Encode returns value as JSON text of at most limit bytes. It refuses a string
// that is not valid UTF-8, which JSON cannot hold.
func Encode(value any, limit int) ([]byte, error) {
	// A string only grows when encoded, so a huge one is refused unread.
	if text, ok := value.(string); ok && len(text) > limit {
		return nil, tooLarge(len(text), limit)
	}
	raw, err := json.Marshal(value)
	var badType *json.UnsupportedTypeError
	var badValue *json.UnsupportedValueError
	switch {
	case errors.As(err, &badType):
		return nil, fmt.Errorf("inkanstore: cannot encode %T: %w", value, badType)
	case errors.As(err, &badValue):
		return nil, fmt.Errorf("inkanstore: cannot encode %T: it holds a NaN, an infinity or a cycle", value)
	case err != nil:
		return nil, fmt.Errorf("inkanstore: cannot encode %T: a marshal method failed or returned invalid JSON", value)
	case len(raw) > limit:
		return nil, tooLarge(len(raw), limit)
	case !utf8.Valid(raw): // a json.RawMessage is passed through unchecked
		return nil, fmt.Errorf("inkanstore: cannot encode %T: its JSON is not valid UTF-8", value)
	case hasReplacement(raw) && badText(reflect.ValueOf(value), false, visited{}):
		return nil, fmt.Errorf("inkanstore: cannot encode %T: a string in it is not valid UTF-8; use []byte for binary data", value)
	}
	return raw, nil
}

// ToASCII returns the same JSON with every other character escaped.
func ToASCII(raw []byte, limit int) ([]byte, error) {
	escaped := make([]byte, 0, len(raw))
	for _, r := range string(raw) {
		if r < utf8.RuneSelf {
			escaped = append(escaped, byte(r)) //nolint:gosec // It is ASCII.
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	if len(escaped) > limit {
		return nil, tooLarge(len(escaped), limit)
	}
	return escaped, nil
}

func tooLarge(size, limit int) error {
	return fmt.Errorf("%w: %d bytes, and the limit is %d", fault.ErrTooLarge, size, limit)
}

// CheckDest refuses a destination that nothing could be decoded into. Nil is
// allowed, and discards the value.
func CheckDest(dest any) error {
	if v := reflect.ValueOf(dest); dest != nil && (v.Kind() != reflect.Pointer || v.IsNil()) {
		return fmt.Errorf("inkanstore: dest must be a non-nil pointer: %w", &json.InvalidUnmarshalError{Type: v.Type()})
	}
	return nil
}

// Decode is json.Unmarshal, with two differences. An integer takes a whole
// number however it is spelled, such as 2.0. And an interface gets a json.Number
// for an integer that a float64 would round.
func Decode(raw []byte, dest any) error {
	if err := CheckDest(dest); err != nil || dest == nil {
		return err
	}
	err := unmarshal(raw, dest)
	if err == nil {
		return nil
	}
	if !json.Valid(raw) {
		return errors.New("inkanstore: the stored value is not valid JSON")
	}
	if plain := respell(raw); !bytes.Equal(plain, raw) {
		if err = unmarshal(plain, dest); err == nil {
			return nil
		}
	}
	var mismatch *json.UnmarshalTypeError
	if errors.As(err, &mismatch) {
		// Value may be "number 1234", and Field may hold a map's keys.
		kind, _, _ := strings.Cut(mismatch.Value, " ")
		return fmt.Errorf("inkanstore: cannot decode into %T: %w", dest, &json.UnmarshalTypeError{Value: kind, Type: mismatch.Type})
	}
	return fmt.Errorf("inkanstore: cannot decode into %T: the type or its unmarshal method rejects the value (%T)", dest, err)
}

// Rehearse checks that dest can hold raw, without touching dest. The function
// that it returns stores the value there, and cannot fail.
func Rehearse(raw []byte, dest any) (commit func(), err error) {
	if dest == nil {
		return func() {}, nil
	}
	target := target(dest)
	fresh := reflect.New(target.Type())
	if err := Decode(raw, fresh.Interface()); err != nil {
		return nil, err
	}
	return func() {
		// A second decode is needed only to merge with what dest holds.
		if target.IsZero() || Decode(raw, dest) != nil {
			target.Set(fresh.Elem())
		}
	}, nil
}
