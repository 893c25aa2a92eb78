package codec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"sync"
)

// Lossy returns an error that names a field which JSON would drop from value,
// or nil if there is none.
//
// An exported field that is tagged "-", or hidden by another of the same name,
// counts whatever it holds, so that the first call shows the fault. Many
// ordinary types have an unexported field, or their own marshal method, and lose
// nothing. There a field counts only if it is set and would not come back.
func Lossy(value any) error {
	// Through an interface, as the walk checks the type of what each one holds.
	if field := lostField(reflect.ValueOf(&value).Elem(), visited{}); field != "" {
		return fmt.Errorf("JSON drops the field %s", field)
	}
	return nil
}

func lostField(v reflect.Value, seen visited) (name string) {
	switch {
	case v.Kind() == reflect.Interface && !v.IsNil():
		name = cached(&droppedFields, v.Elem().Type(), func(t reflect.Type) string { return droppedField(t, map[reflect.Type]bool{}) })
	case indirect(v):
	case v.Kind() == reflect.Struct:
		if marshal, _ := marshaler(v); marshal != nil {
			return forgottenField(v)
		}
		name = cmp.Or(ownDroppedField(v.Type()), privateField(v))
	default:
		if marshal, _ := marshaler(v); marshal != nil {
			return ""
		}
	}
	for part := range seen.parts(v) {
		if name != "" {
			break
		}
		name = lostField(part, seen)
	}
	return name
}

var droppedFields sync.Map // reflect.Type to string

// droppedField names an exported field, at any depth of t, that is never written.
func droppedField(t reflect.Type, seen map[reflect.Type]bool) (name string) {
	if seen[t] || marshals(reflect.PointerTo(t)) {
		return ""
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		name = droppedField(t.Elem(), seen)
	case reflect.Struct:
		name = ownDroppedField(t)
		for _, field := range layoutOf(t).written {
			name = cmp.Or(name, droppedField(field.Type, seen))
		}
	default:
	}
	return name
}

func ownDroppedField(t reflect.Type) string {
	for _, field := range layoutOf(t).dropped {
		if holdsData(field) {
			return fieldName(t, field)
		}
	}
	return ""
}

// privateField names an unexported field of a struct that is set.
func privateField(v reflect.Value) string {
	for _, field := range layoutOf(v.Type()).unexported {
		if holdsData(field) && isSet(v, field) && !protobufState(v.Type(), field) {
			return fieldName(v.Type(), field)
		}
	}
	return ""
}

// forgottenField names an exported field that a struct's own marshal methods
// lose. The usual cause is a method that comes from an embedded time.Time.
func forgottenField(v reflect.Value) string {
	l := layoutOf(v.Type())
	if len(l.written)+len(l.dropped) == 0 {
		return ""
	}
	original, back := reflect.New(v.Type()), reflect.New(v.Type())
	original.Elem().Set(v)
	raw, err := json.Marshal(original.Interface())
	// An error is Encode's or Decode's to report, and null says that there is no value.
	if err != nil || string(raw) == "null" || json.Unmarshal(raw, back.Interface()) != nil {
		return ""
	}
	for _, fields := range [][]reflect.StructField{l.written, l.dropped} {
		for _, field := range fields {
			if holdsData(field) && isSet(v, field) && !isSet(back.Elem(), field) {
				return fieldName(v.Type(), field)
			}
		}
	}
	return ""
}

func isSet(v reflect.Value, field reflect.StructField) bool {
	part, err := v.FieldByIndexErr(field.Index)
	if err != nil { // it is in an embedded struct that is nil
		return false
	}
	if part.Kind() == reflect.Slice || part.Kind() == reflect.Map {
		return part.Len() > 0
	}
	return !part.IsZero()
}

// holdsData is false for a field that is machinery, which nobody expects to be stored.
func holdsData(field reflect.StructField) bool {
	t := field.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch t {
	case reflect.TypeFor[sync.Mutex](), reflect.TypeFor[sync.RWMutex](), reflect.TypeFor[sync.Once](), reflect.TypeFor[sync.WaitGroup]():
		return false
	}
	// Older protobuf code keeps its state in fields named XXX_.
	return t.Kind() != reflect.Func && t.Kind() != reflect.Chan && field.Type.Size() > 0 && !strings.HasPrefix(field.Name, "XXX_")
}

// protobufState reports whether an unexported field is one that protobuf sets by itself.
func protobufState(t reflect.Type, field reflect.StructField) bool {
	_, message := reflect.PointerTo(t).MethodByName("ProtoReflect")
	return message && (field.Name == "state" || field.Name == "sizeCache" || field.Name == "unknownFields")
}

// fieldName spells a field as Go code would, such as "User.Base.ID".
func fieldName(t reflect.Type, field reflect.StructField) string {
	name := t.Name()
	for i := range field.Index {
		name += "." + t.FieldByIndex(field.Index[:i+1]).Name
	}
	return strings.TrimPrefix(name, ".")
}
