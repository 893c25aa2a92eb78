package codec

import "reflect"

// target is the variable that dest stands for. Like encoding/json, it goes on to
// what an interface points to.
func target(dest any) reflect.Value {
	v := reflect.ValueOf(dest).Elem()
	if v.Kind() == reflect.Interface && v.Elem().Kind() == reflect.Pointer && !v.Elem().IsNil() {
		return v.Elem().Elem()
	}
	return v
}

// Blank returns a new, empty dest of the same type, or nil for nil.
func Blank(dest any) any {
	if dest == nil {
		return nil
	}
	return reflect.New(target(dest).Type()).Interface()
}

// Replace is Decode that keeps nothing of what dest held, and that leaves dest
// alone if it fails. A nil raw gives the zero value.
func Replace(raw []byte, dest any) error {
	if dest == nil {
		return nil
	}
	fresh := Blank(dest)
	if raw != nil {
		if err := Decode(raw, fresh); err != nil {
			return err
		}
	}
	target(dest).Set(reflect.ValueOf(fresh).Elem())
	return nil
}
