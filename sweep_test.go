package inkanstore_test

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/inkanstore/inkanstore"
)

var sweepBehaviours = []behaviour{
	everywhere(sweepDeletesOnlyWhatIsDead),
	everywhere(sweepPassesOverOpenTransactions, rowLocks),
	perEngine(sweepCountsAllThreeTables),
	perEngine(messagesOutliveASweepByTheRetention),
	perEngine(sweepRunsAtTheStartAndEachInterval),
	perEngine(sweepDeletesInBoundedStatements),
	perEngine(reportedSweepNeverDeadlocksCallers),
}

// staleMessage leaves a message from two days ago.
func (f *fixture) staleMessage() {
	f.NoError(f.db.Create(&inkanstore.Event{
		Channel: inkanstore.Key(f.prefix + "old"), Message: "1", At: inkanstore.Time{Time: time.Now().Add(-48 * time.Hour)},
	}).Error)
}

// litter leaves four dead rows, and a live one in each table.
func (f *fixture) litter() {
	f.setExpired("expired")
	f.NoError(f.lock(f.store, "released").Unlock(f.ctx))
	f.lock(f.store, "expired", inkanstore.LockTTL(time.Millisecond))
	f.untilUnlocked("expired")
	f.staleMessage()

	f.set("live", 1, long)
	f.lock(f.store, "live")
	f.publish(f.store, "channel", "live")
}

func (f *fixture) onlyLiveRowsAreLeft() bool {
	return f.rows("inkan_store") == 1 && f.rows("inkan_locks") == 1 && f.rows("inkan_events") == 1
}

func sweepDeletesOnlyWhatIsDead(f *fixture) {
	f.litter()
	f.GreaterOrEqual(f.number(f.store.WithPrefix("any").Sweep(f.ctx)), 4)
	f.True(f.onlyLiveRowsAreLeft())
	f.holds("live", 1)
	f.taken("live")
}

func sweepPassesOverOpenTransactions(f *fixture) {
	f.setExpired("revived", "expired")
	tx := f.begin()
	f.yes(f.store.WithTx(tx).Add(f.ctx, "revived", 1, 0))
	f.publish(f.store.WithTx(tx), "channel", "pending")
	f.Positive(f.number(f.peer.Sweep(f.ctx)))
	f.NoError(tx.Commit().Error)
	f.holds("revived", 1)
	f.Equal(1, f.rows("inkan_store"))
	f.Equal(1, f.rows("inkan_events"))
}

// unswept moves the fixture to a plugin that never sweeps by itself.
func (f *fixture) unswept(opts ...inkanstore.Option) {
	f.NoError(f.plugin.Close())
	f.node = f.open(opts...)
	f.store = f.node.store
}

func sweepCountsAllThreeTables(f *fixture) {
	f.unswept()
	f.litter()
	f.Equal(4, f.number(f.store.Sweep(f.ctx)))
	f.Zero(f.number(f.store.Sweep(f.ctx)))
}

func messagesOutliveASweepByTheRetention(f *fixture) {
	const retention = 300 * time.Millisecond
	f.unswept(inkanstore.WithRetention(retention))
	f.publish(f.store, "channel", "first", "second")
	time.Sleep(retention)
	seen := time.Now()
	f.Zero(f.number(f.store.Sweep(f.ctx)), "for all it knows, they have only just committed")
	f.publish(f.store, "channel", "later")
	f.until("a sweep deletes", func() bool { return f.number(f.store.Sweep(f.ctx)) > 0 })
	f.GreaterOrEqual(time.Since(seen), retention)
	f.Equal(1, f.rows("inkan_events"))
}

func sweepRunsAtTheStartAndEachInterval(f *fixture) {
	f.unswept()
	f.litter()
	starting := f.open(inkanstore.WithSweepInterval(long))
	f.until("the first sweep is done", f.onlyLiveRowsAreLeft)

	repeating := f.open(inkanstore.WithSweepInterval(brief))
	for range 2 {
		f.setExpired("again")
		f.until("the next sweep is done", f.onlyLiveRowsAreLeft)
	}
	f.Empty(starting.spy.all(), "sweeps stay out of the app's traces")
	f.Empty(repeating.spy.all())
}

func sweepDeletesInBoundedStatements(f *fixture) {
	f.unswept()
	f.exec("INSERT INTO inkan_store (k, v, e) SELECT " + pick(f.onPostgres(), "int4send(item)", "item") + ", '1', '2001-01-01 00:00:00.000' FROM (" +
		"WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 101) SELECT a.i * 102 + b.i AS item FROM n a, n b) x")
	f.Equal(102*102, f.number(f.store.Sweep(f.ctx)))
	f.Greater(f.spy.count(`^(WITH gone AS \()?DELETE`), 1)
}

// whileSweeping runs work while both plugins sweep without a pause.
func (f *fixture) whileSweeping(work func() error) {
	f.t.Helper()
	var stop atomic.Bool
	var swept atomic.Int64
	sweeps := inBackground(func() error {
		return together(2, func(i int) (err error) {
			for deleted := int64(0); err == nil && !stop.Load(); swept.Add(deleted) {
				deleted, err = f.either(i).Sweep(f.ctx)
			}
			return err
		})
	})
	err := work()
	f.until("a sweep has deleted something", func() bool { return swept.Load() > 0 || len(sweeps) > 0 })
	stop.Store(true)
	f.NoError(errors.Join(err, await(f, sweeps)))
}

func reportedSweepNeverDeadlocksCallers(f *fixture) {
	keys := numbered("key", 8)
	f.whileSweeping(func() error {
		return together(32, func(i int) (err error) {
			for round := 0; round < 8 && err == nil; round++ {
				store, key := f.either(i), keys[(i+round)%len(keys)]
				err = errors.Join(
					errOf(store.Add(f.ctx, key, 1, time.Millisecond)),
					errOf(store.Increment(f.ctx, key, 1, time.Millisecond)),
					errOf(store.Take(f.ctx, key, nil)),
					store.Set(f.ctx, key, 1, time.Millisecond),
					unless(inkanstore.ErrLockTaken, errOf(store.Lock(f.ctx, key, inkanstore.LockTTL(time.Millisecond)))),
				)
			}
			return err
		})
	})
}
