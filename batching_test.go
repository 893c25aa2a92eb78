package inkanstore_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/inkanstore/inkanstore"
)

var batchBehaviours = []behaviour{
	everywhere(batchesGiveEachCallerItsOwnResult),
	everywhere(mixedCallsShareACommit),
	everywhere(batchedLocksHaveOneWinnerEach),
	everywhere(oneBadCountFailsAlone),
	perEngine(batchedWritesReturnAfterTheCommit),
	perEngine(readsNeverShareAnEarlierQuery),
	perEngine(oneRefusedValueFailsAlone, aServer),
	perEngine(oneCancellationFailsAlone),
	perEngine(cancelledWhileQueuedIsNeverSent),
	perEngine(heldKeyHoldsUpNoOther, rowLocks),
	perEngine(deleteInATinyTableWaitsForNoOtherKey, aServer),
	perEngine(largeValueHoldsUpNoOther, rowLocks),
	perEngine(largeValueLeavesABatchOfReads),
	perEngine(stalledBatchHoldsUpNoLaterCall, rowLocks),
	perEngine(loneCallsAreOneStatement),
	perEngine(othersDeadlinesFailNoCallerWithoutOne, aServer),
}

// crowd is enough callers at once for batches to form.
const crowd = 24

// each makes a call for each key, all at once.
func each(keys []string, call func(i int, key string) error) error {
	return together(len(keys), func(i int) error { return call(i, keys[i]) })
}

// preset gives the first third of the keys a live 7, and the next an expired row.
func (f *fixture) preset(keys []string) (live func(i int) bool) {
	values := map[string]any{}
	for _, key := range keys[:crowd/3] {
		values[key] = 7
	}
	f.NoError(f.peer.SetMany(f.ctx, values, 2*long))
	f.setExpired(keys[crowd/3 : 2*crowd/3]...)
	f.tap.reset()
	return func(i int) bool { return i < crowd/3 }
}

// allHold checks each key's value, where nil is a miss.
func (f *fixture) allHold(keys []string, want func(i int) any) {
	f.t.Helper()
	var got map[string]any
	f.NoError(f.peer.GetMany(f.ctx, keys, &got))
	for i, key := range keys {
		f.EqualValues(want(i), got[key], "key %d", i)
	}
}

func batchesGiveEachCallerItsOwnResult(f *fixture) {
	f.untilBatched(manyWrites, func(keys []string) {
		f.NoError(each(keys, func(i int, key string) error { return f.store.Set(f.ctx, key, key, time.Duration(i)*long) }))
		f.allHold(keys, func(i int) any { return keys[i] })
		f.expiresIn(keys[0], 0)
		f.expiresIn(keys[crowd/2], crowd/2*long)
	})
	f.untilBatched(manyKeys, func(keys []string) {
		live := f.preset(keys)
		f.NoError(each(keys, func(i int, key string) error { return expect(live(i))(f.store.Get(f.ctx, key, new(int))) }))
	})
	f.untilBatched(manyWrites, func(keys []string) {
		live := f.preset(keys)
		f.NoError(each(keys, func(i int, key string) error { return expect(!live(i))(f.store.Add(f.ctx, key, key, long)) }))
		f.allHold(keys, func(i int) any { return pick[any](live(i), 7, keys[i]) })
	})
	f.untilBatched(manyWrites, func(keys []string) {
		live := f.preset(keys)
		f.NoError(each(keys, func(i int, key string) error {
			return expect(int64(pick(live(i), 7, 0) - i))(f.store.Increment(f.ctx, key, int64(-i), long))
		}))
		f.expiresIn(keys[1], 2*long)
		f.expiresIn(keys[crowd/2], long)
	})
	f.untilBatched(manyWrites, func(keys []string) {
		live := f.preset(keys)
		f.NoError(each(keys, func(i int, key string) error { return expect(live(i))(f.store.Replace(f.ctx, key, key, long)) }))
		f.allHold(keys, func(i int) any { return pick[any](live(i), keys[i], nil) })
		f.expiresIn(keys[1], long)
	})
	f.untilBatched(manyWrites, func(keys []string) {
		f.NoError(each(keys, func(_ int, key string) error { return f.peer.Set(f.ctx, key, key, 0) }))
		f.NoError(each(keys, func(_ int, key string) error {
			var got string
			return errors.Join(expect(true)(f.store.Take(f.ctx, key, &got)), expect(key)(got, nil))
		}))
		f.allHold(keys, func(int) any { return nil })
	})
	f.untilBatched(manyWrites, func(keys []string) {
		live := f.preset(keys)
		f.NoError(each(keys[1:], func(_ int, key string) error { return f.store.Delete(f.ctx, key) }))
		f.allHold(keys, func(i int) any { return pick[any](live(i) && i == 0, 7, nil) })
	})
	f.untilBatched(manyWrites, func(keys []string) {
		channel := mark.ReplaceAllString(keys[0], "")
		sub := f.subscribe(f.peer, channel)
		f.NoError(each(keys, func(_ int, key string) error { return f.store.Publish(f.ctx, channel, key) }))
		got := make([]string, len(keys))
		for i := range got {
			got[i] = f.next(sub)
		}
		f.ElementsMatch(keys, got)
	})
}

func mixedCallsShareACommit(f *fixture) {
	const kinds = 6
	var mixed atomic.Bool
	hook(&f.tap.after, func(st statement) {
		seen := map[int]bool{}
		for _, i := range st.keys {
			seen[i%kinds] = true
		}
		if (st.SQL == "COMMIT" || strings.HasPrefix(st.SQL, "WITH")) && len(seen) > kinds/2 {
			mixed.Store(true)
		}
	})
	f.until("a commit has most kinds of call", func() bool {
		keys := marked(crowd)
		live := f.preset(keys)
		mixed.Store(false)
		f.batched(manyWrites, func() {
			f.NoError(each(keys, func(i int, key string) error {
				return [kinds]func() error{
					func() error { return f.store.Set(f.ctx, key, 1, 0) },
					func() error { return expect(!live(i))(f.store.Add(f.ctx, key, 2, long)) },
					func() error { return expect(live(i))(f.store.Replace(f.ctx, key, 3, long)) },
					func() error { return expect(live(i))(f.store.Expire(f.ctx, key, long)) },
					func() error { return expect(pick[int64](live(i), 12, 5))(f.store.Increment(f.ctx, key, 5, long)) },
					func() error { return f.store.Delete(f.ctx, key) },
				}[i%kinds]()
			}))
		})
		f.allHold(keys, func(i int) any {
			return pick(live(i), []any{1, 7, 3, 7, 12, nil}, []any{1, 2, nil, nil, 5, nil})[i%kinds]
		})
		for i, ttl := range []time.Duration{0, 2 * long, long, long, 2 * long} {
			f.expiresIn(keys[i], ttl)
		}
		return mixed.Load()
	})
}

func batchedLocksHaveOneWinnerEach(f *fixture) {
	f.untilBatched(manyWrites, func(names []string) {
		// The first name is held. The others are new, and then released.
		f.lock(f.peer, names[0])
		tokens := make([]uint64, len(names))
		for range 2 {
			leases := make([]*inkanstore.Lease, len(names))
			f.NoError(each(names, func(i int, name string) (err error) {
				leases[i], err = f.store.Lock(f.ctx, name, inkanstore.LockDescription(name))
				return expect(i > 0)(leases[i] != nil, unless(inkanstore.ErrLockTaken, err))
			}))
			held, err := f.peer.ListLocks(f.ctx)
			f.NoError(err)
			for i, lease := range leases[1:] {
				f.Greater(lease.Token(), tokens[i])
				tokens[i] = lease.Token()
				f.True(slices.ContainsFunc(held, func(l inkanstore.LockInfo) bool {
					return l.Name == names[i+1] && l.Description == l.Name && l.Token == lease.Token()
				}))
			}
			f.yes(f.peer.ForceUnlock(f.ctx, names[crowd/2]))
			f.NoError(each(names[1:], func(i int, name string) error {
				err := leases[i+1].Unlock(f.ctx)
				return expect(name == names[crowd/2])(err != nil, unless(inkanstore.ErrLockLost, err))
			}))
		}
	})
}

func oneBadCountFailsAlone(f *fixture) {
	f.untilBatched(manyWrites, func(keys []string) {
		refusals := map[int]error{5: inkanstore.ErrNotInteger, 11: inkanstore.ErrOverflow, 17: inkanstore.ErrNotInteger}
		f.NoError(f.peer.SetMany(f.ctx, map[string]any{keys[5]: "12", keys[11]: int64(math.MaxInt64), keys[17]: 1.5}, 0))
		f.NoError(each(keys, func(i int, key string) error {
			count, err := f.store.Increment(f.ctx, key, 1, 0)
			if refusal := refusals[i]; refusal != nil {
				return expect(true)(errors.Is(err, refusal), nil)
			}
			return expect[int64](1)(count, err)
		}))
		f.holds(keys[5], "12")
	})

	f.untilBatched(manyWrites, func(keys []string) {
		f.NoError(f.peer.Set(f.ctx, keys[crowd-1], uint64(math.MaxInt64+1), 0)) // only the sum fits
		f.NoError(each(keys, func(i int, key string) error {
			return expect(pick[int64](i == crowd-1, math.MaxInt64, -1))(f.store.Increment(f.ctx, key, -1, 0))
		}))
	})

	// On one key, as many succeed as there is room for.
	const room = 10
	f.set("nearly full", int64(math.MaxInt64-room), 0)
	var counted atomic.Int32
	f.NoError(together(crowd, func(int) error {
		_, err := f.store.Increment(f.ctx, "nearly full", 1, 0)
		if err == nil {
			counted.Add(1)
		}
		return unless(inkanstore.ErrOverflow, err)
	}))
	f.EqualValues(room, counted.Load())
}

func batchedWritesReturnAfterTheCommit(f *fixture) {
	for _, write := range []func(key string) error{
		func(key string) error { return f.store.Set(f.ctx, key, 1, 0) },
		func(key string) error { return errOf(f.store.Add(f.ctx, key, 1, 0)) },
		func(key string) error { return errOf(f.store.Increment(f.ctx, key, 1, 0)) },
	} {
		// A batch that answered before its COMMIT would have time to be caught.
		hook(&f.tap.after, lag)
		f.untilBatched(manyWrites, func(keys []string) {
			f.NoError(each(keys, func(_ int, key string) error {
				return errors.Join(write(key), expect(true)(f.peer.Get(f.ctx, key, nil)))
			}))
		})
	}
}

func readsNeverShareAnEarlierQuery(f *fixture) {
	key, g := marked(1)[0], f.gate()
	f.set(key, "old", 0)
	hook(&f.tap.after, g.holdMarked)
	earlier := inBackground(func() error { return errOf(f.store.Get(f.ctx, key, nil)) })
	await(f, g.reached)
	f.NoError(f.peer.Set(f.ctx, key, "new", 0))
	f.holdsIn(f.store, key, "new")
	g.open()
	f.NoError(await(f, earlier))

	hook(&f.tap.after, lag)
	f.untilBatched(manyKeys, func(keys []string) {
		f.NoError(together(4*crowd, func(i int) error {
			key, read := keys[i%4], int64(0)
			written, err := f.peer.Increment(f.ctx, key, 1, 0)
			err = errors.Join(err, errOf(f.store.Get(f.ctx, key, &read)))
			return expect(true)(read >= written, err)
		}))
	})
}

func oneRefusedValueFailsAlone(f *fixture) {
	f.exec("ALTER TABLE inkan_store ADD CHECK (v <> '13')")
	f.exec("ALTER TABLE inkan_events ADD CHECK (m <> '13')")
	for _, write := range []func(i int, key string) error{
		func(i int, key string) error { return f.store.Set(f.ctx, key, i, 0) },
		func(i int, key string) error { return errOf(f.store.Add(f.ctx, key, i, 0)) },
		func(i int, key string) error { return errOf(f.store.Increment(f.ctx, key, int64(i), 0)) },
		func(i int, key string) error { return f.store.Publish(f.ctx, key, i) },
	} {
		f.untilBatched(manyKeys+`: Error \d+`, func(keys []string) {
			before := f.rows("inkan_store") + f.rows("inkan_events")
			f.NoError(each(keys, func(i int, key string) error { return expect(i == 13)(write(i, key) != nil, nil) }))
			f.Equal(before+crowd-1, f.rows("inkan_store")+f.rows("inkan_events"))
		})
	}
}

// duringABatch starts a Set for each key, and calls meanwhile when a statement
// for several of them is held up. It returns each call's result.
func (f *fixture) duringABatch(ctxOf func(i int) context.Context, meanwhile func(keys []string)) (keys []string, results []error) {
	g := f.gate()
	hook(&f.tap.before, func(st statement) {
		if lag(st); len(st.keys) > 1 {
			g.hold()
		}
	})
	f.until("a batch forms", func() bool {
		keys, results = marked(crowd), make([]error, crowd)
		done := inBackground(func() error {
			return each(keys, func(i int, key string) error { results[i] = f.store.Set(ctxOf(i), key, "first", 0); return nil })
		})
		select {
		case err := <-done:
			f.NoError(err)
			return false
		case <-g.reached:
		}
		meanwhile(keys)
		g.open()
		return await(f, done) == nil
	})
	return keys, results
}

func oneCancellationFailsAlone(f *fixture) {
	// Two in three, so that a batch's first caller is mostly among them.
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	keys, results := f.duringABatch(func(i int) context.Context { return pick(i%3 == 0, f.ctx, ctx) }, func([]string) { cancel() })
	for i, err := range results {
		switch {
		case i%3 == 0 || err == nil:
			f.NoError(err)
			f.holds(keys[i], "first")
		case errors.Is(err, inkanstore.ErrOutcomeUnknown):
			f.ErrorIs(err, context.Canceled)
		default:
			f.ErrorIs(err, context.Canceled)
			f.misses(keys[i])
		}
	}
}

func stalledBatchHoldsUpNoLaterCall(f *fixture) {
	_, results := f.duringABatch(func(int) context.Context { return f.ctx }, func(keys []string) {
		later := append(numbered("other", crowd), keys...)
		f.NoError(each(later, func(_ int, key string) error { return f.store.Set(f.ctx, key, "later", 0) }))
	})
	f.NoError(errors.Join(results...))
}

// A write waits behind another for its key, but only for a while, so on a slow
// machine this may take more than one round.
func cancelledWhileQueuedIsNeverSent(f *fixture) {
	f.until("a call is cancelled in the queue", func() bool {
		key, g := marked(1)[0], f.gate()
		hook(&f.tap.before, g.holdMarked)
		first := inBackground(func() error { return errOf(f.store.Increment(f.ctx, key, 1, 0)) })
		await(f, g.reached)
		ctx, cancel := context.WithCancel(f.ctx)
		queued := f.queueUp(func() error { return errOf(f.store.Increment(ctx, key, 100, 0)) })
		cancel()
		err := await(f, queued)
		g.open()
		f.NoError(await(f, first))
		if err == nil || errors.Is(err, inkanstore.ErrOutcomeUnknown) {
			return false
		}
		f.ErrorIs(err, context.Canceled)
		f.Equal(2, f.number(f.store.Increment(f.ctx, key, 1, 0)))
		return true
	})
}

// keyCalls returns each call that is batched by key.
func (f *fixture) keyCalls() map[string]func(key string) error {
	return map[string]func(string) error{
		"set":    func(key string) error { return f.store.Set(f.ctx, key, 1, 0) },
		"add":    func(key string) error { return errOf(f.store.Add(f.ctx, key, 1, 0)) },
		"take":   func(key string) error { return errOf(f.store.Take(f.ctx, key, nil)) },
		"delete": func(key string) error { return f.store.Delete(f.ctx, key) },
		"increment": func(key string) error {
			return unless(inkanstore.ErrNotInteger, errOf(f.store.Increment(f.ctx, key, 1, 0)))
		},
		"get": func(key string) error { return errOf(f.store.Get(f.ctx, key, nil)) },
	}
}

// besideSlowKeys makes a call for every key at once. All but the slow ones must
// return before release is called.
func (f *fixture) besideSlowKeys(keys, slow []string, call func(string) error, release func()) {
	f.t.Helper()
	returned := make(chan struct{}, len(keys))
	all := inBackground(func() error {
		return each(keys, func(_ int, key string) error {
			err := call(key)
			if !slices.Contains(slow, key) {
				returned <- struct{}{}
			}
			return err
		})
	})
	for range len(keys) - len(slow) {
		await(f, returned)
	}
	release()
	f.NoError(await(f, all))
}

func heldKeyHoldsUpNoOther(f *fixture) {
	for name, call := range f.keyCalls() {
		for range 3 {
			f.untilBatched(manyKeys, func(keys []string) {
				// One held row is old, and one is new. Each has an idle row just before
				// it, because a page that splits there has InnoDB lock the gap.
				idle := map[string]any{keys[3] + "a": 0, keys[crowd-3] + "a": 0}
				keys[3], keys[crowd-3] = keys[3]+"b", keys[crowd-3]+"b"
				f.NoError(f.peer.SetMany(f.ctx, idle, 0))
				f.preset(keys)
				held, tx := []string{keys[3], keys[crowd-3]}, f.begin()
				f.NoError(f.peer.WithTx(tx).SetMany(f.ctx, map[string]any{held[0]: 1, held[1]: 1}, 0), name)
				f.besideSlowKeys(keys, held, call, func() { f.NoError(tx.Commit().Error) })
			})
		}
	}
}

// With more keys than rows, the optimizer would rather scan the table.
func deleteInATinyTableWaitsForNoOtherKey(f *fixture) {
	f.set("held", 1, 0)
	f.NoError(f.peer.WithTx(f.begin()).Set(f.ctx, "held", 2, 0))
	f.NoError(f.store.Delete(f.ctx, numbered("other", crowd)...))
}

// large is a value that is too large to share a batch.
var large = strings.Repeat("x", 40<<10)

func largeValueHoldsUpNoOther(f *fixture) {
	g := f.gate()
	hook(&f.tap.before, g.holdMarked)
	slow := inBackground(func() error { return f.store.Set(f.ctx, marked(1)[0], large, 0) })
	await(f, g.reached)
	for _, call := range f.keyCalls() {
		f.NoError(each(numbered("key", crowd), func(_ int, key string) error { return call(key) }))
	}
	g.open()
	f.NoError(await(f, slow))
}

func largeValueLeavesABatchOfReads(f *fixture) {
	const at = crowd / 2
	large := strings.Repeat("x", 1<<20) // too large even for a batch of two
	var shared, alone atomic.Bool
	hook(&f.tap.after, func(st statement) {
		if slices.Contains(st.keys, at) {
			pick(len(st.keys) > 1, &shared, &alone).Store(true)
		}
	})
	f.until("a batch asks for the large value", func() bool {
		keys := marked(crowd)
		f.NoError(f.peer.Set(f.ctx, keys[at], large, 0))
		alone.Store(false)
		return f.batched(manyKeys, func() {
			f.NoError(each(keys, func(i int, key string) error {
				var got string
				_, err := f.store.Get(f.ctx, key, &got)
				return expect(true)(got == pick(i == at, large, ""), err)
			}))
		}) && shared.Load()
	})
	f.True(alone.Load(), "a statement of its own fetches it")
}

func loneCallsAreOneStatement(f *fixture) {
	f.unswept()
	for name, call := range f.keyCalls() {
		f.spy.reset()
		f.tap.reset()
		f.NoError(call(name))
		f.Len(f.spy.all(), 1, name)
		if f.onServer() { // on SQLite, a statement is no round trip
			f.Len(f.tap.all(), 1, name)
		}
	}
}

// A deadline that ends just as a commit returns leaves a closed connection behind.
func othersDeadlinesFailNoCallerWithoutOne(f *fixture) {
	store := f.store
	var hurried atomic.Int64
	f.NoError(together(32, func(i int) (err error) {
		for hurried.Load() < 1500 && err == nil {
			ctx, cancel := context.WithCancel(f.ctx)
			if i%2 == 0 {
				time.AfterFunc(time.Duration(hurried.Add(1)%40)*100*time.Microsecond, cancel)
			}
			if i%4 < 2 {
				_, err = store.Increment(ctx, "count", 1, 0)
			} else {
				err = store.Update(ctx, "count", new(int), 0, func(bool) error { return nil })
			}
			if ctx.Err() != nil {
				err = nil
			}
			cancel()
		}
		return err
	}))
}
