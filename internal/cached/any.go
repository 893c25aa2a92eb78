package cached

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"
)

// dynamic is what every any may hold. A tree has the index, so add only at the end.
var dynamic = []any{
	false, "", json.Number(""), float64(0), float32(0), int(0), int8(0), int16(0), int32(0), int64(0),
	uint(0), uint8(0), uint16(0), uint32(0), uint64(0), time.Time{}, []byte(nil), []string(nil), []any(nil), map[string]any(nil),
	[]int(nil), []int64(nil), []uint(nil), []float64(nil), []map[string]any(nil), map[string]string(nil),
}

// plainAny is the plan for an any that is in no map or slice of the app's.
var plainAny *plan

// An initializer would depend on itself, through the plans for sealed structs.
func init() { plainAny = anyPlan(reflect.TypeFor[[]any]()) }

// anyPlan is the plan for an any in a map or slice of type outer. It may also hold
// an outer or a slice of them, since that is how a gin.H nests.
func anyPlan(outer reflect.Type) *plan {
	types := []reflect.Type{outer, reflect.SliceOf(outer)}
	for _, example := range dynamic {
		types = append(types, reflect.TypeOf(example))
	}
	plans := make([]*plan, len(types))
	made := &plan{
		pack: func(v reflect.Value, depth int) (tree any, err error) {
			if v.IsNil() {
				return tree, nil
			}
			t := v.Elem().Type()
			i := slices.Index(types, t)
			if i < 0 {
				return nil, fmt.Errorf("an any in it holds a %v, which would not come back as that type; cache a struct with a field of that type", t)
			}
			held := reflect.New(t).Elem()
			held.Set(v.Elem())
			tree, err = plans[i].pack(held, depth)
			return []any{int64(i), tree}, err
		},
		unpack: func(tree any, v reflect.Value) bool {
			parts, _ := tree.([]any)
			if len(parts) != 2 {
				return tree == nil
			}
			i, ok := parts[0].(int64)
			if !ok || i < 0 || i >= int64(len(types)) {
				return false
			}
			held := reflect.New(types[i]).Elem()
			ok = plans[i].unpack(parts[1], held)
			v.Set(held)
			return ok
		},
	}
	made.detach = made.detachByTree
	p := newPlanner()
	p.inAny = made
	for i, t := range types {
		plans[i], _ = p.plan(t, "") // each of them can be stored
	}
	return made
}
