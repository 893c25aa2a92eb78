package inkanstore_test

import (
	"context"
	"database/sql"

	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"

	"github.com/inkanstore/inkanstore"
)

var transactionBehaviours = []behaviour{
	everywhere(callsCommitWithTheApp, appDatabase),
	everywhere(callsRollBackWithTheApp),
	everywhere(savepointsRollBackTheirPart),
	everywhere(modelHooksShareTheTransaction, appDatabase),
	everywhere(someCallsRefuseATransaction),
	everywhere(refusalsLeaveATransactionUsable),
	everywhere(finishedTransactionsRefuseCalls),
	everywhere(readsDoNotWaitForATransaction, rowLocks, lockFreeReads),
	everywhere(getReadsTheSnapshot, rowLocks, snapshots),
	everywhere(atomicCallsReadTheLatestRow, rowLocks, latestRows),
	everywhere(transactionsBlockNoOtherKey, rowLocks),
	everywhere(withoutTxSurvivesARollback, rowLocks, secondConnection),
	perEngine(deadlocksInATransactionAreNotRetried, aServer),
	perEngine(deadlocksOutsideAreRetried, aServer),
	perEngine(cancelledWriteHasAnUnknownOutcome, aServer),
	perEngine(savepointsBlockPublishersOnlyAtRepeatableRead, mysqlServer),
}

// writeEachWay makes every kind of write. It takes "taken" and deletes "deleted".
func (f *fixture) writeEachWay(store *inkanstore.Store) {
	f.t.Helper()
	f.NoError(store.Set(f.ctx, "set", awkward, 0))
	f.yes(store.Add(f.ctx, "added", 1, 0))
	f.Equal(2, f.number(store.Increment(f.ctx, "counted", 2, 0)))
	f.yes(store.Take(f.ctx, "taken", nil))
	f.NoError(store.Delete(f.ctx, "deleted", "missing"))
	f.NoError(store.Publish(f.ctx, "channel", "inside"))
	f.holdsIn(store, "set", awkward)
}

// ordered counts the app's rows for this behaviour.
func (f *fixture) ordered() int {
	return f.found(f.db.Model(&order{}).Clauses(dbresolver.Write).Where(&order{Item: f.prefix}))
}

func callsCommitWithTheApp(f *fixture) {
	f.distinct(f.store, "taken", "deleted")
	sub := f.subscribe(f.peer, "channel")
	f.NoError(f.db.Transaction(func(tx *gorm.DB) error {
		f.writeEachWay(inkanstore.From(tx).WithPrefix(f.prefix))
		return tx.Create(&order{Item: f.prefix}).Error
	}))
	f.holds("set", awkward)
	f.holds("added", 1)
	f.holds("counted", 2)
	f.misses("taken")
	f.misses("deleted")
	f.Equal(1, f.ordered())
	f.receives(sub, "inside")
}

func callsRollBackWithTheApp(f *fixture) {
	f.distinct(f.store, "taken", "deleted")
	sub := f.subscribe(f.peer, "channel")
	f.ErrorIs(f.home().Transaction(func(tx *gorm.DB) error {
		f.writeEachWay(f.store.WithTx(tx))
		return errApp
	}), errApp)
	f.holds("taken", 0)
	f.holds("deleted", 1)
	f.Equal(2, f.rows("inkan_store"))
	f.quiet(sub, "channel")
}

func savepointsRollBackTheirPart(f *fixture) {
	f.distinct(f.store, "taken", "deleted")
	sub := f.subscribe(f.peer, "channel")
	f.NoError(f.home().Transaction(func(tx *gorm.DB) error {
		f.NoError(f.store.WithTx(tx).Set(f.ctx, "set", "outer", 0))
		f.ErrorIs(tx.Transaction(func(tx *gorm.DB) error {
			f.writeEachWay(f.store.WithTx(tx))
			return errApp
		}), errApp)
		return f.store.WithTx(tx).Publish(f.ctx, "channel", "outer")
	}))
	f.holds("set", "outer")
	f.Equal(3, f.rows("inkan_store"))
	f.receives(sub, "outer")
}

// countedOrder is an order whose hook counts it under the prefix in Item.
type countedOrder struct {
	ID      uint
	Item    string
	refusal error
}

func (o *countedOrder) AfterCreate(tx *gorm.DB) error {
	if _, err := inkanstore.From(tx).WithPrefix(o.Item).Increment(tx.Statement.Context, "orders", 1, 0); err != nil {
		return err
	}
	return o.refusal
}

func modelHooksShareTheTransaction(f *fixture) {
	create := func(db *gorm.DB, refusal error) error {
		o := &countedOrder{Item: f.prefix, refusal: refusal}
		return db.Table(f.db.NamingStrategy.TableName("order")).Create(o).Error
	}
	f.NoError(create(f.db, nil))
	f.ErrorIs(f.db.Transaction(func(tx *gorm.DB) error { return create(tx, errApp) }), errApp)
	f.holds("orders", 1)
	f.Equal(1, f.ordered())

	// Under SkipDefaultTransaction a hook has no transaction, and both writes stay.
	f.ErrorIs(create(f.db, errApp), errApp)
	f.holds("orders", f.ordered())
}

func someCallsRefuseATransaction(f *fixture) {
	store := f.store.WithTx(f.begin())
	f.ErrorContains(errOf(store.Lock(f.ctx, "name")), "LockedTransaction")
	for i, err := range []error{
		errOf(store.Lock(f.ctx, "name")),
		errOf(store.WaitLock(f.ctx, "name")),
		store.WithLock(f.ctx, "name", nil),
		store.WithWaitLock(f.ctx, "name", nil),
		store.LockedTransaction(f.ctx, "name", nil),
		store.Remember(f.ctx, "key", nil, 0, nil),
		errOf(store.RunOnce(f.ctx, "key", 0, nil)),
		errOf(store.ForceUnlock(f.ctx, "name")),
		errOf(store.Subscribe(f.ctx, "channel")),
		errOf(store.Sweep(f.ctx)),
	} {
		f.ErrorIs(err, inkanstore.ErrInTransaction, "call %d", i)
	}
}

func refusalsLeaveATransactionUsable(f *fixture) {
	f.set("text", "text", 0)
	tx := f.begin()
	store := f.store.WithTx(tx)
	f.NoError(store.Set(f.ctx, "key", 1, 0))
	f.ErrorIs(errOf(store.Increment(f.ctx, "text", 1, 0)), inkanstore.ErrNotInteger)
	f.Error(errOf(store.Take(f.ctx, "text", new(int))))
	f.ErrorIs(store.Set(cancelled(), "key", 2, 0), context.Canceled)
	f.no(store.Replace(f.ctx, "missing", 1, 0))
	f.NoError(tx.Commit().Error)
	f.holds("key", 1)
	f.holds("text", "text")
	f.misses("missing")
}

func finishedTransactionsRefuseCalls(f *fixture) {
	tx := f.begin()
	f.NoError(tx.Commit().Error)
	f.ErrorIs(f.store.WithTx(tx).Set(f.ctx, "key", 1, 0), sql.ErrTxDone)
	f.ErrorIs(f.store.WithTx(nil).Set(f.ctx, "key", 1, 0), gorm.ErrInvalidTransaction)
	f.misses("key")
}

func readsDoNotWaitForATransaction(f *fixture) {
	f.set("key", "committed", 0)
	f.NoError(f.store.WithTx(f.begin()).SetMany(f.ctx, map[string]any{"key": "open", "new": "open"}, 0))
	f.holds("key", "committed")
	f.misses("new")
}

func getReadsTheSnapshot(f *fixture) {
	f.set("key", "old", 0)
	store := f.store.WithTx(f.begin())
	f.holdsIn(store, "key", "old")
	f.NoError(f.peer.Set(f.ctx, "key", "new", 0))
	f.holdsIn(store, "key", "old")
}

func atomicCallsReadTheLatestRow(f *fixture) {
	f.distinct(f.store, "snapshot", "gone")
	store := f.store.WithTx(f.begin())
	f.holdsIn(store, "snapshot", 0)
	f.NoError(f.peer.SetMany(f.ctx, map[string]any{"add": 7, "addOrGet": 7, "take": 7, "count": 7, "update": 7}, 0))
	f.NoError(f.peer.Delete(f.ctx, "gone"))

	var existing, taken, updated int
	f.no(store.Add(f.ctx, "add", 1, 0))
	f.no(store.AddOrGet(f.ctx, "addOrGet", 1, 0, &existing))
	f.yes(store.Take(f.ctx, "take", &taken))
	f.NoError(store.Update(f.ctx, "update", &updated, 0, func(bool) error { return nil }))
	f.Equal([]int{7, 7, 7}, []int{existing, taken, updated})
	f.Equal(8, f.number(store.Increment(f.ctx, "count", 1, 0)))
	f.no(store.Take(f.ctx, "gone", nil))
}

func transactionsBlockNoOtherKey(f *fixture) {
	store := f.store.WithTx(f.begin())
	writes := map[string]func(key string) error{
		"set":       func(key string) error { return store.Set(f.ctx, key, 1, 0) },
		"add":       func(key string) error { return errOf(store.AddOrGet(f.ctx, key, 1, 0, nil)) },
		"take":      func(key string) error { return errOf(store.Take(f.ctx, key, nil)) },
		"increment": func(key string) error { return errOf(store.Increment(f.ctx, key, 1, 0)) },
		"delete":    func(key string) error { return store.Delete(f.ctx, key) },
		"replace":   func(key string) error { return errOf(store.Replace(f.ctx, key, 1, 0)) },
		"expire":    func(key string) error { return errOf(store.Expire(f.ctx, key, long)) },
	}
	for call := range writes { // before the transaction has a snapshot
		f.NoError(f.peer.Set(f.ctx, call+"2", 1, long))
	}
	for call, write := range writes {
		f.NoError(write(call+"2"), "%s of a present key", call)
		f.NoError(write(call+"4"), "%s of a missing key", call)
		// A wait would last until the server's time-out, since the transaction stays open.
		f.NoError(f.peer.SetMany(f.ctx, map[string]any{call + "1": 1, call + "3": 1, call + "5": 1}, long), "beside %s", call)
		f.NoError(f.peer.Delete(f.ctx, call+"1", call+"30", call+"5"), "beside %s", call)
	}
}

func withoutTxSurvivesARollback(f *fixture) {
	tx := f.begin()
	f.NoError(f.store.WithTx(tx).Set(f.ctx, "inside", 1, 0))
	f.NoError(f.store.WithTx(tx).WithoutTx().Set(f.ctx, "outside", 1, 0))
	f.NoError(tx.Rollback().Error)
	f.misses("inside")
	f.holds("outside", 1)
}

// untilBlocked waits until the server runs a statement of ours that has that
// word. With its row held, that is one which waits.
func (f *fixture) untilBlocked(word string) {
	f.t.Helper()
	f.until("a statement waits", func() bool {
		// MySQL 9 fails this while any other test's statement has an emoji in it.
		return f.tables.QueryRow(bind(f.tables, f.dialect().blocked), "%"+word+"%").Scan(new(int)) == nil
	})
}

// heavyHolder holds a key in a transaction that has done more work than any
// other, which is how InnoDB picks the survivor of a deadlock. On PostgreSQL it is
// the one that is slower to look for it.
func (f *fixture) heavyHolder(key string) *gorm.DB {
	tx := f.begin()
	if f.onPostgres() {
		f.NoError(tx.Exec("SET LOCAL deadlock_timeout = '1h'").Error)
	}
	f.NoError(tx.Create(make([]order, 100)).Error)
	f.NoError(f.store.WithTx(tx).Set(f.ctx, key, "heavy", 0))
	return tx
}

func deadlocksInATransactionAreNotRetried(f *fixture) {
	heavy, light := f.heavyHolder("b"), f.begin()
	f.NoError(f.store.WithTx(light).Set(f.ctx, "a", "light", 0))
	survivor := inBackground(func() error { return f.store.WithTx(heavy).Set(f.ctx, "a", "heavy", 0) })
	f.untilBlocked("INSERT")
	f.Equal(f.dialect().deadlock, codeOf(f.store.WithTx(light).Set(f.ctx, "b", "light", 0)))
	f.NoError(await(f, survivor))
	f.NoError(heavy.Commit().Error)
	f.holds("a", "heavy")
	f.holds("b", "heavy")
}

// The victim holds a while it waits for b, but lets go now and then.
func deadlocksOutsideAreRetried(f *fixture) {
	peer := f.openWith(pick(f.onPostgres(), "deadlock_timeout=15ms", "")) // before it lets go
	f.until("the server finds a deadlock", func() bool {
		f.NoError(f.store.SetMany(f.ctx, zeros("a", "b"), 0))
		heavy := f.heavyHolder("b")
		victim := inBackground(func() error { return peer.store.SetMany(f.ctx, map[string]any{"a": "retried", "b": "retried"}, 0) })
		f.until("the victim holds a", func() bool {
			return len(column[string](f.t, f.tables, "SELECT v FROM inkan_store WHERE k = 'inkan:a' FOR UPDATE SKIP LOCKED")) == 0
		})
		f.NoError(f.store.WithTx(heavy).Set(f.ctx, "a", "heavy", 0))
		f.NoError(heavy.Commit().Error)
		f.NoError(await(f, victim))
		f.holds("a", "retried")
		return peer.tap.count("Error "+f.dialect().deadlock) > 0
	})
}

func cancelledWriteHasAnUnknownOutcome(f *fixture) {
	tx := f.begin()
	f.NoError(f.store.WithTx(tx).Set(f.ctx, "count", 10, 0))
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	blocked := inBackground(func() error { return errOf(f.peer.Increment(ctx, "count", 1, 0)) })
	f.untilBlocked("INSERT")
	cancel()
	err := await(f, blocked)
	f.ErrorIs(err, inkanstore.ErrOutcomeUnknown)
	f.ErrorIs(err, context.Canceled)
	f.NoError(tx.Commit().Error)
	f.Contains([]int{10, 11}, f.number(f.peer.Increment(f.ctx, "count", 0, 0)))
}

// This is a known limit of MySQL's InnoDB, which the manual states.
func savepointsBlockPublishersOnlyAtRepeatableRead(f *fixture) {
	impatient := f.openWith("innodb_lock_wait_timeout=1").store
	publishBeside := func(level sql.IsolationLevel) error {
		tx := f.begin(&sql.TxOptions{Isolation: level})
		defer tx.Rollback()
		f.NoError(tx.Create(&order{}).Error) // or InnoDB would roll all of it back
		f.ErrorIs(tx.Transaction(func(tx *gorm.DB) error {
			f.NoError(f.store.WithTx(tx).Publish(f.ctx, "channel", "undone"))
			return errApp
		}), errApp)
		return impatient.Publish(f.ctx, "channel", "beside")
	}
	f.NoError(publishBeside(sql.LevelReadCommitted))
	err := publishBeside(sql.LevelRepeatableRead)
	if isMariaDB(f.t, f.site.dsn) {
		f.NoError(err)
		return
	}
	f.Equal("1205", codeOf(err))
}
