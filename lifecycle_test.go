package inkanstore_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

var lifecycleBehaviours = []behaviour{
	everywhere(endedContextsSendNothing),
	everywhere(dryRunIsRefused),
	everywhere(closeEndsWaitsAndLeavesLocks),
	perEngine(useNeedsAPool),
	perEngine(aPluginServesOneDatabase),
	perEngine(callsNeedThePlugin),
	perEngine(nilFunctionsNeverPanic),
	perEngine(shutdownLetsHoldersFinish),
	perEngine(shutdownGivesUpWithItsContext),
	perEngine(defaultTimeoutBoundsACall, aServer),
}

// allFailWith checks each method that reaches the database.
func (f *fixture) allFailWith(ctx context.Context, store *inkanstore.Store, want error) {
	f.t.Helper()
	_, _, ttlErr := store.TTL(ctx, "key")
	for i, err := range []error{
		errOf(store.Get(ctx, "key", nil)),
		store.GetMany(ctx, []string{"key"}, new(map[string]any)),
		ttlErr,
		store.Set(ctx, "key", 1, 0),
		store.SetMany(ctx, map[string]any{"key": 1}, 0),
		errOf(store.Add(ctx, "key", 1, 0)),
		errOf(store.AddOrGet(ctx, "key", 1, 0, nil)),
		errOf(store.Replace(ctx, "key", 1, 0)),
		errOf(store.Expire(ctx, "key", 0)),
		errOf(store.Take(ctx, "key", nil)),
		errOf(store.Increment(ctx, "key", 1, 0)),
		store.Update(ctx, "key", new(int), 0, nil),
		store.Delete(ctx, "key"),
		store.Namespace("space").Clear(ctx),
		errOf(store.Sweep(ctx)),
		store.Remember(ctx, "key", nil, 0, nil),
		errOf(store.RunOnce(ctx, "key", 0, nil)),
		store.Publish(ctx, "channel", 1),
		errOf(store.Subscribe(ctx, "channel")),
		store.Listen(ctx, "channel", nil, nil),
		errOf(store.Lock(ctx, "other")),
		errOf(store.WaitLock(ctx, "other")),
		store.WithLock(ctx, "other", nil),
		store.WithWaitLock(ctx, "other", nil),
		store.LockedTransaction(ctx, "other", nil),
		errOf(store.IsLocked(ctx, "name")),
		errOf(store.ListLocks(ctx)),
		errOf(store.ForceUnlock(ctx, "name")),
	} {
		f.ErrorIs(err, want, "call %d", i)
		f.NotErrorIs(err, inkanstore.ErrOutcomeUnknown, "call %d", i)
	}
	f.Zero(f.rows("inkan_store") + f.rows("inkan_events"))
}

func endedContextsSendNothing(f *fixture) { f.allFailWith(cancelled(), f.store, context.Canceled) }

func dryRunIsRefused(f *fixture) {
	dry := f.db.Session(&gorm.Session{DryRun: true})
	f.allFailWith(f.ctx, inkanstore.From(dry).WithPrefix(f.prefix), gorm.ErrDryRunModeUnsupported)
}

func TestUseUnderDryRunTouchesNothing(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, dsn string) {
		at := &site{dsn: dsn, setup: setup{config: gorm.Config{DryRun: true}}}
		n := at.connect(t)
		at.register(t, n)
		require.ErrorIs(t, errOf(n.store.Lock(t.Context(), "name")), gorm.ErrDryRunModeUnsupported)
		require.ErrorIs(t, use(t, dsn, inkanstore.WithAutoMigrate(false)), inkanstore.ErrSchema)
	})
}

func callsNeedThePlugin(f *fixture) {
	for _, db := range []*gorm.DB{f.site.connect(f.t).db, nil} {
		f.allFailWith(f.ctx, inkanstore.From(db).WithPrefix("any").WithoutTx(), inkanstore.ErrNotRegistered)
	}
}

func nilFunctionsNeverPanic(f *fixture) {
	for i, err := range []error{
		f.store.Update(f.ctx, "key", new(int), 0, nil),
		f.store.Remember(f.ctx, "key", new(int), 0, nil),
		errOf(f.store.RunOnce(f.ctx, "key", 0, nil)),
		f.store.WithLock(f.ctx, "name", nil),
		f.store.WithWaitLock(f.ctx, "name", nil),
		f.store.LockedTransaction(f.ctx, "name", nil),
	} {
		f.ErrorContains(err, "needs a function", "call %d", i)
	}
	f.misses("key")
	f.no(f.peer.IsLocked(f.ctx, "name"))

	// Listen does without either. A second listener shows when a message has come by.
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	var reset, heard atomic.Bool
	listening := inBackground(func() error {
		return together(2, func(i int) error {
			if i == 0 {
				return f.store.Listen(ctx, "channel", nil, func() { reset.Store(true) })
			}
			return f.store.Listen(ctx, "channel", func(inkanstore.Message) { heard.Store(reset.Load()) }, nil)
		})
	})
	f.until("a message arrives", func() bool { f.publish(f.store, "channel", "hello"); return heard.Load() })
	cancel()
	f.ErrorIs(await(f, listening), context.Canceled)
}

func closeEndsWaitsAndLeavesLocks(f *fixture) {
	n := f.open()
	lease, sub := f.lock(n.store, "name", inkanstore.LockRenew()), f.subscribe(n.store, "channel")
	waiting := inBackground(func() error { return errOf(n.store.WaitLock(f.ctx, "name")) })
	f.untilClaimed("name")
	f.NoError(n.plugin.Close())
	f.NoError(n.plugin.Close())

	f.ErrorIs(context.Cause(lease.Context()), inkanstore.ErrClosed)
	f.ErrorIs(f.drain(sub), inkanstore.ErrClosed)
	f.ErrorIs(await(f, waiting), inkanstore.ErrClosed)
	f.allFailWith(f.ctx, n.store, inkanstore.ErrClosed)
	f.ErrorIs(lease.Extend(f.ctx, long), inkanstore.ErrClosed)
	f.taken("name")
	f.NoError(lease.Unlock(f.ctx))
	f.no(f.peer.IsLocked(f.ctx, "name"))
	f.NoError(n.pool.Ping(), "the pool stays the app's")
}

func useNeedsAPool(f *fixture) {
	db := f.site.connect(f.t).db
	register := func(db *gorm.DB) error { return db.Use(inkanstore.New()) }
	f.ErrorContains(db.Transaction(register), "pool")
	f.ErrorContains(db.Connection(register), "pool")
}

func aPluginServesOneDatabase(f *fixture) {
	f.ErrorIs(f.db.Use(inkanstore.New()), gorm.ErrRegistered)
	f.ErrorContains(f.site.connect(f.t).db.Use(f.plugin), "another *gorm.DB")
	closed := inkanstore.New()
	f.NoError(closed.Close())
	f.ErrorIs(f.site.connect(f.t).db.Use(closed), inkanstore.ErrClosed)
	f.set("key", "still works", 0)
}

func TestBadOptionsAreNamed(t *testing.T) {
	t.Parallel()
	dsn := testdb.SQLite(t)
	for naming, options := range map[string][]inkanstore.Option{
		"WithTable":         {inkanstore.WithTable(""), inkanstore.WithTable("a`b"), inkanstore.WithTable("a\n"), inkanstore.WithTable("db.t")},
		"WithEventsTable":   {inkanstore.WithEventsTable("1st"), inkanstore.WithEventsTable("INKAN_STORE")},
		"WithLocksTable":    {inkanstore.WithLocksTable("ä")},
		"prefix":            {inkanstore.WithPrefix("\x00")},
		"WithSweepInterval": {inkanstore.WithSweepInterval(-1), inkanstore.WithSweepInterval(60)},
		"WithPollInterval":  {inkanstore.WithPollInterval(0)},
		"WithRetention":     {inkanstore.WithRetention(0)},
		"WithMaxValueSize":  {inkanstore.WithMaxValueSize(0), inkanstore.WithMaxValueSize(inkanstore.MaxValueSize + 1)},
	} {
		for _, option := range options {
			require.ErrorContains(t, use(t, dsn, option), naming)
		}
	}
}

func shutdownLetsHoldersFinish(f *fixture) {
	lease := f.lock(f.store, "name", inkanstore.LockTTL(renewable), inkanstore.LockRenew())
	waiting := f.queueUp(func() error { return errOf(f.store.WaitLock(f.ctx, "name")) })
	shutdown := inBackground(func() error { return f.plugin.Shutdown(f.ctx) })
	f.ErrorIs(await(f, waiting), inkanstore.ErrClosed)
	f.ErrorIs(errOf(f.store.Lock(f.ctx, "other")), inkanstore.ErrClosed)

	f.outlastsItsTTL(lease, "name")
	f.set("key", "the holder goes on working", 0)
	f.Empty(shutdown)
	f.NoError(lease.Unlock(f.ctx))
	f.NoError(await(f, shutdown))
	f.ErrorIs(f.store.Set(f.ctx, "key", 1, 0), inkanstore.ErrClosed)
}

func shutdownGivesUpWithItsContext(f *fixture) {
	lease := f.lock(f.store, "name")
	ctx, cancel := context.WithTimeout(f.ctx, brief)
	defer cancel()
	f.ErrorIs(f.plugin.Shutdown(ctx), context.DeadlineExceeded)
	f.ErrorIs(context.Cause(lease.Context()), inkanstore.ErrClosed)
	f.taken("name")
}

func defaultTimeoutBoundsACall(f *fixture) {
	f.NoError(f.store.WithTx(f.begin()).Set(f.ctx, "key", 1, 0))
	hurried := f.db.Session(&gorm.Session{})
	hurried.DefaultContextTimeout = 100 * time.Millisecond
	f.ErrorIs(inkanstore.From(hurried).Set(context.Background(), "key", 2, 0), context.DeadlineExceeded)
}

// It is not parallel, so that any new goroutine is its own.
func TestReportedUseThenCloseLeavesNothing(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
		for range 10 {
			db, plugin, err := testdb.Connect(dsn, inkanstore.WithSweepInterval(time.Millisecond))
			require.NoError(t, err)
			require.NoError(t, together(2, func(int) error { return plugin.Close() }))
			pool, err := db.DB()
			require.NoError(t, err)
			require.NoError(t, pool.Close())
		}
	})
}

func TestAHolderCanRememberDuringShutdown(t *testing.T) {
	t.Parallel()
	db, plugin := testdb.Open(t, testdb.SQLite(t))
	store := inkanstore.From(db)
	lease, err := store.Lock(t.Context(), "work")
	require.NoError(t, err)
	shutdown := inBackground(func() error { return plugin.Shutdown(t.Context()) })
	pollUntil(t, "new locks are refused", func() bool { return errors.Is(errOf(store.Lock(t.Context(), "work")), inkanstore.ErrClosed) })
	require.NoError(t, store.Remember(t.Context(), "key", nil, 0, func(context.Context) (any, error) { return 1, nil }))
	require.NoError(t, lease.Unlock(t.Context()))
	require.NoError(t, <-shutdown)
}
