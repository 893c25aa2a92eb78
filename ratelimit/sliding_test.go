package ratelimit_test

import (
	"net/http"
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

func startSliding(t *testing.T, dsn string, limit int64, window time.Duration) *process {
	t.Helper()
	p := start(t, dsn, limit, window)
	var err error
	p.Limiter, err = ratelimit.NewSliding(inkanstore.From(p.db), "api", limit, window)
	require.NoError(t, err)
	return p
}

func TestASlidingLimitHasNoEdge(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := startSliding(t, dsn, 10, 10*time.Hour)
		p.expect("k", 1, true, 9)
		inkanstoretest.Advance(t, p.db, 10*time.Hour-10*time.Minute)
		require.EqualValues(t, 10, p.crowd(15))
		inkanstoretest.Advance(t, p.db, 20*time.Minute)
		refusal := p.spend("k", 3)
		require.False(t, refusal.Allowed)
		requireAbout(t, 160*time.Minute, refusal.RetryAfter)
		requireAbout(t, 580*time.Minute, refusal.ResetAfter)

		inkanstoretest.Advance(t, p.db, refusal.RetryAfter-10*time.Minute)
		p.expect("k", 3, false, 2)
		inkanstoretest.Advance(t, p.db, 10*time.Minute)
		p.expect("k", 3, true, 0)
		inkanstoretest.Advance(t, p.db, 100*time.Hour)
		p.expect("k", 10, true, 0)
		require.NoError(t, p.Reset(t.Context(), "k"))
		p.expect("k", 0, true, 10)
	})
}

func TestASlidingRequestIsOneCallAtAnyCost(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := startSliding(t, dsn, 10, 10*time.Hour)
		p.expect("k", 0, true, 10)
		p.expect("k", 1<<63-1, false, 10)
		p.expect("k", 7, true, 3)
		p.expect("k", 4, false, 3)
		p.expect("k", 3, true, 0)
		require.EqualValues(t, 5, p.calls.Load())
	})
}

func TestSlidingAtTheLargestNumbers(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		for _, window := range []time.Duration{4000 * time.Second, 400_000 * time.Second, 10 * 365 * 24 * time.Hour} {
			p := startSliding(t, dsn, ratelimit.MaxLimit, window)
			p.expect("k", ratelimit.MaxLimit, true, 0)
			inkanstoretest.Advance(t, p.db, window/2)
			refusal := p.spend("k", ratelimit.MaxLimit)
			require.False(t, refusal.Allowed)
			require.InEpsilon(t, ratelimit.MaxLimit/2, refusal.Remaining, 0.05)
			require.True(t, p.spend("k", ratelimit.MaxLimit/2).Allowed)
		}
	})
}

// Thousands drain each millisecond here, so a batch that lost the time between
// its read and its write would show. Only the order of clock readings counts.
func TestSlidingLosesAndGainsNothingAtAHighRate(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		const perMilli, limit = 1000, 1000 * 3_600_000
		processes := []*process{startSliding(t, dsn, limit, time.Hour), startSliding(t, dsn, limit, time.Hour)}
		var spent atomic.Int64
		beforeFirst := time.Now()
		spent.Add(limit / 2)
		processes[0].expect("k", limit/2, true, limit/2)
		afterFirst := time.Now()
		var callers sync.WaitGroup
		for i := range 12 {
			callers.Go(func() {
				for range 40 {
					result, err := processes[min(i, 1)].AllowN(t.Context(), "k", int64(1+i))
					if assert.NoError(t, err) && assert.True(t, result.Allowed) {
						spent.Add(int64(1 + i))
					}
				}
			})
		}
		callers.Wait()
		least := time.Since(afterFirst).Milliseconds() - 1
		drained := processes[0].spend("k", 0).Remaining - (limit - spent.Load())
		most := time.Since(beforeFirst).Milliseconds() + 2
		require.Zero(t, drained%perMilli, "every cost was counted once")
		require.GreaterOrEqual(t, drained/perMilli, least)
		require.LessOrEqual(t, drained/perMilli, most)
	})
}

func TestASlidingFloodIsRefusedHereAndWaitingAsToldIsEnough(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := startSliding(t, dsn, 5, 50*time.Hour)
		p.expect("k", 4, true, 1)
		p.flood(2)
		p.expect("k", 0, true, 1)
		p.expect("k", 1, true, 0)

		quick := startSliding(t, dsn, 2, 600*time.Millisecond)
		last := quick.spend("k", 1)
		for i := 0; i < 50 || last.Allowed; i++ {
			last = quick.spend("k", 1)
		}
		time.Sleep(last.RetryAfter)
		require.True(t, quick.spend("k", 1).Allowed)
	})
}

func TestSlidingHeaders(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		handler := startSliding(t, dsn, 2, 2*time.Hour).Middleware()(hello)
		require.Equal(t, `"api";r=1;t=3600`, get(handler, "192.0.2.1:1").Header().Get("RateLimit"))
		require.Regexp(t, `^"api";r=0;t=(7200|71\d\d)$`, get(handler, "192.0.2.1:1").Header().Get("RateLimit"))
		refused := get(handler, "192.0.2.1:1")
		require.Equal(t, http.StatusTooManyRequests, refused.Code)
		require.Regexp(t, `^(3600|35\d\d)$`, refused.Header().Get("Retry-After"))
	})
}
