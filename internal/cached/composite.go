package cached

import (
	"bytes"
	"fmt"
	"reflect"
)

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
	made := composite(true,
		func(v reflect.Value, depth int) ([]any, error) {
			tree, err := elem.pack(v.Elem(), depth)
			return []any{tree}, err
		},
		func(parts []any, v reflect.Value) bool {
			v.Set(reflect.New(t.Elem()))
			return len(parts) == 1 && elem.unpack(parts[0], v.Elem())
		})
	made.detach = func(v reflect.Value) bool {
		if v.IsNil() {
			return true
		}
		own := reflect.New(t.Elem())
		own.Elem().Set(v.Elem())
		v.Set(own)
		return elem.detached(own.Elem())
	}
	return made, err
}

func (p *planner) list(t reflect.Type, path string) (plan, error) {
	slice := t.Kind() == reflect.Slice
	if !slice {
		fmt.Fprint(&p.shape, t.Len(), " ")
	}
	elem, err := p.element(t, path)
	if err != nil {
		return plan{}, err
	}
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
	if slice || elem.detach != nil {
		made.detach = func(v reflect.Value) bool {
			if slice && !v.IsNil() {
				own := reflect.MakeSlice(t, v.Len(), v.Len())
				reflect.Copy(own, v)
				v.Set(own)
			}
			ok := true
			for i := 0; elem.detach != nil && i < v.Len() && ok; i++ {
				ok = elem.detach(v.Index(i))
			}
			return ok
		}
	}
	return made, err
}

func (p *planner) mapping(t reflect.Type, path string) (plan, error) {
	key, err := p.plan(t.Key(), "the key of "+path)
	if err != nil {
		return plan{}, err
	}
	elem, err := p.element(t, path)
	made := composite(true,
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
		})
	made.detach = func(v reflect.Value) bool {
		if v.IsNil() {
			return true
		}
		own, ok := reflect.MakeMapWithSize(t, v.Len()), true
		k, e := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		for entries := v.MapRange(); ok && entries.Next(); own.SetMapIndex(k, e) {
			k.SetIterKey(entries)
			e.SetIterValue(entries)
			ok = key.detached(k) && elem.detached(e)
		}
		v.Set(own)
		return ok
	}
	return made, err
}

func (p *planner) structure(t reflect.Type, path string) (plan, error) {
	if made, ok := opaquePlan(t); ok {
		fmt.Fprint(&p.shape, t, " ")
		made.detach = made.detachByTree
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
		indexes, fields, flat = append(indexes, i), append(fields, made), flat && made.detach == nil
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
	if !flat {
		made.detach = func(v reflect.Value) bool {
			for i, field := range fields {
				if field.detach != nil && !field.detach(v.Field(indexes[i])) {
					return false
				}
			}
			return true
		}
	}
	return made, nil
}
