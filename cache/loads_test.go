package cache_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/cache"
	"github.com/inkanstore/inkanstore/inkanstoretest"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

func TestAStampedeLoadsOnce(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		all := []*process{start(t, dsn), start(t, dsn, withLocal), start(t, dsn)}
		for round := range 4 { // the later ones meet a value of an earlier generation
			var loads atomic.Int32
			require.NoError(t, together(90, func(i int) error {
				got, err := all[i%len(all)].Get(ctx, "k", func(context.Context) (int, error) { loads.Add(1); return round, nil })
				if got != round {
					return fmt.Errorf("got %d in round %d: %w", got, round, err)
				}
				return err
			}))
			require.EqualValues(t, 1, loads.Load())
			require.NoError(t, all[1].InvalidateAll(ctx))
		}
	})
}

func TestCallsWithKeysInCommonLoadEachOnce(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		keep := cache.WithNotFound(time.Hour)
		all := []*process{start(t, dsn, keep), start(t, dsn, keep)}
		var loaded sync.Map
		var twice atomic.Int32
		require.NoError(t, together(12, func(i int) error {
			got, err := all[i%2].GetMany(ctx, numbered(4*i, 4*i+20), evens(func(missing []string) {
				for _, key := range missing {
					if _, again := loaded.LoadOrStore(key, true); again {
						twice.Add(1)
					}
				}
			}))
			if len(got) != 10 {
				return fmt.Errorf("got %v: %w", got, err)
			}
			return err
		}))
		require.Zero(t, twice.Load())
	})
}

func TestALoadThatRacedWithAnInvalidationIsNotKept(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		// A's poll is too slow to tell it of the invalidation in time.
		db, _ := testdb.Open(t, dsn, inkanstore.WithPollInterval(time.Hour))
		a, b := &process{t: t, db: db}, start(t, dsn)
		a.Cache = open[int](a, withLocal)
		for name, invalidate := range invalidations {
			slow := a.loading(name, 1)
			require.NoError(t, invalidate(b.Cache, name))
			require.Equal(t, 1, slow.end())
			require.Equal(t, 2, a.get(name, 2), name)
			require.Equal(t, 2, b.get(name, 3), name)
		}
	})
}

func TestACallAfterAnInvalidationTakesNoEarlierLoadsResult(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn)
		for name, invalidate := range invalidations {
			slow, later := p.loading(name, 1), make(chan int, 1)
			require.NoError(t, invalidate(p.Cache, name))
			before := p.statements.Load()
			go func() { got, _ := p.Get(ctx, name, gives(2)); later <- got }()
			until(t, func() bool { return p.statements.Load() > before })
			slow.end()
			require.Equal(t, 2, receive(t, later), name)
		}
	})
}

// loadsAtOnce fails if a claim was left, since the wait for that takes many statements.
func (p *process) loadsAtOnce(key string) {
	p.t.Helper()
	require.LessOrEqual(p.t, p.cost(func() { require.Equal(p.t, 5, p.get(key, 5)) }), 8)
}

func TestALoaderThatEndsBadlyLeavesTheKeyFree(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		a, b := start(t, dsn), start(t, dsn)
		gone, cancel := context.WithCancel(ctx)
		defer cancel()
		_, err := a.Get(gone, "cancelled", func(ctx context.Context) (int, error) { cancel(); return 0, ctx.Err() })
		require.ErrorIs(t, err, context.Canceled)
		_, err = a.Get(ctx, "failed", fails(errApp))
		require.Equal(t, errApp, err)
		require.PanicsWithValue(t, "boom", func() { _, _ = a.Get(ctx, "panicked", func(context.Context) (int, error) { panic("boom") }) })
		require.NoError(t, together(1, func(int) error {
			_, err := a.Get(ctx, "exited", func(context.Context) (int, error) { runtime.Goexit(); return 0, nil })
			return err
		}))
		for _, key := range []string{"cancelled", "failed", "panicked", "exited"} {
			b.loadsAtOnce(key)
			require.Equal(t, 5, a.get(key, 6))
		}
	})
}

func TestAfterAFailureTheNextCallerLoads(t *testing.T) {
	t.Parallel()
	p := start(t, testdb.SQLite(t))
	var loads, failures atomic.Int32
	require.NoError(t, together(30, func(int) error {
		_, err := p.Get(ctx, "k", func(context.Context) (int, error) {
			if loads.Add(1) <= 3 {
				return 0, errApp
			}
			return 1, nil
		})
		if errors.Is(err, errApp) {
			failures.Add(1)
			return nil
		}
		return err
	}))
	require.Equal(t, []int32{4, 3}, []int32{loads.Load(), failures.Load()})
}

func TestALoaderThatHangsIsPassed(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		soon := cache.WithSlowLoad(50 * time.Millisecond)
		a, b := start(t, dsn, soon), start(t, dsn, soon)
		for key, next := range map[string]*process{"here": a, "elsewhere": b} {
			hung := a.loading(key, 1)
			require.Equal(t, 2, next.get(key, 2))
			require.Equal(t, 1, hung.end())
			require.Equal(t, 2, b.get(key, 3))
		}

		// Or a load that is always slow would never be stored.
		first := a.loading("slow", 1)
		second := b.loading("slow", 2)
		first.end()
		require.Equal(t, 1, a.get("slow", 3))
		second.end()

		first = a.loading("invalidated", 1)
		require.NoError(t, b.Invalidate(ctx, "invalidated"))
		second = b.loading("invalidated", 2)
		third := b.loading("invalidated", 3)
		first.end()
		third.end()
		second.end()
		require.Equal(t, 3, a.get("invalidated", 4))
	})
}

func TestOthersWaitForALiveLoaderAndPassADeadOne(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		a, b := start(t, dsn, cache.WithSlowLoad(time.Hour)), start(t, dsn)
		a.loading("k", 1)
		wait, cancel := context.WithTimeout(ctx, 3500*time.Millisecond) // over a claim's lease
		defer cancel()
		_, err := b.Get(wait, "k", gives(2))
		require.ErrorIs(t, err, context.DeadlineExceeded)

		require.NoError(t, a.plugin.Close())
		inkanstoretest.Advance(t, b.db, 3*time.Second)
		require.Equal(t, 2, b.get("k", 2))
		require.Equal(t, 2, b.get("k", 3))
	})
}

func TestAMissIsAnsweredWhenNothingCanBeWritten(t *testing.T) {
	t.Parallel()
	var reported []error
	db, _ := testdb.Open(t, testdb.SQLite(t), inkanstore.WithObserver(func(_ context.Context, o inkanstore.Observation) {
		if o.Err != nil {
			reported = append(reported, o.Err)
		}
	}))
	require.NoError(t, db.Exec("CREATE TRIGGER frozen BEFORE INSERT ON inkan_store BEGIN SELECT RAISE(ABORT, 'read-only'); END").Error)
	p := &process{t: t, db: db}
	p.Cache = open[int](p)
	require.Equal(t, []int{1, 2}, []int{p.get("k", 1), p.get("k", 2)})
	require.Len(t, getMany(t, p.Cache, numbered(0, 4), nil), 2)
	require.Len(t, reported, 3)
}

func TestShutdownLetsALoadFinish(t *testing.T) {
	t.Parallel()
	dsn := testdb.SQLite(t)
	p := start(t, dsn)
	p.loading("k", 1)
	hurried, cancel := context.WithCancel(ctx)
	cancel()
	require.ErrorIs(t, p.plugin.Shutdown(hurried), context.Canceled)

	p = start(t, dsn)
	slow, stopped := p.loading("other", 1), make(chan error, 1)
	go func() { stopped <- p.plugin.Shutdown(ctx) }()
	until(t, func() bool {
		err := inkanstore.From(p.db).WithLock(ctx, "any", func(context.Context, *inkanstore.Lease) error { return nil })
		return errors.Is(err, inkanstore.ErrClosed)
	})
	slow.end()
	require.NoError(t, receive(t, stopped))
	require.Equal(t, 1, start(t, dsn).get("other", 2))
}

func TestNestedLoads(t *testing.T) {
	t.Parallel()
	p := start(t, testdb.SQLite(t), cache.WithSlowLoad(50*time.Millisecond))
	via := func(key string, load func(context.Context) (int, error)) func(context.Context) (int, error) {
		return func(ctx context.Context) (int, error) { return p.Get(ctx, key, load) }
	}
	got, err := via("a", via("b", gives(1)))(ctx)
	require.NoError(t, err)
	require.Equal(t, []int{1, 1}, []int{got, p.get("b", 2)})

	_, err = via("c", via("d", via("c", gives(1))))(ctx)
	require.ErrorContains(t, err, "asked for that same key")

	// Two callers, each of which holds the key that the other needs.
	var both sync.WaitGroup
	both.Add(2)
	require.NoError(t, together(2, func(i int) error {
		_, err := p.Get(ctx, fmt.Sprint(i), func(ctx context.Context) (int, error) {
			both.Done()
			both.Wait()
			return p.Get(ctx, fmt.Sprint(1-i), gives(1))
		})
		return err
	}))
}
