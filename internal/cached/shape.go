package cached

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"time"
)

// maxDepth is how deep a value may nest. It ends the walk of a cycle.
const maxDepth = 1000

// plan turns values of one type into trees and back. A tree is made of nil, bool,
// int64, float64, string, []byte and []any, all of which CBOR keeps exactly.
//
// No codec is given the value itself, because each loses something of a model:
// fields that a JSON tag hides or an outer field shadows, a time's zone, or a
// pointer to a zero value.
type plan struct {
	// pack is given an addressable value.
	pack func(v reflect.Value, depth int) (any, error)
	// unpack fills a zero value, which then shares no memory that can change with
	// the tree. It is false for a tree of another shape.
	unpack func(tree any, v reflect.Value) bool
	// flat says that an assignment copies all that can change.
	flat bool
}

// planner makes the plans for a type and its parts.
type planner struct {
	plans map[reflect.Type]*plan
	order map[reflect.Type]int
	// shape describes all that decides the trees' layout and meaning.
	shape strings.Builder
}

func newPlanner() *planner {
	return &planner{plans: map[reflect.Type]*plan{}, order: map[reflect.Type]int{}}
}

// plan names t as path in its error.
func (p *planner) plan(t reflect.Type, path string) (*plan, error) {
	if known := p.plans[t]; known != nil { // which may not be filled in yet
		fmt.Fprintf(&p.shape, "#%d ", p.order[t])
		return known, nil
	}
	made := new(plan)
	p.plans[t], p.order[t] = made, len(p.order)
	fmt.Fprint(&p.shape, t.Kind(), " ")
	var err error
	switch kind := t.Kind(); {
	case kind == reflect.Bool:
		*made = scalar(reflect.Value.Bool, reflect.Value.SetBool)
	case kind >= reflect.Int && kind <= reflect.Int64:
		*made = scalar(reflect.Value.Int, reflect.Value.SetInt)
	case kind >= reflect.Uint && kind <= reflect.Uintptr:
		//nolint:gosec // The same bits come back.
		*made = scalar(func(v reflect.Value) int64 { return int64(v.Uint()) }, func(v reflect.Value, n int64) { v.SetUint(uint64(n)) })
	case kind == reflect.Float32, kind == reflect.Float64:
		*made = scalar(reflect.Value.Float, reflect.Value.SetFloat)
	case kind == reflect.String:
		*made = scalar(reflect.Value.String, reflect.Value.SetString)
	case kind == reflect.Pointer:
		*made, err = p.pointer(t, path)
	case kind == reflect.Slice, kind == reflect.Array:
		*made, err = p.list(t, path)
	case kind == reflect.Map:
		*made, err = p.mapping(t, path)
	case kind == reflect.Struct && t.ConvertibleTo(reflect.TypeFor[time.Time]()):
		p.shape.WriteString("time ")
		*made = timePlan(t)
	case kind == reflect.Struct:
		*made, err = p.structure(t, path)
	default:
		err = fmt.Errorf("%s is of kind %v, which cannot be stored", path, kind)
	}
	return made, err
}

// element is plan for what a map or a slice holds. There, any is how decoded JSON looks.
func (p *planner) element(t reflect.Type, path string) (*plan, error) {
	if t.Kind() == reflect.Interface && t.NumMethod() == 0 {
		p.shape.WriteString("any ")
		return &plan{pack: packAny, unpack: unpackAny}, nil
	}
	return p.plan(t, path+"[]")
}

func scalar[N any](get func(reflect.Value) N, set func(reflect.Value, N)) plan {
	return plan{
		flat: true,
		pack: func(v reflect.Value, _ int) (any, error) { return get(v), nil },
		unpack: func(tree any, v reflect.Value) bool {
			n, ok := tree.(N)
			set(v, n)
			return ok
		},
	}
}

// composite is the plan for a type whose tree is a list, or nil for a nil value.
func composite(nilable bool, pack func(reflect.Value, int) ([]any, error), unpack func([]any, reflect.Value) bool) plan {
	return plan{
		pack: func(v reflect.Value, depth int) (tree any, err error) {
			if depth > maxDepth {
				return nil, errCycle
			} else if !nilable || !v.IsNil() {
				tree, err = pack(v, depth+1)
			}
			return tree, err
		},
		unpack: func(tree any, v reflect.Value) bool {
			if parts, ok := tree.([]any); ok {
				return unpack(parts, v)
			}
			return nilable && tree == nil
		},
	}
}

func (p *planner) pointer(t reflect.Type, path string) (plan, error) {
	elem, err := p.plan(t.Elem(), path)
	return composite(true,
		func(v reflect.Value, depth int) ([]any, error) {
			tree, err := elem.pack(v.Elem(), depth)
			return []any{tree}, err
		},
		func(parts []any, v reflect.Value) bool {
			v.Set(reflect.New(t.Elem()))
			return len(parts) == 1 && elem.unpack(parts[0], v.Elem())
		}), err
}

func (p *planner) list(t reflect.Type, path string) (plan, error) {
	slice := t.Kind() == reflect.Slice
	if !slice {
		fmt.Fprint(&p.shape, t.Len(), " ")
	}
	elem, err := p.element(t.Elem(), path)
	// size gives v its length.
	size := func(v reflect.Value, n int) bool {
		if slice {
			v.Set(reflect.MakeSlice(t, n, n))
		}
		return v.Len() == n
	}
	made := composite(slice,
		func(v reflect.Value, depth int) (parts []any, err error) {
			parts = make([]any, v.Len())
			for i := 0; i < len(parts) && err == nil; i++ {
				parts[i], err = elem.pack(v.Index(i), depth)
			}
			return parts, err
		},
		func(parts []any, v reflect.Value) bool {
			ok := size(v, len(parts))
			for i := 0; i < len(parts) && ok; i++ {
				ok = elem.unpack(parts[i], v.Index(i))
			}
			return ok
		})
	if t.Elem().Kind() == reflect.Uint8 {
		made.pack = func(v reflect.Value, _ int) (any, error) { return bytes.Clone(v.Bytes()), nil } // nil stays nil
		made.unpack = func(tree any, v reflect.Value) bool {
			if data, ok := tree.([]byte); ok {
				return size(v, len(data)) && copy(v.Bytes(), data) == len(data)
			}
			return slice && tree == nil
		}
	}
	made.flat = !slice && elem.flat
	return made, err
}

func (p *planner) mapping(t reflect.Type, path string) (plan, error) {
	key, err := p.plan(t.Key(), "the key of "+path)
	if err != nil {
		return plan{}, err
	}
	elem, err := p.element(t.Elem(), path)
	return composite(true,
		func(v reflect.Value, depth int) (parts []any, err error) {
			parts = make([]any, 2*v.Len())
			k, e := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
			for i, entries := 0, v.MapRange(); err == nil && entries.Next(); i += 2 {
				k.SetIterKey(entries)
				e.SetIterValue(entries)
				if parts[i], err = key.pack(k, depth); err == nil {
					parts[i+1], err = elem.pack(e, depth)
				}
			}
			return parts, err
		},
		func(parts []any, v reflect.Value) bool {
			v.Set(reflect.MakeMapWithSize(t, len(parts)/2))
			k, e := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
			for ; len(parts) > 1 && key.unpack(parts[0], k) && elem.unpack(parts[1], e); parts = parts[2:] {
				v.SetMapIndex(k, e)
				k.SetZero()
				e.SetZero()
			}
			return len(parts) == 0
		}), err
}

func (p *planner) structure(t reflect.Type, path string) (plan, error) {
	if made, ok := opaquePlan(t); ok {
		fmt.Fprint(&p.shape, t, " ")
		return made, nil
	}
	var indexes []int
	var fields []*plan
	flat := true
	for i := range t.NumField() {
		field := t.Field(i)
		if field.Name == "_" || field.Tag.Get("cache") == "-" {
			continue
		}
		// The exported fields of an embedded struct can be set even if its own name is not exported.
		embedded := field.Anonymous && field.Type.Kind() == reflect.Struct && !sealed(field.Type)
		if !field.IsExported() && !embedded {
			return plan{}, fmt.Errorf("%s.%s is not exported", path, field.Name)
		}
		fmt.Fprint(&p.shape, field.Name, " ")
		made, err := p.plan(field.Type, path+"."+field.Name)
		if err != nil {
			return plan{}, err
		}
		indexes, fields, flat = append(indexes, i), append(fields, made), flat && made.flat
	}
	p.shape.WriteString("end ")
	made := composite(false,
		func(v reflect.Value, depth int) (parts []any, err error) {
			parts = make([]any, len(fields))
			for i := 0; i < len(parts) && err == nil; i++ {
				parts[i], err = fields[i].pack(v.Field(indexes[i]), depth)
			}
			return parts, err
		},
		func(parts []any, v reflect.Value) bool {
			ok := len(parts) == len(fields)
			for i := 0; i < len(parts) && ok; i++ {
				ok = fields[i].unpack(parts[i], v.Field(indexes[i]))
			}
			return ok
		})
	made.flat = flat
	return made, nil
}
