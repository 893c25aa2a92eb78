package codec

import (
	"encoding/json"
	"math"
	"math/big"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/fault"
)

func TestWhole(t *testing.T) {
	for text, want := range map[string]string{
		"42": "42", "42.0": "42", "4.2e1": "42", "-4200E-2": "-42", "-0.0": "0", "0e999999999999": "0",
		"9007199254740993.0": "9007199254740993", "1.8446744073709551615e+19": "18446744073709551615",
	} {
		n, err := Whole([]byte(text))
		require.NoError(t, err, text)
		require.Equal(t, want, n.String())
	}
	for want, texts := range map[error][]string{
		fault.ErrNotInteger: {"1.5", "1e-1", "1.0000000000000000001", `"12"`, "true", "null", "[1]", ""},
		fault.ErrOverflow:   {"1e20", "-1e999999999999"},
	} {
		for _, text := range texts {
			_, err := Whole([]byte(text))
			require.ErrorIs(t, err, want, text)
		}
	}
}

// decodes checks that Decode and Rehearse both make want of raw.
func decodes(t *testing.T, raw string, want any) {
	t.Helper()
	decoded, rehearsed := reflect.New(reflect.TypeOf(want)), reflect.New(reflect.TypeOf(want))
	require.NoError(t, Decode([]byte(raw), decoded.Interface()), raw)
	require.Equal(t, want, decoded.Elem().Interface())
	commit, err := Rehearse([]byte(raw), rehearsed.Interface())
	require.NoError(t, err)
	commit()
	require.Equal(t, want, rehearsed.Elem().Interface())
}

func TestAnIntegerTakesAWholeNumberHoweverItIsSpelled(t *testing.T) {
	decodes(t, "2.0", 2)
	decodes(t, "4.2e1", pointer(int8(42)))
	decodes(t, "-0.0", uint(0))
	decodes(t, "9007199254740993.0", int64(9007199254740993))
	decodes(t, "1.8446744073709551615e19", uint64(math.MaxUint64))
	decodes(t, "2.0", big.NewInt(2))
	type mixed struct {
		Counts map[string][]int
		Text   string
		Float  float64
		Any    any
	}
	decodes(t, `{"Text":"\\\" 2.0\\","Counts":{"1.0":[1.0,-2E0,3]},"Float":1.5e300,"Any":2.0}`,
		mixed{map[string][]int{"1.0": {1, -2, 3}}, `\" 2.0\`, 1.5e300, 2.0})

	merged := pair{B: 2}
	commit, err := Rehearse([]byte(`{"A":1.0}`), &merged)
	require.NoError(t, err)
	commit()
	require.Equal(t, pair{1, 2}, merged)

	for _, raw := range []string{"2.5", "2.0000000000000000001", "1.28e2", "1e30", `"2.0"`, "02.0"} {
		require.Error(t, Decode([]byte(raw), new(int8)), raw)
	}
}

func TestAnInterfaceKeepsAnIntegerThatAFloatWouldRound(t *testing.T) {
	const id = json.Number("9007199254740993")
	decodes(t, `[9007199254740993,9007199254740992,-1,0.1234567890123456,100000000000000000000]`,
		[]any{id, 9007199254740992.0, -1.0, 0.1234567890123456, 1e20})
	type row struct {
		ID, N  any
		Typed  int64
		Number json.Number
	}
	decodes(t, `{"a":{"ID":9007199254740993,"N":{"n":[1]},"Typed":9007199254740993,"Number":1},"b":{"N":2}}`,
		map[string]row{"a": {id, map[string]any{"n": []any{1.0}}, 9007199254740993, "1"}, "b": {N: 2.0}})

	const stored = `{"id":1152921504606846976,"n":1}`
	var value any
	require.NoError(t, Decode([]byte(stored), &value))
	again, err := Encode(value, 100)
	require.NoError(t, err)
	require.Equal(t, stored, string(again)) //nolint:testifylint // JSONEq would round.
	require.ErrorContains(t, Decode([]byte(stored+"x"), &value), "not valid JSON")
}
