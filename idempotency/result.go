package idempotency

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"reflect"

	"github.com/inkanstore/inkanstore/internal/codec"
)

// encodeResult returns what a pointer to a result is stored as. The store limits its size.
func (k *Keys) encodeResult(result any) (json.RawMessage, error) {
	if !k.lossy {
		if err := codec.Lossy(result); err != nil {
			return nil, fmt.Errorf("idempotency: the result would not come back whole: %w; "+
				"return a type without it, such as the row's id, or use WithLossyResults", err)
		}
	}
	return codec.Encode(result, math.MaxInt)
}

// decodeResult refuses a result that has no place in its type, as when a field
// has been renamed since: the caller would get a zero in place of the value.
func decodeResult[T any](stored json.RawMessage, result *T) error {
	if err := codec.Decode(stored, result); err != nil {
		return fmt.Errorf("idempotency: the result cannot be read: %w", err)
	}
	strict := json.NewDecoder(bytes.NewReader(stored))
	strict.DisallowUnknownFields()
	if strict.Decode(new(T)) == nil {
		return nil
	}
	// A type's own MarshalJSON may write more than it reads, such as a total.
	if again, err := json.Marshal(result); err == nil && sameJSON(stored, again) {
		return nil
	}
	return fmt.Errorf("idempotency: the result cannot be read: it was stored with a field that %v does not have", reflect.TypeFor[T]())
}

func sameJSON(a, b []byte) bool {
	var first, second any
	return json.Unmarshal(a, &first) == nil && json.Unmarshal(b, &second) == nil && reflect.DeepEqual(first, second)
}
