package ratelimit_test

import (
	"crypto/sha256"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/inkanstoretest"
	"github.com/inkanstore/inkanstore/ratelimit"
)

// put stores a value where key's count belongs.
func (p *process) put(key string, value any, ttl time.Duration) {
	p.t.Helper()
	counts := inkanstore.From(p.db).Namespace("ratelimit").Namespace("api")
	require.NoError(p.t, counts.Set(p.t.Context(), fmt.Sprintf("%x", sha256.Sum256([]byte(key))), value, ttl))
}

// crowd sends n requests for the key "k" at once, and returns how many were allowed.
func (p *process) crowd(n int) int64 {
	var allowed atomic.Int64
	var requests sync.WaitGroup
	for range n {
		requests.Go(func() {
			if result, err := p.Allow(p.t.Context(), "k"); assert.NoError(p.t, err) && result.Allowed {
				allowed.Add(1)
			}
		})
	}
	requests.Wait()
	return allowed.Load()
}

func TestCountsOfTheFirstVersionStillHold(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, 5, time.Hour)
		p.put("192.0.2.1", 3, 30*time.Minute)
		p.put("after a reset", 4007626424755159041, time.Hour)
		p.put("with refusals", 40, time.Hour)
		p.expect("192.0.2.1", 1, true, 1)
		requireAbout(t, 30*time.Minute, p.spend("192.0.2.1", 0).ResetAfter)
		p.expect("after a reset", 2, true, 2)
		p.expect("with refusals", 1, false, 0)
	})
}

func TestAShorterWindowAppliesAtOnce(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		daily, hourly := start(t, dsn, 4, 24*time.Hour), start(t, dsn, 4, time.Hour)
		for _, spent := range []int64{1, 4} {
			for _, cost := range []int64{0, 1, 2} {
				key := fmt.Sprint(spent, cost)
				daily.spend(key, spent)
				hourly.expect(key, cost, true, 4-cost)
				hourly.expect(key, 4-cost, true, 0)
				hourly.expect(key, 1, false, 0)
				inkanstoretest.Advance(t, hourly.db, time.Hour)
				hourly.expect(key, 1, true, 3)
			}
		}

		daily.spend("k", 4)
		require.EqualValues(t, 4, hourly.crowd(40)+hourly.crowd(4), "the window is replaced once")
	})
}

func TestALongerWindowBeginsWhenTheOpenOneEnds(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		start(t, dsn, 1, time.Hour).spend("k", 1)
		daily := start(t, dsn, 1, 24*time.Hour)
		refusal := daily.spend("k", 1)
		require.False(t, refusal.Allowed)
		requireAbout(t, time.Hour, refusal.ResetAfter)
		inkanstoretest.Advance(t, daily.db, time.Hour)
		requireAbout(t, 24*time.Hour, daily.spend("k", 1).ResetAfter)
	})
}

func TestAnotherLimitAppliesToWhatWasAllowed(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		require.EqualValues(t, 5, start(t, dsn, 5, time.Hour).crowd(60))
		lower, higher := start(t, dsn, 2, time.Hour), start(t, dsn, 8, time.Hour)
		require.Zero(t, lower.crowd(20))
		lower.flood(1)
		higher.expect("k", 0, true, 3)
		require.EqualValues(t, 3, higher.crowd(20))
	})
}

func TestAValueThatIsNoCountIsReplaced(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, 3, time.Hour)
		for _, value := range []any{"12", nil, true, 1.5, -1, -7, math.MaxInt64, 1e30, []int{1}, map[string]int{"used": 1}} {
			for _, cost := range []int64{0, 1, 2} {
				key := fmt.Sprint(value, " ", cost)
				p.put(key, value, 0)
				p.expect(key, cost, true, 3-cost)
				p.expect(key, 3-cost, true, 0)
				requireAbout(t, time.Hour, p.spend(key, 4).ResetAfter)
			}
		}
		p.put("never expires", 3, 0)
		p.expect("never expires", 1, true, 2)
	})
}

func TestARefusalIsTwoCalls(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, 1, time.Hour)
		start(t, dsn, 1, time.Hour).spend("k", 1)
		for range 3 {
			p.calls.Store(0)
			p.expect("k", 1, false, 0)
			require.EqualValues(t, 2, p.calls.Load())
		}
	})
}

func TestTwoWindowsOfOneNameBothHold(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		for _, order := range [][]time.Duration{{time.Minute, time.Hour}, {time.Hour, time.Minute}} {
			p, key := start(t, dsn, 1, time.Second), fmt.Sprint(order)
			limits, limiters := map[time.Duration]int64{time.Minute: 2, time.Hour: 6}, map[time.Duration]*process{}
			for _, window := range order {
				limiter, err := ratelimit.New(inkanstore.From(p.db.WithContext(t.Context())), "api", limits[window], window)
				require.NoError(t, err)
				limiters[window] = &process{Limiter: limiter, t: t}
			}
			p.put(key, 1, time.Hour) // as the first version stored it
			for _, want := range []int{2, 2, 1, 0} {
				passed := 0
				for range 4 {
					if limiters[time.Minute].spend(key, 1).Allowed && limiters[time.Hour].spend(key, 1).Allowed {
						passed++
					}
				}
				require.Equal(t, want, passed)
				inkanstoretest.Advance(t, p.db, time.Minute)
			}

			limiters[time.Minute].expect(key, 2, true, 0)
			require.NoError(t, limiters[time.Minute].Reset(t.Context(), key))
			limiters[time.Minute].expect(key, 0, true, 2)
			limiters[time.Hour].expect(key, 0, true, 0)
		}
	})
}
