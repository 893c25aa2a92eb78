package inkanstore_test

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/inkanstore/inkanstore"
)

var lockBehaviours = []behaviour{
	everywhere(lockExcludesUntilUnlock),
	everywhere(oneOfFiftyLocksWins),
	everywhere(lockNamesCompareByteForByte),
	everywhere(unlockWorksWithAnEndedContext),
	everywhere(reportedLateUnlockSparesTheNextHolder),
	everywhere(reportedExpiredLockIsNotLocked),
	everywhere(extendLengthensALease),
	everywhere(locksCanBeInspected),
	everywhere(forceUnlockEndsALease),
	everywhere(withLockUnlocksHoweverItEnds),
	everywhere(withLockReportsALostLease),
	everywhere(tokensRiseAcrossUnlocksAndSweeps),
	perEngine(badLockOptionsAreRefused),
	perEngine(renewalOutlastsTheTTL),
	perEngine(renewalNoticesAForcedUnlock),
	perEngine(maxHoldEndsAHungHolder),
	perEngine(holderKnowsFirst),
	perEngine(starvedHolderKnowsFirst),
	perEngine(backgroundPoolKeepsALeaseAlive),
	perEngine(databaseErrorsAreNeverTaken),
	perEngine(tokensRiseWithTheClockBehind),
	perEngine(tokensRiseWhileSweepsRace),
	perEngine(cancelledLockLeavesNothingHeld, aServer),
}

// renewable is the shortest TTL that a slow machine can be trusted to renew.
const renewable = 3 * time.Second

func (f *fixture) lock(store *inkanstore.Store, name string, opts ...inkanstore.LockOption) *inkanstore.Lease {
	f.t.Helper()
	lease, err := store.Lock(f.ctx, name, opts...)
	f.NoError(err)
	return lease
}

func (f *fixture) waitLock(store *inkanstore.Store, name string, opts ...inkanstore.LockOption) *inkanstore.Lease {
	f.t.Helper()
	lease, err := store.WaitLock(f.ctx, name, opts...)
	f.NoError(err)
	return lease
}

func (f *fixture) taken(name string) {
	f.t.Helper()
	f.ErrorIs(errOf(f.peer.Lock(f.ctx, name)), inkanstore.ErrLockTaken)
}

func (f *fixture) inspect(name string) inkanstore.LockInfo {
	f.t.Helper()
	info, held, err := f.peer.InspectLock(f.ctx, name)
	f.yes(held, err)
	return info
}

func (f *fixture) untilUnlocked(name string) {
	f.t.Helper()
	f.until("the lock is free", func() bool {
		held, err := f.peer.IsLocked(f.ctx, name)
		f.NoError(err)
		return !held
	})
}

// endsWith waits for a context to end, and checks why.
func (f *fixture) endsWith(ctx context.Context, cause error) {
	f.t.Helper()
	await(f, ctx.Done())
	f.ErrorIs(context.Cause(ctx), cause)
}

func lockExcludesUntilUnlock(f *fixture) {
	f.no(f.peer.IsLocked(f.ctx, "name"))
	lease := f.lock(f.store, "name")
	f.taken("name")
	f.ErrorIs(errOf(f.store.Lock(f.ctx, "name")), inkanstore.ErrLockTaken, "locks are not re-entrant")
	f.ErrorIs(f.peer.WithLock(f.ctx, "name", nil), inkanstore.ErrLockTaken)
	f.nearly(time.Minute, f.inspect("name").TTL)
	f.NoError(lease.Context().Err())

	f.NoError(lease.Unlock(f.ctx))
	f.endsWith(lease.Context(), context.Canceled)
	f.no(f.peer.IsLocked(f.ctx, "name"))
	f.lock(f.peer, "name")
	f.NoError(lease.Unlock(f.ctx))
	f.yes(f.peer.IsLocked(f.ctx, "name"))
}

func oneOfFiftyLocksWins(f *fixture) {
	for _, row := range []string{"missing", "released"} {
		winners := make(chan *inkanstore.Lease, 50)
		f.NoError(together(50, func(i int) error {
			lease, err := f.either(i).Lock(f.ctx, "name")
			if err == nil {
				winners <- lease
			}
			return unless(inkanstore.ErrLockTaken, err)
		}))
		f.Len(winners, 1, row)
		f.NoError((<-winners).Unlock(f.ctx))
	}
}

func lockNamesCompareByteForByte(f *fixture) {
	longName := strings.Repeat("n", 300)
	for _, name := range []string{"a", "A", "a ", "ä", awkward, longName, longName + "2"} {
		f.lock(f.store, name)
	}
	f.taken(awkward)
	f.taken(longName)
}

func unlockWorksWithAnEndedContext(f *fixture) {
	ctx, cancel := context.WithCancel(f.ctx)
	lease, err := f.store.Lock(ctx, "name", inkanstore.LockTTL(long))
	cancel()
	f.NoError(err)
	f.NoError(lease.Context().Err(), "the acquiring context has no say")
	// It gets a second, after which the plugin finishes in the background.
	f.NoError(unless(context.DeadlineExceeded, lease.Unlock(ctx)))
	f.untilUnlocked("name")
}

func reportedLateUnlockSparesTheNextHolder(f *fixture) {
	late := f.lock(f.store, "name", inkanstore.LockTTL(brief))
	next := f.waitLock(f.peer, "name")
	f.ErrorIs(context.Cause(late.Context()), inkanstore.ErrLockLost)
	f.ErrorIs(late.Extend(f.ctx, long), inkanstore.ErrLockLost)
	f.ErrorIs(late.Unlock(f.ctx), inkanstore.ErrLockLost)
	f.ErrorIs(late.Unlock(f.ctx), inkanstore.ErrLockLost)
	f.Equal(next.Token(), f.inspect("name").Token)
	f.Greater(next.Token(), late.Token())
	f.NoError(next.Unlock(f.ctx))
}

func reportedExpiredLockIsNotLocked(f *fixture) {
	f.lock(f.store, "name", inkanstore.LockTTL(brief))
	f.untilUnlocked("name")
	f.Equal(1, f.rows("inkan_locks"), "no sweep has run")
	f.lock(f.peer, "name")
}

func extendLengthensALease(f *fixture) {
	lease := f.lock(f.store, "name")
	f.NoError(lease.Extend(f.ctx, long))
	f.NoError(lease.Extend(f.ctx, time.Second)) // changes no byte of the row
	f.nearly(long, f.inspect("name").TTL)
	f.ErrorIs(lease.Extend(f.ctx, 0), inkanstore.ErrInvalidTTL)
	f.NoError(lease.Unlock(f.ctx))
	f.ErrorIs(lease.Extend(f.ctx, long), inkanstore.ErrLockLost)
}

func locksCanBeInspected(f *fixture) {
	notes := []inkanstore.LockOption{inkanstore.LockDescription(awkward), inkanstore.LockMetadata([]string{"😀"}), inkanstore.LockTTL(long)}
	f.NoError(f.lock(f.store, "reused").Unlock(f.ctx))
	for _, name := range []string{"new", "reused"} {
		lease := f.lock(f.store, name, notes...)
		got := f.inspect(name)
		f.nearly(long, got.TTL)
		f.True(strings.HasSuffix(got.Holder, fmt.Sprint(":", os.Getpid())), got.Holder)
		f.JSONEq(`["😀"]`, string(got.Metadata))
		f.Equal(inkanstore.LockInfo{
			Name: name, Holder: got.Holder, Description: awkward, Metadata: got.Metadata, Token: lease.Token(), TTL: got.TTL,
		}, got)
	}
	f.NoError(f.lock(f.store, "released").Unlock(f.ctx))
	f.lock(f.store.Namespace("space"), "elsewhere")
	list, err := f.peer.ListLocks(f.ctx)
	f.NoError(err)
	f.Len(list, 2)
	f.Equal([]string{"new", "reused"}, []string{list[0].Name, list[1].Name})
}

func forceUnlockEndsALease(f *fixture) {
	f.no(f.peer.ForceUnlock(f.ctx, "name"))
	lease := f.lock(f.store, "name")
	f.yes(f.peer.ForceUnlock(f.ctx, "name"))
	f.no(f.peer.ForceUnlock(f.ctx, "name"))
	next := f.lock(f.peer, "name")
	f.Greater(next.Token(), lease.Token())
	f.ErrorIs(lease.Unlock(f.ctx), inkanstore.ErrLockLost)
	f.yes(f.peer.ForceUnlock(f.ctx, "name"))
	f.ErrorIs(context.Cause(next.Context()), inkanstore.ErrLockLost, "a holder in the same process learns at once")
}

func withLockUnlocksHoweverItEnds(f *fixture) {
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	with := func(end func(context.Context) error) error {
		return f.store.WithLock(ctx, "name", func(ctx context.Context, _ *inkanstore.Lease) error { return end(ctx) }, inkanstore.LockTTL(long))
	}
	f.NoError(with(func(context.Context) error { return expect(true)(f.peer.IsLocked(f.ctx, "name")) }))
	f.Equal(errApp, with(func(context.Context) error { return errApp }))
	f.PanicsWithValue("in fn", func() { _ = with(func(context.Context) error { panic("in fn") }) })

	exited := make(chan error, 1)
	go func() {
		defer close(exited)
		exited <- with(func(context.Context) error { runtime.Goexit(); return errApp })
	}()
	f.NoError(await(f, exited))

	f.ErrorIs(with(func(ctx context.Context) error { cancel(); return ctx.Err() }), context.Canceled)
	f.untilUnlocked("name")
}

func withLockReportsALostLease(f *fixture) {
	err := f.store.WithWaitLock(f.ctx, "name", func(context.Context, *inkanstore.Lease) error {
		f.yes(f.peer.ForceUnlock(f.ctx, "name"))
		return errApp
	})
	f.ErrorIs(err, inkanstore.ErrLockLost)
	f.ErrorIs(err, errApp)
}

// lockAbove locks and unlocks. It fails unless the token is above the last.
func (f *fixture) lockAbove(store *inkanstore.Store, name string, last *uint64) error {
	lease, err := store.Lock(f.ctx, name)
	if err != nil {
		return err
	}
	if lease.Token() <= *last {
		return fmt.Errorf("token %d came after %d", lease.Token(), *last)
	}
	*last = lease.Token()
	return lease.Unlock(f.ctx)
}

func tokensRiseAcrossUnlocksAndSweeps(f *fixture) {
	var last uint64
	f.NoError(f.lockAbove(f.store, "name", &last))
	f.NoError(f.lockAbove(f.peer, "name", &last))
	f.NoError(errOf(f.store.Sweep(f.ctx)))
	f.Zero(f.rows("inkan_locks"))
	f.NoError(f.lockAbove(f.peer, "name", &last))
}

// putTokenAheadOfTheClock is as if the server's clock had been set back by
// decades, so that only the floor can keep a swept name's tokens rising.
func (f *fixture) putTokenAheadOfTheClock(name string) uint64 {
	stored := pick[any](f.onPostgres(), []byte(f.prefix+name), f.prefix+name)
	f.exec("UPDATE inkan_locks SET token = token + 1000000000000000 WHERE lock_name = ?", stored)
	return column[uint64](f.t, f.tables, "SELECT token FROM inkan_locks WHERE lock_name = ?", stored)[0]
}

func tokensRiseWithTheClockBehind(f *fixture) {
	f.unswept()
	names := marked(crowd)
	last := make([]uint64, crowd)
	cycle := func() error {
		return each(names, func(i int, name string) error { return f.lockAbove(f.store, name, &last[i]) })
	}
	f.NoError(cycle())
	for i, name := range names {
		last[i] = f.putTokenAheadOfTheClock(name)
	}
	f.untilBatched(manyWrites, func([]string) {
		f.NoError(cycle())
		f.Equal(crowd, f.number(f.peer.Sweep(f.ctx)))
		f.NoError(cycle())
	})
	f.NoError(errOf(f.peer.Sweep(f.ctx)))
	f.NoError(f.lockAbove(f.open().store, names[0], &last[0]), "after a restart")
}

func tokensRiseWhileSweepsRace(f *fixture) {
	names := numbered("name", 4)
	last := make([]uint64, len(names))
	for i, name := range names {
		f.NoError(f.lock(f.store, name).Unlock(f.ctx))
		last[i] = f.putTokenAheadOfTheClock(name)
	}
	f.whileSweeping(func() error {
		return each(names, func(i int, name string) (err error) {
			for round := 0; round < 40 && err == nil; round++ {
				err = f.lockAbove(f.either(round), name, &last[i])
				time.Sleep(time.Duration(round%4) * time.Millisecond) // room for a sweep
			}
			return err
		})
	})
}

func badLockOptionsAreRefused(f *fixture) {
	huge := strings.Repeat("x", 64<<10+1)
	for want, option := range map[string]inkanstore.LockOption{
		"must expire":   inkanstore.LockTTL(0),
		"LockTimeout":   inkanstore.LockTimeout(-1),
		"5*time.Second": inkanstore.LockTimeout(5),
		"invalid TTL":   inkanstore.LockMaxHold(-1),
		"description":   inkanstore.LockDescription(huge),
		"UTF-8":         inkanstore.LockDescription("\xff"),
		"too large":     inkanstore.LockMetadata(huge),
		"cannot encode": inkanstore.LockMetadata(func() {}),
	} {
		f.ErrorContains(errOf(f.store.WaitLock(f.ctx, "name", option)), want)
	}
	f.ErrorContains(errOf(f.store.Lock(f.ctx, "name", inkanstore.LockTimeout(time.Second))), "use WaitLock")
	f.ErrorContains(f.store.WithLock(f.ctx, "name", doNothing, inkanstore.LockTimeout(time.Second)), "WithWaitLock")
	f.Zero(f.rows("inkan_locks"))
}

// outlastsItsTTL checks that nobody acquires a renewable lease's lock, also
// after its first TTL has passed.
func (f *fixture) outlastsItsTTL(lease *inkanstore.Lease, name string) {
	f.t.Helper()
	f.ErrorIs(errOf(f.peer.WaitLock(f.ctx, name, inkanstore.LockTimeout(renewable+time.Second))), inkanstore.ErrTimeout)
	f.NoError(context.Cause(lease.Context()))
}

func renewalOutlastsTheTTL(f *fixture) {
	ctx, cancel := context.WithCancel(f.ctx)
	byOption, err := f.store.Lock(ctx, "by option", inkanstore.LockTTL(renewable), inkanstore.LockRenew())
	cancel()
	f.NoError(err)
	forgotten := f.lock(f.store, "forgotten", inkanstore.LockTTL(renewable))
	f.NoError(f.store.WithLock(f.ctx, "with fn", func(_ context.Context, lease *inkanstore.Lease) error {
		f.spy.reset()
		f.outlastsItsTTL(lease, "with fn")
		f.Empty(f.spy.all(), "renewals stay out of the app's traces")
		return nil
	}, inkanstore.LockTTL(renewable)))
	f.NoError(byOption.Unlock(f.ctx))
	f.ErrorIs(forgotten.Unlock(f.ctx), inkanstore.ErrLockLost)
}

func renewalNoticesAForcedUnlock(f *fixture) {
	f.ErrorIs(f.store.WithLock(f.ctx, "name", func(ctx context.Context, _ *inkanstore.Lease) error {
		f.yes(f.peer.ForceUnlock(f.ctx, "name"))
		f.endsWith(ctx, inkanstore.ErrLockLost)
		return nil
	}, inkanstore.LockTTL(renewable)), inkanstore.ErrLockLost)
}

func maxHoldEndsAHungHolder(f *fixture) {
	lease := f.lock(f.store, "name", inkanstore.LockRenew(), inkanstore.LockMaxHold(time.Second))
	f.NoError(unless(inkanstore.ErrLockLost, lease.Extend(f.ctx, long)))
	f.waitLock(f.peer, "name", inkanstore.LockTimeout(patience/2))
	f.ErrorIs(context.Cause(lease.Context()), inkanstore.ErrLockLost)
}

func holderKnowsFirst(f *fixture) {
	holder := f.lock(f.store, "name", inkanstore.LockTTL(brief))
	for i := range 30 {
		var next *inkanstore.Lease
		for next == nil {
			var err error
			next, err = f.either(i).Lock(f.ctx, "name", inkanstore.LockTTL(time.Duration(i+1)*time.Millisecond))
			f.NoError(unless(inkanstore.ErrLockTaken, err))
		}
		f.ErrorIs(context.Cause(holder.Context()), inkanstore.ErrLockLost)
		holder = next
	}
}

// starve takes all connections of a pool until the returned function is called.
func (f *fixture) starve(n *node) (feed func()) {
	n.pool.SetMaxOpenConns(1)
	f.until("one connection is left", func() bool { return n.pool.Stats().OpenConnections <= 1 })
	conn, err := n.pool.Conn(f.ctx)
	f.NoError(err)
	feed = func() { _ = conn.Close() }
	f.t.Cleanup(feed)
	return feed
}

func starvedHolderKnowsFirst(f *fixture) {
	lease := f.lock(f.store, "name", inkanstore.LockTTL(renewable), inkanstore.LockRenew())
	f.starve(f.node)
	f.waitLock(f.peer, "name")
	f.ErrorIs(context.Cause(lease.Context()), inkanstore.ErrLockLost)
	f.until("the failure is logged", func() bool { return strings.Contains(f.log.String(), "background renew failed") })
}

func backgroundPoolKeepsALeaseAlive(f *fixture) {
	n := f.open(inkanstore.WithBackgroundPool(f.site.connect(f.t).pool))
	lease := f.lock(n.store, "name", inkanstore.LockTTL(renewable), inkanstore.LockRenew())
	sub := f.subscribe(n.store, "channel")
	f.starve(n)
	f.outlastsItsTTL(lease, "name")
	f.quiet(sub, "channel")
}

func databaseErrorsAreNeverTaken(f *fixture) {
	f.lock(f.peer, "name")
	waiting := inBackground(func() error { return errOf(f.store.WaitLock(f.ctx, "name")) })
	f.untilClaimed("name")
	f.exec("DROP TABLE inkan_locks")
	for _, err := range []error{await(f, waiting), errOf(f.store.Lock(f.ctx, "name")), errOf(f.store.IsLocked(f.ctx, "name"))} {
		f.Error(err)
		f.Regexp("doesn't exist|does not exist|no such table", err.Error())
		f.NotErrorIs(err, inkanstore.ErrLockTaken)
		f.NotErrorIs(err, inkanstore.ErrTimeout)
	}
}

// Cancelling only closes the socket, and the server may acquire all the same.
func cancelledLockLeavesNothingHeld(f *fixture) {
	f.NoError(f.lock(f.store, "name").Unlock(f.ctx))
	tx := f.begin()
	f.NoError(tx.Exec("UPDATE inkan_locks SET description = 'held' WHERE lock_name = ?", f.prefix+"name").Error)
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	blocked := inBackground(func() error { return errOf(f.store.Lock(ctx, "name", inkanstore.LockTTL(long))) })
	f.untilBlocked("UPDATE")
	cancel()
	f.ErrorIs(await(f, blocked), context.Canceled)
	f.NoError(tx.Rollback().Error)
	f.waitLock(f.peer, "name", inkanstore.LockTimeout(patience))
}
