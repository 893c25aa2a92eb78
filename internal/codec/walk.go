package codec

import (
	"iter"
	"reflect"
	"unsafe"
)

// visited is the pointers, maps and slices that a walk has met, so that a cycle ends it.
type visited map[reference]bool

type reference struct {
	address unsafe.Pointer
	length  int
	typ     reflect.Type
}

// again reports whether v has been met before.
func (seen visited) again(v reflect.Value) bool {
	r := reference{typ: v.Type()}
	switch v.Kind() {
	case reflect.Slice:
		r.address, r.length = v.UnsafePointer(), v.Len()
	case reflect.Pointer, reflect.Map:
		r.address = v.UnsafePointer()
	default:
		return false
	}
	before := seen[r]
	seen[r] = true
	return before
}

// parts yields what encoding/json would write of v, one level down. A map's keys are among it.
func (seen visited) parts(v reflect.Value) iter.Seq[reflect.Value] {
	return func(yield func(reflect.Value) bool) {
		if seen.again(v) {
			return
		}
		switch v.Kind() {
		case reflect.Pointer, reflect.Interface:
			if !v.IsNil() {
				yield(v.Elem())
			}
		case reflect.Struct:
			for _, field := range layoutOf(v.Type()).written {
				if part, err := v.FieldByIndexErr(field.Index); err == nil && !yield(part) {
					return
				}
			}
		case reflect.Slice, reflect.Array:
			if v.Type().Elem() == reflect.TypeFor[byte]() {
				return
			}
			for i := range v.Len() {
				if !yield(v.Index(i)) {
					return
				}
			}
		case reflect.Map:
			for key, value := range v.Seq2() {
				if !yield(key) || !yield(value) {
					return
				}
			}
		default:
		}
	}
}

// indirect reports whether v only leads to another value.
func indirect(v reflect.Value) bool {
	return v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface
}
