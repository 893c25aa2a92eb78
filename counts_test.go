package inkanstore_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
)

var countBehaviours = []behaviour{
	everywhere(incrementIfKeepsItsConditions),
	everywhere(incrementIfIsExactAtTheEdges),
	everywhere(quotaIsNeverOverspent),
	perEngine(refusedIncrementVoidsAComputation),
	perEngine(conditionalCountsAreOneStatement),
	everywhere(meterDrainsAlikeAloneAndInBatches),
}

func counted(ok, found bool, count int64) func(inkanstore.Counted, error) error {
	return expect(inkanstore.Counted{OK: ok, Found: found, Count: count})
}

func incrementIfKeepsItsConditions(f *fixture) {
	exists, atLeast, atMost := inkanstore.Exists(), inkanstore.AtLeast, inkanstore.AtMost
	f.setExpired("expired")
	for _, key := range []string{"missing", "expired"} {
		f.NoError(counted(false, false, 0)(f.store.IncrementIf(f.ctx, key, 1, long, exists)))
		f.NoError(counted(false, false, 0)(f.store.IncrementIf(f.ctx, key, -1, long, atLeast(0))))
		f.NoError(counted(false, false, 0)(f.store.IncrementIf(f.ctx, key, 6, long, atMost(5))))
		f.misses(key)
		f.NoError(counted(true, false, 3)(f.store.IncrementIf(f.ctx, key, 3, long, atMost(5))))
		f.NoError(counted(false, true, 3)(f.store.IncrementIf(f.ctx, key, 3, 0, atMost(5), atMost(9))))
		f.NoError(counted(true, true, 5)(f.store.IncrementIf(f.ctx, key, 2, 0, atMost(5))))
		f.NoError(counted(false, true, 5)(f.store.IncrementIf(f.ctx, key, -6, 0, exists, atLeast(0))))
		f.NoError(counted(true, true, 0)(f.store.IncrementIf(f.ctx, key, -5, 0, exists, atLeast(0))))
		f.NoError(counted(true, true, 0)(f.store.IncrementIf(f.ctx, key, 0, 0, exists)))
		f.NoError(counted(true, true, -4)(f.store.IncrementIf(f.ctx, key, -4, 0)))
		f.NoError(counted(false, true, -4)(f.store.IncrementIf(f.ctx, key, -1, 0, atLeast(-4))))
		f.holds(key, -4)
		f.expiresIn(key, long)
	}
	f.ErrorContains(errOf(f.store.IncrementIf(f.ctx, "k", 1, 0, atLeast(2), atMost(1))), "AtLeast is above")
	f.ErrorContains(errOf(f.store.IncrementIf(f.ctx, "k", 1, 0, nil)), "nil")
}

func incrementIfIsExactAtTheEdges(f *fixture) {
	for _, condition := range []inkanstore.Condition{inkanstore.Exists(), inkanstore.AtLeast(math.MinInt64)} {
		for _, count := range []int64{math.MinInt64, -1 << 62, 1<<62 - 1, 1 << 62, math.MaxInt64 - 1} {
			f.set("k", count, 0)
			f.NoError(counted(true, true, count+1)(f.store.IncrementIf(f.ctx, "k", 1, 0, condition)))
		}
		f.ErrorIs(errOf(f.store.IncrementIf(f.ctx, "k", 1, 0, condition)), inkanstore.ErrOverflow)
		f.NoError(counted(false, true, math.MaxInt64)(f.store.IncrementIf(f.ctx, "k", 1, 0, condition, inkanstore.AtMost(5))))

		f.set("k", json.RawMessage("42.0"), 0)
		f.NoError(counted(true, true, 43)(f.store.IncrementIf(f.ctx, "k", 1, 0, condition)))
		for _, value := range []any{"12", true, 1.5} {
			f.set("k", value, 0)
			f.ErrorIs(errOf(f.store.IncrementIf(f.ctx, "k", 1, 0, condition)), inkanstore.ErrNotInteger)
			f.holds("k", value)
		}
	}
}

func quotaIsNeverOverspent(f *fixture) {
	f.set("quota", 100, 0)
	var granted atomic.Int64
	f.NoError(together(50, func(i int) error {
		spend, err := f.either(i).IncrementIf(f.ctx, "quota", -7, 0, inkanstore.Exists(), inkanstore.AtLeast(0))
		if spend.OK {
			granted.Add(1)
		} else if err == nil && spend.Count != 2 {
			return fmt.Errorf("refused with %d left", spend.Count)
		}
		return err
	}))
	f.EqualValues(14, granted.Load())
	f.holds("quota", 2)
}

func refusedIncrementVoidsAComputation(f *fixture) {
	f.NoError(expect(100)(inkanstore.Of[int](f.store).Remember(f.ctx, "quota", long, func(ctx context.Context) (int, error) {
		return 100, counted(false, false, 0)(f.peer.IncrementIf(ctx, "quota", -1, 0, inkanstore.Exists()))
	})))
	f.misses("quota")
}

// meter adds by to a count of at most 100, which falls by 10 each hour for ten hours.
func (f *fixture) meter(store *inkanstore.Store, key string, by int64) (inkanstore.Counted, error) {
	view := (*core.Handle)(store).View()
	op := &engine.Op{Kind: engine.Meter, By: by, Bounds: engine.Bounds{Ceiling: 100}, Drain: 10, Tick: time.Hour, TTL: 10 * time.Hour}
	op.Key, _ = view.Space.Encode("key", key)
	c, err := view.Route(f.ctx, core.StoreTable)
	if err == nil {
		err = view.Core.KV.Meter(f.ctx, c, op)
	}
	return inkanstore.Counted{OK: op.Done, Count: op.Count}, err
}

func conditionalCountsAreOneStatement(f *fixture) {
	for range 3 { // new, within the bound, and over it
		f.spy.reset()
		f.tap.reset()
		f.NoError(errOf(f.store.IncrementIf(f.ctx, "a", 1, 0, inkanstore.AtMost(2))))
		f.NoError(errOf(f.store.IncrementIf(f.ctx, "a", 0, 0, inkanstore.Exists())))
		f.NoError(errOf(f.store.IncrementIf(f.ctx, "none", 1, 0, inkanstore.Exists())))
		f.NoError(errOf(f.meter(f.store, "b", 50)))
		if f.Len(f.spy.all(), 4); f.onServer() {
			f.Len(f.tap.all(), 4)
		}
	}
}

func meterDrainsAlikeAloneAndInBatches(f *fixture) {
	const minutes = time.Minute
	cases := []struct {
		value any
		left  time.Duration
		ok    bool
		count int64
		then  time.Duration
	}{
		{100, 450 * minutes, true, 100, 570 * minutes}, // the half hour is kept for the next tick
		{100, 510 * minutes, false, 90, 510 * minutes},
		{5, 90 * minutes, true, 20, 570 * minutes},
		{50, 700 * minutes, true, 70, 700 * minutes}, // the clock has stepped back
		{-5, 570 * minutes, true, 20, 570 * minutes},
		{100, 0, true, 20, 600 * minutes},
		{"text", 90 * minutes, true, 20, 600 * minutes},
	}
	round := func(keys []string, all func([]string, func(int, string) error) error) {
		for i, key := range keys {
			f.NoError(f.peer.Set(f.ctx, key, cases[i%len(cases)].value, cases[i%len(cases)].left))
		}
		f.NoError(all(keys, func(i int, key string) error {
			c := cases[i%len(cases)]
			return counted(c.ok, false, c.count)(f.meter(f.store, key, 20))
		}))
		for i, key := range keys[:len(cases)] {
			f.holds(key, pick[any](cases[i].ok, int(cases[i].count), cases[i].value))
			f.expiresIn(key, cases[i].then)
		}
	}
	round(numbered("alone", len(cases)), func(keys []string, call func(int, string) error) (err error) {
		for i := 0; i < len(keys) && err == nil; i++ {
			err = call(i, keys[i])
		}
		return err
	})
	f.untilBatched(manyWrites, func(keys []string) { round(keys, each) })
}
