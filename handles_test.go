package inkanstore_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"

	"github.com/inkanstore/inkanstore"
)

// These are for handles that other GORM plugins have changed.
var handleBehaviours = []behaviour{
	perEngine(aWrappedPoolIsNoTransaction),
	perEngine(aWrappedTransactionIsOne),
	perEngine(aWrapperThatHidesItsConnectionIsRefused),
	perEngine(anotherTenantsHandleIsRefused, aServer),
	perEngine(transactionOnAnotherDatabaseIsRefused, aServer),
	perEngine(backgroundPoolOnAnotherDatabaseIsRefused, aServer),
}

// wrapper has a transaction's methods whatever it wraps, and they do nothing,
// as with gorm.io/sharding.
type wrapper struct{ gorm.ConnPool }

func (w *wrapper) BeginTx(context.Context, *sql.TxOptions) (gorm.ConnPool, error) { return w, nil }
func (*wrapper) Commit() error                                                    { return nil }
func (*wrapper) Rollback() error                                                  { return nil }

// over returns a handle like db on another connection.
func (f *fixture) over(db *gorm.DB, conn gorm.ConnPool) *gorm.DB {
	db = db.WithContext(f.ctx)
	db.Statement.ConnPool = conn
	return db
}

func aWrappedPoolIsNoTransaction(f *fixture) {
	db := f.over(f.db, &wrapper{f.pool})
	store := inkanstore.From(db)
	f.NoError(together(crowd, func(i int) error { return f.addOne(pick(i%4 == 0, f.peer, store), "count") }))
	f.holds("count", crowd)

	f.ErrorIs(f.lock(store, "name").Guard(db), gorm.ErrInvalidTransaction)
	f.ErrorIs(store.LockedTransaction(f.ctx, "other", func(*gorm.DB) error { return errApp }), gorm.ErrInvalidTransaction)
}

func aWrappedTransactionIsOne(f *fixture) {
	for _, commit := range []bool{false, true} {
		lease, tx := f.lock(f.store, "name"), f.begin()
		db := f.over(tx, &wrapper{&wrapper{tx.Statement.ConnPool}})
		store := inkanstore.From(db)
		f.NoError(errors.Join(lease.Guard(db), f.addOne(store, "count"), store.Publish(f.ctx, "channel", 1)))
		f.ErrorIs(errOf(store.Lock(f.ctx, "other")), inkanstore.ErrInTransaction)
		if f.onServer() {
			f.ErrorIs(errOf(f.peer.ForceUnlock(f.ctx, "name")), inkanstore.ErrLockTaken)
		}
		f.NoError(pick(commit, tx.Commit, tx.Rollback)().Error)
		f.Equal(pick(commit, 2, 0), f.rows("inkan_store")+f.rows("inkan_events"))
		f.NoError(lease.Unlock(f.ctx))
	}
}

func aWrapperThatHidesItsConnectionIsRefused(f *fixture) {
	db := f.over(f.db, &wrapper{})
	f.ErrorContains(inkanstore.From(db).Set(f.ctx, "key", 1, 0), "cannot tell whether")
	f.ErrorIs(f.lock(f.store, "name").Guard(db), gorm.ErrInvalidTransaction)
	f.misses("key")
}

func anotherTenantsHandleIsRefused(f *fixture) {
	f.unswept()
	f.NoError(f.db.Use(dbresolver.Register(dbresolver.Config{Sources: f.via(f.t, f.site.empty(f.t))}, "b")))
	f.set("key", "a's", 0)
	tenant := f.db.Clauses(dbresolver.Use("b")).Session(&gorm.Session{})
	tx := tenant.Begin()
	defer tx.Rollback()
	for i, store := range []*inkanstore.Store{
		inkanstore.From(tenant), inkanstore.From(tenant).Namespace("cache"), f.store.WithTx(tenant), inkanstore.From(tx),
		inkanstore.From(tenant).WithoutTx(), inkanstore.From(tx).WithoutTx(), inkanstore.From(tenant.WithContext(f.ctx)),
	} {
		for _, err := range []error{
			errOf(store.Get(f.ctx, "key", nil)), store.Set(f.ctx, "key", "b's", 0), store.Publish(f.ctx, "channel", 1),
			errOf(store.WithoutTx().Lock(f.ctx, "name")),
		} {
			f.ErrorContains(err, "Namespace", "view %d", i)
		}
	}
	f.holdsIn(inkanstore.From(f.db.Clauses(dbresolver.Write)), "key", "a's")
}

// MariaDB 11.8 has this by default. It fails a write to a row that has changed
// since the transaction's snapshot.
var snapshotIsolation = setup{name: "dsn-snapshot-isolation", database: only(mariaDB), params: "innodb_snapshot_isolation=ON"}

func TestSnapshotIsolationFailsNoTransaction(t *testing.T) {
	t.Parallel()
	f := snapshotIsolation.start(t).fixture(t, "inkan:")
	const callers, turns = 8, 10
	f.NoError(together(callers, func(int) (err error) {
		for round := 0; round < turns && err == nil; round++ {
			err = f.db.Transaction(func(tx *gorm.DB) error {
				store := inkanstore.From(tx)
				return errors.Join(errOf(store.Get(f.ctx, "count", nil)), errOf(store.Increment(f.ctx, "count", 1, 0)), f.addOne(store, "updated"))
			})
		}
		return err
	}))
	f.holds("count", callers*turns)
	f.holds("updated", callers*turns)
	olderTransactionsBeatAComputation(f)

	// The lease is newer than the snapshot.
	tx := f.begin()
	f.holdsIn(f.store.WithTx(tx), "count", callers*turns)
	f.NoError(f.lock(f.store, "name").Guard(tx))
}
