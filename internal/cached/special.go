package cached

import (
	"bytes"
	"database/sql"
	"database/sql/driver"
	"encoding"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"sync"
	"time"
)

// timePlan keeps the instant, the offset and the location. The location gives
// way to a fixed zone in a process where it has another offset, or is unknown.
func timePlan(t reflect.Type) plan {
	at := func(v reflect.Value) *time.Time {
		if v = v.Addr(); t != reflect.TypeFor[time.Time]() {
			v = v.Convert(reflect.TypeFor[*time.Time]())
		}
		return v.Interface().(*time.Time) //nolint:forcetypeassert // It was converted.
	}
	return composite(false,
		func(v reflect.Value, _ int) ([]any, error) {
			moment := at(v)
			_, offset := moment.Zone()
			name := moment.Location().String()
			if moment.Location() == time.Local {
				name = "Local" // whatever TZ says
			}
			return []any{moment.Unix(), int64(moment.Nanosecond()), int64(offset), name}, nil
		},
		func(parts []any, v reflect.Value) bool {
			if len(parts) != 4 {
				return false
			}
			seconds, ok1 := parts[0].(int64)
			nanos, ok2 := parts[1].(int64)
			offset, ok3 := parts[2].(int64)
			name, ok4 := parts[3].(string)
			moment, place := time.Unix(seconds, nanos), location(name)
			if place != nil {
				moment = moment.In(place)
			}
			if _, here := moment.Zone(); place == nil || int64(here) != offset {
				moment = moment.In(time.FixedZone(name, int(offset)))
			}
			*at(v) = moment
			return ok1 && ok2 && ok3 && ok4
		})
}

var locations sync.Map // of names to *time.Location, which is nil if there is none

func location(name string) *time.Location {
	switch name {
	case "":
		return nil
	case "UTC":
		return time.UTC
	case "Local":
		return time.Local
	}
	place, known := locations.Load(name)
	if !known {
		place, _ = time.LoadLocation(name)
		locations.Store(name, place)
	}
	return place.(*time.Location) //nolint:forcetypeassert // Nothing else is stored.
}

// userinfoPlan is for the one part of a url.URL that has no exported fields, and no
// marshal methods either.
func userinfoPlan() plan {
	return composite(true,
		func(v reflect.Value, _ int) ([]any, error) {
			info := v.Interface().(*url.Userinfo) //nolint:forcetypeassert // The plan is for that type.
			password, set := info.Password()
			return []any{info.Username(), password, set}, nil
		},
		func(parts []any, v reflect.Value) bool {
			if len(parts) != 3 {
				return false
			}
			name, ok1 := parts[0].(string)
			password, ok2 := parts[1].(string)
			info := url.User(name)
			if parts[2] == true {
				info = url.UserPassword(name, password)
			}
			v.Set(reflect.ValueOf(info))
			return ok1 && ok2
		})
}

// sealed reports whether a struct has fields, and shows none. Only then are its
// own methods trusted to keep it whole: a model's often leave out its secrets.
func sealed(t reflect.Type) bool {
	return t.NumField() > 0 && !slices.ContainsFunc(reflect.VisibleFields(t), func(f reflect.StructField) bool { return f.IsExported() || f.Anonymous })
}

// opaquePlan returns the plan for a sealed struct, such as a decimal, by the first
// pair of methods that it has.
func opaquePlan(t reflect.Type) (plan, bool) {
	if !sealed(t) {
		return plan{}, false
	}
	for _, try := range []func(reflect.Type) (plan, bool){
		byMethods(encoding.BinaryMarshaler.MarshalBinary, encoding.BinaryUnmarshaler.UnmarshalBinary),
		byMethods(gob.GobEncoder.GobEncode, gob.GobDecoder.GobDecode),
		byMethods(encoding.TextMarshaler.MarshalText, encoding.TextUnmarshaler.UnmarshalText),
		byMethods(func(v driver.Valuer) (any, error) { return v.Value() }, sql.Scanner.Scan),
		byMethods(json.Marshaler.MarshalJSON, func(u json.Unmarshaler, data []byte) error { return u.UnmarshalJSON(bytes.Clone(data)) }),
	} {
		if made, ok := try(t); ok {
			return made, true
		}
	}
	return plan{}, false
}

func byMethods[M, U, Form any](marshal func(M) (Form, error), unmarshal func(U, Form) error) func(reflect.Type) (plan, bool) {
	return func(t reflect.Type) (plan, bool) {
		return plan{
			pack: func(v reflect.Value, depth int) (tree any, err error) {
				if v.IsZero() { // which not every type's methods give back as it was
					return tree, nil
				}
				form, err := marshal(v.Addr().Interface().(M)) //nolint:forcetypeassert // Checked below.
				if err != nil {
					return nil, fmt.Errorf("a marshal method of %v failed", t) // its error may quote the value
				}
				boxed := any(form)
				tree, err = plainAny.pack(reflect.ValueOf(&boxed).Elem(), depth)
				return []any{tree}, err
			},
			unpack: func(tree any, v reflect.Value) bool {
				var boxed any
				if parts, _ := tree.([]any); len(parts) != 1 || !plainAny.unpack(parts[0], reflect.ValueOf(&boxed).Elem()) {
					return tree == nil
				}
				form, _ := boxed.(Form)                                 // or nil
				return unmarshal(v.Addr().Interface().(U), form) == nil //nolint:forcetypeassert // Checked below.
			},
		}, reflect.PointerTo(t).Implements(reflect.TypeFor[M]()) && reflect.PointerTo(t).Implements(reflect.TypeFor[U]())
	}
}
