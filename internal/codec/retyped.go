package codec

import (
	"fmt"
	"reflect"
)

// Retyped returns an error if an interface in before holds another type than it
// does in after, which is what before's JSON was decoded into. An int in an
// interface comes back as a float64, and a struct as a map.
func Retyped(before, after reflect.Value) error {
	if !before.IsValid() || !after.IsValid() {
		return nil
	}
	if marshal, _ := marshaler(before); marshal != nil && !indirect(before) {
		return nil
	}
	var err error
	switch before.Kind() {
	case reflect.Interface, reflect.Pointer:
		if a, b := before.Elem(), after.Elem(); a.IsValid() && b.IsValid() && a.Type() != b.Type() {
			return fmt.Errorf("JSON turns the %s in an interface into a %s", a.Type(), b.Type())
		}
		return Retyped(before.Elem(), after.Elem())
	case reflect.Struct:
		for i := 0; i < before.NumField() && err == nil; i++ {
			err = Retyped(before.Field(i), after.Field(i))
		}
	case reflect.Slice, reflect.Array:
		for i := 0; i < min(before.Len(), after.Len()) && err == nil && before.Type().Elem().Kind() != reflect.Uint8; i++ {
			err = Retyped(before.Index(i), after.Index(i))
		}
	case reflect.Map:
		for entries := before.MapRange(); before.CanInterface() && entries.Next() && err == nil; {
			err = Retyped(entries.Value(), after.MapIndex(entries.Key()))
		}
	default:
	}
	return err
}
