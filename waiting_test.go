package inkanstore_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/inkanstore/inkanstore"
)

var waitingBehaviours = []behaviour{
	everywhere(waiterGetsTheLockAtUnlock),
	everywhere(waitsEndInTimeoutOrCancellation),
	everywhere(rememberComputesOnce),
	everywhere(runOnceCountsOnlySuccess),
	perEngine(localWaitersGoInOrder),
	perEngine(noPluginStarvesAnother),
	perEngine(deadWaitersClaimLapses),
	perEngine(reportedPoolOfTwoServesTwoHundredWaiters),
	perEngine(oneQueryCoversAllWaiters, aServer),
	perEngine(nextInLineRunsAfterAFailure),
}

// untilClaimed waits until some plugin has put itself down as next.
func (f *fixture) untilClaimed(name string) {
	f.t.Helper()
	f.until("a waiter is next", func() bool {
		var claimed int64 // through GORM, for the plugin's own routing
		err := f.site.second.db.Unscoped().Model(&inkanstore.Lock{}).Where("lock_name = ? AND next_owner <> 0", f.prefix+name).Count(&claimed).Error
		return err == nil && claimed == 1 // SQLite's shared cache refuses a read during a write
	})
}

func doNothing(context.Context, *inkanstore.Lease) error { return nil }

func waiterGetsTheLockAtUnlock(f *fixture) {
	lease := f.lock(f.store, "name", inkanstore.LockTTL(long))
	waiting := inBackground(func() error { return f.peer.WithWaitLock(f.ctx, "name", doNothing) })
	f.untilClaimed("name")
	f.Empty(waiting)
	f.NoError(lease.Unlock(f.ctx))
	f.NoError(await(f, waiting))
}

func waitsEndInTimeoutOrCancellation(f *fixture) {
	f.lock(f.peer, "name")
	deadline, cancel := context.WithTimeout(f.ctx, brief)
	defer cancel()
	for _, err := range []error{
		errOf(f.store.WaitLock(deadline, "name")),
		errOf(f.store.WaitLock(f.ctx, "name", inkanstore.LockTimeout(brief))),
	} {
		f.ErrorIs(err, inkanstore.ErrTimeout)
		f.ErrorIs(err, context.DeadlineExceeded)
	}
	ctx, cancel := context.WithCancel(f.ctx)
	time.AfterFunc(brief, cancel)
	_, err := f.store.WaitLock(ctx, "name")
	f.ErrorIs(err, context.Canceled)
	f.NotErrorIs(err, inkanstore.ErrTimeout)
}

func localWaitersGoInOrder(f *fixture) {
	lease := f.lock(f.peer, "name")
	served := make(chan int64, 10)
	var waits []<-chan error
	for _, i := range upTo(cap(served)) {
		waits = append(waits, f.queueUp(func() error {
			return f.store.WithWaitLock(f.ctx, "name", func(context.Context, *inkanstore.Lease) error { served <- i; return nil })
		}))
	}
	f.NoError(lease.Unlock(f.ctx))
	for i, wait := range waits {
		f.NoError(await(f, wait))
		f.EqualValues(i+1, await(f, served))
	}
}

// Each plugin has several callers that lock again at once, and that would pass
// the lock among themselves for ever.
func noPluginStarvesAnother(f *fixture) {
	const turns = 10
	stores := []*inkanstore.Store{f.store, f.peer, f.open().store}
	served := make([]atomic.Int32, len(stores))
	hungry := func() bool { return min(served[0].Load(), served[1].Load(), served[2].Load()) < turns }
	var inside atomic.Int32
	f.NoError(together(3*len(stores), func(i int) (err error) {
		for err == nil && hungry() {
			err = stores[i%3].WithWaitLock(f.ctx, "name", func(context.Context, *inkanstore.Lease) error {
				defer inside.Add(-1)
				served[i%3].Add(1)
				holders := inside.Add(1)
				time.Sleep(10 * time.Millisecond)
				return expect[int32](1)(holders, nil)
			})
		}
		return err
	}))
	counts := []int32{served[0].Load(), served[1].Load(), served[2].Load()}
	f.LessOrEqual(slices.Max(counts), int32(10*turns), "turns were %v", counts)
}

func deadWaitersClaimLapses(f *fixture) {
	lease, dying := f.lock(f.store, "name"), f.open(inkanstore.WithPollInterval(time.Second))
	waiting := inBackground(func() error { return errOf(dying.store.WaitLock(f.ctx, "name")) })
	f.untilClaimed("name")
	f.NoError(dying.pool.Close())
	f.Error(await(f, waiting))
	f.NoError(lease.Unlock(f.ctx))
	f.waitLock(f.peer, "name")
}

func reportedPoolOfTwoServesTwoHundredWaiters(f *fixture) {
	f.pool.SetMaxOpenConns(2)
	lease := f.lock(f.store, "name", inkanstore.LockTTL(renewable), inkanstore.LockRenew())
	waiters := inBackground(func() error {
		return together(200, func(int) error { return f.store.WithWaitLock(f.ctx, "name", doNothing) })
	})
	f.outlastsItsTTL(lease, "name")
	f.no(f.store.Get(f.ctx, "key", nil))
	f.NoError(lease.Unlock(f.ctx))
	f.NoError(await(f, waiters))
}

func oneQueryCoversAllWaiters(f *fixture) {
	names := numbered("name", 100)
	f.NoError(together(len(names), func(i int) error { return errOf(f.peer.Lock(f.ctx, names[i], inkanstore.LockTTL(long))) }))
	n, executed := f.openCounting()
	waiters := inBackground(func() error {
		return together(len(names), func(i int) error {
			return unless(inkanstore.ErrClosed, errOf(n.store.WaitLock(f.ctx, names[i])))
		})
	})
	for _, name := range names {
		f.untilClaimed(name)
	}
	// A query a name would make a hundred statements in the time of each poll.
	f.until("the waiters cost under 25 statements a second", func() bool {
		before := executed()
		time.Sleep(time.Second)
		f.Greater(executed(), before)
		return executed()-before < 25
	})
	f.Zero(n.pool.Stats().InUse)
	f.NoError(n.plugin.Close())
	f.NoError(await(f, waiters))
}

func rememberComputesOnce(f *fixture) {
	f.ErrorIs(f.store.Remember(f.ctx, "key", new(string), long, func(context.Context) (any, error) { return nil, errApp }), errApp)
	var computed atomic.Int32
	f.NoError(together(20, func(i int) error {
		var got string
		err := f.either(i).Remember(f.ctx, "key", &got, long, func(context.Context) (any, error) {
			return fmt.Sprint(awkward, computed.Add(1)), nil
		})
		return expect(awkward+"1")(got, err)
	}))
	f.EqualValues(1, computed.Load())
	f.expiresIn("key", long)
}

func runOnceCountsOnlySuccess(f *fixture) {
	ran, err := f.store.RunOnce(f.ctx, "job", long, func(context.Context) error { return errApp })
	f.True(ran)
	f.ErrorIs(err, errApp)
	f.yes(f.peer.RunOnce(f.ctx, "job", long, succeed))
	f.no(f.store.RunOnce(f.ctx, "job", long, succeed))
	f.misses("job")

	f.yes(f.store.RunOnce(f.ctx, "periodic", brief, succeed))
	f.until("the period ends", func() bool {
		ran, err := f.peer.RunOnce(f.ctx, "periodic", brief, succeed)
		f.NoError(err)
		return ran
	})
}

func nextInLineRunsAfterAFailure(f *fixture) {
	var runs, learned atomic.Int32
	f.NoError(together(20, func(i int) error {
		ran, err := f.either(i).RunOnce(f.ctx, "job", long, func(context.Context) error {
			if runs.Add(1) <= 2 {
				return errApp
			}
			return nil
		})
		if ran {
			learned.Add(1)
		}
		return unless(errApp, err)
	}))
	f.EqualValues(3, runs.Load())
	f.EqualValues(3, learned.Load())
}
