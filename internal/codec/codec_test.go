package codec

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/fault"
)

// secret is a number, so that it can be in every kind of JSON value.
const secret = "31337"

// talkative quotes its data in its errors.
type talkative struct{}

func (talkative) MarshalJSON() ([]byte, error)    { return nil, errors.New(secret) }
func (*talkative) UnmarshalJSON(raw []byte) error { return errors.New(string(raw)) }

func requireQuietError(t *testing.T, err error, cause string) {
	t.Helper()
	require.ErrorContains(t, err, cause)
	for ; err != nil; err = errors.Unwrap(err) {
		require.NotContains(t, fmt.Sprintf("%v %+v", err, err), secret)
	}
}

func TestTheLimitIsOnTheJSON(t *testing.T) {
	raw, err := Encode(secret, 7)
	require.NoError(t, err)
	require.Equal(t, `"31337"`, string(raw))
	for _, limit := range []int{6, 4} {
		_, err = Encode(secret, limit)
		require.ErrorIs(t, err, fault.ErrTooLarge)
		requireQuietError(t, err, fmt.Sprint("the limit is ", limit))
	}
}

func TestEncodeNamesTheCauseButNotTheData(t *testing.T) {
	for cause, values := range map[string][]any{
		"unsupported type": {map[string]any{secret: make(chan int)}},
		"NaN":              {map[string]float64{secret: math.NaN()}},
		"marshal method":   {talkative{}, json.RawMessage(secret + "x")},
		"UTF-8":            {json.RawMessage(`"` + secret + "\xff\"")},
	} {
		for _, value := range values {
			_, err := Encode(value, 100)
			requireQuietError(t, err, cause)
		}
	}
}

func TestDecodeNamesTheCauseButNotTheData(t *testing.T) {
	for _, c := range []struct {
		raw   string
		dest  any
		cause string
	}{
		{secret, new(int8), "number into Go value of type int8"},
		{`{"31337":{"N":"x"}}`, new(map[string]struct{ N int }), "string into Go value of type int"},
		{`{"31337":1}`, new(map[int8]int), "number"},
		{`"31337"`, new(time.Time), "rejects the value"},
		{`"31337"`, new(netip.Addr), "rejects the value"},
		{secret, new(talkative), "rejects the value"},
		{secret + "x", new(any), "not valid JSON"},
		{secret, 0, "non-nil pointer"},
		{secret, (*int)(nil), "non-nil pointer"},
	} {
		requireQuietError(t, Decode([]byte(c.raw), c.dest), c.cause)
	}
	require.ErrorAs(t, Decode([]byte(secret), new(string)), new(*json.UnmarshalTypeError))
	require.NoError(t, Decode([]byte(secret), nil))
}

type pair struct{ A, B int }

func pointer[T any](v T) *T { return &v }

func TestRehearseTouchesNothingUntilItCommitsAsUnmarshalWould(t *testing.T) {
	dests := []func() any{
		func() any { return new(pair) },
		func() any { return &pair{B: 2} },
		func() any { return pointer(&pair{B: 2}) },
		func() any { return &map[string]int{"B": 2} },
		func() any { return &[]int{5, 6} },
		func() any { return new(any) },
		func() any { return pointer[any](&pair{B: 2}) },
		func() any { return pointer(7) },
	}
	for _, raw := range []string{`{"A":1}`, `{"A":1,"B":"no"}`, `[1]`, `[1,"no"]`, `3`, `null`} {
		for _, fresh := range dests {
			dest, want := fresh(), fresh()
			wantErr := json.Unmarshal([]byte(raw), want)
			commit, err := Rehearse([]byte(raw), dest)
			require.Equal(t, wantErr == nil, err == nil, "%s into %T", raw, dest)
			require.Equal(t, fresh(), dest, "%s into %T", raw, dest)
			if err == nil {
				commit()
				assert.Equal(t, want, dest, "%s into %T", raw, dest)
			}
		}
	}
}
