package codec

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// layout is what encoding/json does with a struct's fields, those of embedded
// structs included. Each Index leads from the outer struct.
type layout struct {
	written    []reflect.StructField
	dropped    []reflect.StructField // tagged "-", or hidden by another of the same name
	unexported []reflect.StructField
}

var layouts sync.Map // reflect.Type to *layout

// cached returns what compute gives for t, and remembers it.
func cached[T any](cache *sync.Map, t reflect.Type, compute func(reflect.Type) T) T {
	result, ok := cache.Load(t)
	if !ok {
		result, _ = cache.LoadOrStore(t, compute(t))
	}
	return result.(T) //nolint:forcetypeassert // A cache holds one type.
}

func layoutOf(t reflect.Type) *layout {
	return cached(&layouts, t, func(t reflect.Type) *layout {
		l := &layout{}
		named := l.collect([]reflect.Type{t}, nil)
		for i, c := range named {
			hidden := false
			for j, rival := range named {
				hidden = hidden || i != j && rival.name == c.name && rival.rank <= c.rank
			}
			if hidden {
				l.dropped = append(l.dropped, c.field)
			} else {
				l.written = append(l.written, c.field)
			}
		}
		return l
	})
}

// candidate is a field that claims a name. The lowest rank gets it, and in a tie none does.
type candidate struct {
	field reflect.StructField
	name  string
	rank  int
}

// collect sorts the fields of the last of nest, which are structs that embed one another.
func (l *layout) collect(nest []reflect.Type, index []int) (named []candidate) {
	t := nest[len(nest)-1]
	for i := range t.NumField() {
		field := t.Field(i)
		field.Index = append(slices.Clip(index), i)
		tag := field.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		inner := field.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		embedded := field.Anonymous && inner.Kind() == reflect.Struct
		switch {
		case tag == "-" && field.IsExported():
			l.dropped = append(l.dropped, field)
		case tag == "-": // private, and marked as no part of the data
		case !field.IsExported() && !embedded:
			l.unexported = append(l.unexported, field)
		case embedded && name == "":
			if !slices.Contains(nest, inner) && holdsData(field) {
				named = append(named, l.collect(append(slices.Clip(nest), inner), field.Index)...)
			}
		default:
			rank := 2 * len(nest)
			if name != "" {
				rank-- // at the same depth, a tag beats a Go name
			}
			named = append(named, candidate{field, cmp.Or(name, field.Name), rank})
		}
	}
	return named
}

// marshaler returns v's MarshalJSON or MarshalText, if encoding/json would call one.
func marshaler(v reflect.Value) (marshal func() ([]byte, error), isJSON bool) {
	if v.CanAddr() {
		v = v.Addr()
	}
	if !v.CanInterface() || !marshals(v.Type()) {
		return nil, false
	}
	if m, ok := reflect.TypeAssert[json.Marshaler](v); ok {
		return m.MarshalJSON, true
	}
	m, _ := reflect.TypeAssert[encoding.TextMarshaler](v)
	return m.MarshalText, false
}

func marshals(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}
