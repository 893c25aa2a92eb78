package cached

import (
	"fmt"
	"net/url"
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
	// detach makes a value that was assigned share no memory that can change with
	// the original. It is nil if the assignment has seen to that.
	detach func(v reflect.Value) bool
}

// detachByTree is a detach for a type whose parts cannot be reached.
func (p plan) detachByTree(v reflect.Value) bool {
	tree, err := p.pack(v, 0)
	v.SetZero()
	return err == nil && p.unpack(tree, v)
}

// detached is detach for any plan.
func (p *plan) detached(v reflect.Value) bool { return p.detach == nil || p.detach(v) }

// planner makes the plans for a type and its parts.
type planner struct {
	plans map[reflect.Type]*plan
	order map[reflect.Type]int
	// shape describes all that decides the trees' layout and meaning.
	shape strings.Builder
	// inAny is the plan of the any whose contents are being planned, or nil.
	inAny *plan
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
	// Until it is filled in, only its own parts meet it, and so it holds a reference.
	made := &plan{detach: func(reflect.Value) bool { return false }}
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
	case t == reflect.TypeFor[*url.Userinfo]():
		p.shape.WriteString("userinfo ")
		*made = userinfoPlan()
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

// element is plan for what the map or slice outer holds. There, any is how decoded JSON looks.
func (p *planner) element(outer reflect.Type, path string) (*plan, error) {
	if t := outer.Elem(); t.Kind() != reflect.Interface || t.NumMethod() > 0 {
		return p.plan(t, path+"[]")
	} else if p.inAny != nil {
		return p.inAny, nil
	}
	fmt.Fprintf(&p.shape, "any in %v ", outer) // whose type its values may have
	return anyPlan(outer), nil
}

func scalar[N any](get func(reflect.Value) N, set func(reflect.Value, N)) plan {
	return plan{
		pack: func(v reflect.Value, _ int) (any, error) { return get(v), nil },
		unpack: func(tree any, v reflect.Value) bool {
			n, ok := tree.(N)
			set(v, n)
			return ok
		},
	}
}
