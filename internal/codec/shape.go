package codec

import (
	"bytes"
	"encoding/json"
	"strings"
)

// Lacks reports whether raw, which was decoded into the empty dest, lacks a field
// that dest's type writes: one that was added or renamed since raw was encoded.
func Lacks(raw []byte, dest any) bool {
	again, err := json.Marshal(dest)
	if err != nil || bytes.Equal(raw, again) {
		return false
	}
	var stored, whole any
	return json.Unmarshal(raw, &stored) == nil && json.Unmarshal(again, &whole) == nil && lacks(stored, whole)
}

func lacks(stored, whole any) bool {
	switch stored := stored.(type) {
	case []any:
		items, _ := whole.([]any)
		for i := range min(len(stored), len(items)) {
			if lacks(stored[i], items[i]) {
				return true
			}
		}
	case map[string]any:
		fields, _ := whole.(map[string]any)
		for name, field := range fields {
			if have, ok := lookUp(stored, name); !ok || lacks(have, field) {
				return true
			}
		}
	}
	return false
}

// lookUp ignores case if it must, as encoding/json does.
func lookUp(fields map[string]any, name string) (any, bool) {
	if field, ok := fields[name]; ok {
		return field, true
	}
	for other, field := range fields {
		if strings.EqualFold(name, other) {
			return field, true
		}
	}
	return nil, false
}
