package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/inkanstoretest"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/internal/testproc"
	"github.com/inkanstore/inkanstore/ratelimit"
)

func TestMain(m *testing.M) {
	testproc.Dispatch(map[string]testproc.Role{"burst": burst})
	m.Run()
}

// process is a Limiter with a pool and a plugin of its own.
type process struct {
	*ratelimit.Limiter
	t     *testing.T
	db    *gorm.DB
	calls atomic.Int64 // to the store
}

func start(t *testing.T, dsn string, limit int64, window time.Duration) *process {
	t.Helper()
	p := &process{t: t}
	p.db, _ = testdb.Open(t, dsn, inkanstore.WithObserver(func(_ context.Context, o inkanstore.Observation) {
		if o.Namespace == "ratelimit/api" {
			p.calls.Add(1)
		}
	}))
	var err error
	p.Limiter, err = ratelimit.New(inkanstore.From(p.db), "api", limit, window)
	require.NoError(t, err)
	return p
}

func (p *process) spend(key string, cost int64) ratelimit.Result {
	p.t.Helper()
	result, err := p.AllowN(p.t.Context(), key, cost)
	require.NoError(p.t, err)
	return result
}

func (p *process) expect(key string, cost int64, allowed bool, remaining int64) {
	p.t.Helper()
	result := p.spend(key, cost)
	require.Equal(p.t, allowed, result.Allowed)
	require.Equal(p.t, remaining, result.Remaining)
}

// flood asks for the key "k", and is refused, until the process has stopped asking the database.
func (p *process) flood(cost int64) {
	p.t.Helper()
	for range 1000 {
		before := p.calls.Load()
		require.False(p.t, p.spend("k", cost).Allowed)
		if p.calls.Load() == before {
			return
		}
	}
	require.FailNow(p.t, "every refusal went to the database")
}

func each(t *testing.T, test func(t *testing.T, dsn string)) {
	t.Parallel()
	testdb.Each(t, test)
}

func requireAbout(t *testing.T, want, got time.Duration) {
	t.Helper()
	require.InDelta(t, want.Minutes(), got.Minutes(), 2)
}

// burst sends 250 requests at once through the middleware, when told to.
func burst(args []string) error {
	db, _, err := testdb.Connect(args[0])
	if err != nil {
		return err
	}
	newLimiter := ratelimit.New
	if args[1] == "sliding" {
		newLimiter = ratelimit.NewSliding
	}
	limiter, err := newLimiter(inkanstore.From(db), "api", 100, 100*time.Hour)
	if err != nil {
		return err
	}
	handler := limiter.Middleware(ratelimit.WithTimeout(0))(hello)
	fmt.Println("ready")
	testproc.Next()
	var requests sync.WaitGroup
	for range 250 {
		requests.Go(func() {
			reply := get(handler, "192.0.2.1:1234")
			quota, _, _ := strings.Cut(reply.Header().Get("RateLimit"), ";t=")
			fmt.Println(reply.Code, quota)
		})
	}
	requests.Wait()
	return nil
}

func TestFourProcessesLetExactlyTheLimitThrough(t *testing.T) {
	for _, kind := range []string{"fixed", "sliding"} {
		t.Run(kind, func(t *testing.T) { burstFromFourProcesses(t, kind) })
	}
}

func burstFromFourProcesses(t *testing.T, kind string) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		var children []*testproc.Child
		for range 4 {
			child := testproc.Start(t, "burst", dsn, kind)
			require.Equal(t, "ready", child.Line())
			children = append(children, child)
		}
		for _, child := range children {
			child.Send("go")
		}
		got := map[string]int{}
		for _, child := range children {
			for range 250 {
				got[child.Line()]++
			}
			child.Wait()
		}
		want := map[string]int{fmt.Sprint(http.StatusTooManyRequests, ` "api";r=0`): 900}
		for remaining := range 100 {
			want[`200 "api";r=`+strconv.Itoa(remaining)] = 1
		}
		require.Equal(t, want, got)
	})
}

func TestARefusedCostSpendsNothing(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, 10, time.Hour)
		p.expect("k", 0, true, 10)
		p.expect("k", 11, false, 10)
		p.expect("k", 7, true, 3)
		p.flood(4)
		p.expect("k", 1<<63-1, false, 3)
		p.expect("k", 2, true, 1)
		p.expect("k", 1, true, 0)
		p.flood(1)
		p.expect("k", 0, true, 0)

		_, err := p.AllowN(t.Context(), "k", -1)
		require.ErrorIs(t, err, ratelimit.ErrInvalidCost)
	})
}

func TestMixedCostsAtOnceSpendExactlyTheLimit(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		processes := []*process{start(t, dsn, 50, time.Hour), start(t, dsn, 50, time.Hour)}
		var spent atomic.Int64
		var requests sync.WaitGroup
		for i := range 75 { // the 50 cheap ones alone could use it all, so none may be left
			requests.Go(func() {
				cost := []int64{1, 1, 7}[i%3]
				result, err := processes[i%2].AllowN(t.Context(), "k", cost)
				if assert.NoError(t, err) && result.Allowed {
					spent.Add(cost)
				}
			})
		}
		requests.Wait()
		require.EqualValues(t, 50, spent.Load())
	})
}

func TestTheLargestLimit(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, ratelimit.MaxLimit, time.Hour)
		for range 2 {
			p.expect("k", ratelimit.MaxLimit-1, true, 1)
			p.expect("k", 1, true, 0)
			p.expect("k", 1, false, 0)
			require.NoError(t, p.Reset(t.Context(), "k"))
		}
	})
}

func TestAnyKeyCountsApartAndIsNotStored(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, 1, time.Hour)
		long := strings.Repeat("x", 1<<20)
		keys := []string{"", "secret", "SECRET", "secret ", "\x00", "\xff", "\xfe", long, long + "y"}
		for _, allowed := range []bool{true, false} {
			for _, key := range keys {
				p.expect(key, 1, allowed, 0)
			}
		}
		var rows []inkanstore.StoreEntry
		require.NoError(t, p.db.Find(&rows).Error)
		require.Len(t, rows, len(keys))
		require.NotContains(t, fmt.Sprint(rows), "secret")

		other, err := ratelimit.New(inkanstore.From(p.db), "other", 1, time.Hour)
		require.NoError(t, err)
		result, err := other.Allow(t.Context(), "secret")
		require.NoError(t, err)
		require.True(t, result.Allowed)
	})
}

func TestWindowsRunOnTheDatabasesClock(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		a, b := start(t, dsn, 2, time.Hour), start(t, dsn, 2, time.Hour)
		requireAbout(t, time.Hour, a.spend("k", 1).ResetAfter)
		inkanstoretest.Advance(t, a.db, 40*time.Minute)
		requireAbout(t, 20*time.Minute, b.spend("k", 1).ResetAfter)

		refusal := a.spend("k", 1)
		require.False(t, refusal.Allowed)
		requireAbout(t, 20*time.Minute, refusal.ResetAfter)

		inkanstoretest.Advance(t, a.db, refusal.ResetAfter)
		b.expect("k", 1, true, 1)
		next := a.spend("k", 1)
		require.True(t, next.Allowed)
		requireAbout(t, time.Hour, next.ResetAfter)
	})
}

func TestWaitingAsToldIsEnoughEvenAfterAFlood(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, 1, 700*time.Millisecond)
		last := p.spend("k", 1)
		for i := 0; i < 50 || last.Allowed; i++ {
			last = p.spend("k", 1)
		}
		time.Sleep(last.ResetAfter)
		p.expect("k", 1, true, 0)
	})
}

func TestAKnownEndIsNotTakenForTheNextWindows(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		// Each time, b takes the count in the new window past the last that a saw.
		a, b := start(t, dsn, 100, time.Hour), start(t, dsn, 100, time.Hour)
		for key, age := range map[string]time.Duration{"reset": 50 * time.Minute, "expired": time.Hour - time.Second} {
			b.spend(key, 1)
			inkanstoretest.Advance(t, b.db, age)
			seen := a.spend(key, 1)
			if key == "reset" {
				requireAbout(t, 10*time.Minute, seen.ResetAfter)
				require.NoError(t, b.Reset(t.Context(), key))
			} else if seen.Remaining == 98 { // else a slow machine has seen the window out already
				time.Sleep(seen.ResetAfter)
			}
			b.spend(key, 10)
			requireAbout(t, time.Hour, a.spend(key, 1).ResetAfter)
		}
	})
}

func TestAnAllowedRequestIsOneCall(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		first, second := start(t, dsn, 100, time.Hour), start(t, dsn, 100, time.Hour)
		for range 50 {
			require.True(t, first.spend("k", 1).Allowed)
			require.True(t, second.spend("k", 1).Allowed)
		}
		require.EqualValues(t, 50, first.calls.Load())
		require.EqualValues(t, 51, second.calls.Load(), "it did not open the window, so it asks once for the end")
	})
}

func TestAFloodCostsCallsByTimeNotByRequest(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, 1, time.Hour)
		p.expect("k", 1, true, 0)
		p.flood(1)
		p.calls.Store(0)
		began := time.Now()
		for i := 0; i < 5000 || p.calls.Load() == 0; i++ {
			p.expect("k", 1, false, 0)
		}
		require.LessOrEqual(t, p.calls.Load(), 2*(1+int64(time.Since(began)/(250*time.Millisecond))))
		p.expect("another", 1, true, 0)
	})
}

func TestResetShowsAtOnceShortOfAFlood(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		a, b := start(t, dsn, 2, time.Hour), start(t, dsn, 2, time.Hour)
		require.NoError(t, b.Reset(t.Context(), "k"), "a key with no window")
		for range 3 {
			a.expect("k", 2, true, 0)
			for range 10 {
				a.expect("k", 1, false, 0)
			}
			require.NoError(t, b.Reset(t.Context(), "k"))
		}
	})
}

func TestAFloodHidesNothingForMoreThanHalfASecond(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		a, b := start(t, dsn, 1, time.Hour), start(t, dsn, 1, time.Hour)
		a.expect("k", 1, true, 0)

		a.flood(1)
		require.NoError(t, a.Reset(t.Context(), "k"))
		a.expect("k", 1, true, 0)

		a.flood(1)
		require.NoError(t, b.Reset(t.Context(), "k"))
		time.Sleep(500 * time.Millisecond)
		a.expect("k", 1, true, 0)

		a.flood(1)
		inkanstoretest.Advance(t, a.db, time.Hour)
		time.Sleep(500 * time.Millisecond)
		a.expect("k", 1, true, 0)
	})
}

func TestARollbackGivesNothingBack(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, 2, time.Hour)
		rollback := errors.New("roll back")
		require.ErrorIs(t, p.db.Transaction(func(tx *gorm.DB) error {
			limiter, err := ratelimit.New(inkanstore.From(tx), "api", 2, time.Hour)
			require.NoError(t, err)
			_, err = limiter.Allow(t.Context(), "k")
			require.NoError(t, err)
			return rollback
		}), rollback)
		p.expect("k", 0, true, 1)
	})
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	store := inkanstore.From(nil)
	for _, c := range []struct {
		store  *inkanstore.Store
		name   string
		limit  int64
		window time.Duration
		want   string
	}{
		{nil, "api", 1, time.Hour, "store"},
		{store, "", 1, time.Hour, "name"},
		{store, "a\r\nb", 1, time.Hour, "name"},
		{store, "é", 1, time.Hour, "name"},
		{store, "api", 0, time.Hour, "limit is 0"},
		{store, "api", ratelimit.MaxLimit + 1, time.Hour, "limit is 1000000000001"},
		{store, "api", 1, 0, "window"},
		{store, "api", 1, 60, "window"},
		{store, "api", 1, 1<<63 - 1, "window"},
	} {
		_, err := ratelimit.New(c.store, c.name, c.limit, c.window)
		assert.ErrorContains(t, err, c.want)
	}

	limiter, err := ratelimit.New(store, "api", 1, time.Hour)
	require.NoError(t, err)
	_, err = limiter.Allow(t.Context(), "k")
	require.ErrorIs(t, err, inkanstore.ErrNotRegistered)
}
