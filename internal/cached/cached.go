// Package cached is the form in which a cache keeps its values, and where.
//
// A value is a JSON string with three parts, and dots between: a hash of its
// type's shape, the generation of the cache in which it was loaded, and CBOR in
// base64. For "not found" the last part is empty.
package cached

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"reflect"

	"github.com/fxamacker/cbor/v2"

	"github.com/inkanstore/inkanstore/internal/keys"
	"github.com/inkanstore/inkanstore/internal/once"
)

var errCycle = fmt.Errorf("it has a cycle, or nests over %d deep", maxDepth)

var decoder, _ = cbor.DecOptions{ // these are valid
	IntDec: cbor.IntDecConvertSignedOrFail, UTF8: cbor.UTF8DecodeInvalid, MaxNestedLevels: 4 * maxDepth, MaxArrayElements: math.MaxInt32,
}.DecMode()

// Place is where a cache has its rows and its messages.
type Place struct {
	// Values has a key for each value.
	Values keys.Space
	// Generation is the stored key whose value changes when all values are
	// invalidated. It is also the channel of the invalidations.
	Generation string
}

// PlaceOf returns the place of the cache of that name, in a Store's space.
func PlaceOf(space keys.Space, name string) (Place, error) {
	values, err := space.Private("cache").Namespace(name)
	return Place{values, once.Stored(values.Private("generation"), "")}, err
}

// Format is the form of one type.
type Format struct {
	of    reflect.Type
	plan  *plan
	shape string // with the quote before it and the dot after
}

// FormatOf refuses a type that would not come back whole.
func FormatOf(t reflect.Type) (*Format, error) {
	if t == nil {
		return nil, errors.New("nil has no type")
	}
	p := newPlanner()
	made, err := p.plan(t, t.String())
	sum := sha256.Sum256([]byte(p.shape.String()))
	return &Format{t, made, `"` + base64.StdEncoding.EncodeToString(sum[:9]) + "."}, err
}

// Flat reports whether an assignment copies all of a value that can change.
func (f *Format) Flat() bool { return f.plan.detach == nil }

// Detach makes the value that dest points to share nothing that can change with
// the one that it was assigned from, which came from Decode.
func (f *Format) Detach(dest any) bool { return f.plan.detached(reflect.ValueOf(dest).Elem()) }

// Encode returns the text for what value points to, or for "not found" if it is
// nil. Generation is the value of that key, which may be missing.
func (f *Format) Encode(generation []byte, value any) ([]byte, error) {
	var data []byte
	if value != nil {
		tree, err := f.plan.pack(reflect.ValueOf(value).Elem(), 0)
		if err == nil {
			data, err = cbor.Marshal(tree)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot encode %v: %w", f.of, err)
		}
	}
	text := make([]byte, 0, len(f.shape)+len(generation)+base64.StdEncoding.EncodedLen(len(data))+2)
	text = append(append(append(text, f.shape...), bytes.Trim(generation, `"`)...), '.')
	return append(base64.StdEncoding.AppendEncode(text, data), '"'), nil
}

// Decoded describes a value.
type Decoded struct {
	// Found is false for "not found".
	Found bool
	// Size is about how many bytes of memory it takes.
	Size int
}

// Decode fills the zero value that dest points to. It is false for the text of
// another shape or generation, or of no value at all.
func (f *Format) Decode(generation, text []byte, dest any) (d Decoded, ok bool) {
	for _, part := range [][]byte{[]byte(f.shape), bytes.Trim(generation, `"`), []byte(".")} {
		if text, ok = bytes.CutPrefix(text, part); !ok {
			return d, false
		}
	}
	if text, ok = bytes.CutSuffix(text, []byte(`"`)); !ok || len(text) == 0 {
		return d, ok
	}
	var tree any
	data, err := base64.StdEncoding.AppendDecode(nil, text)
	ok = err == nil && decoder.Unmarshal(data, &tree) == nil && f.plan.unpack(tree, reflect.ValueOf(dest).Elem())
	return Decoded{true, size(tree)}, ok
}

func size(tree any) int {
	const word, header = 8, 24
	switch tree := tree.(type) {
	case string:
		return header + len(tree)
	case []byte:
		return header + len(tree)
	case nil:
		return header
	case []any:
		sum := header
		for _, part := range tree {
			sum += size(part)
		}
		return sum
	}
	return word
}
