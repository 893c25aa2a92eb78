package inkanstore_test

import (
	"context"
	"errors"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
)

var guardBehaviours = []behaviour{
	everywhere(guardNeedsAHeldLeaseAndATransaction),
	everywhere(lockedTransactionCommitsOrRollsBack, appDatabase),
	everywhere(lockedTransactionsNeverOverlap, appDatabase),
	everywhere(guardAnswersOthersAtOnce, rowLocks),
	everywhere(guardOutranksUnlock, rowLocks, secondConnection),
	everywhere(guardBlocksNoOtherName, rowLocks),
	perEngine(guardOutranksTheTTL),
	perEngine(renewalGoesOnUnderAGuard, rowLocks),
	perEngine(batchesGoOnUnderAGuard, rowLocks),
	perEngine(guardEndsWithItsConnection, aServer),
}

func (f *fixture) guard(lease *inkanstore.Lease) *gorm.DB {
	f.t.Helper()
	tx := f.begin()
	f.NoError(lease.Guard(tx))
	return tx
}

func guardNeedsAHeldLeaseAndATransaction(f *fixture) {
	held, unlocked, forced := f.lock(f.store, "held"), f.lock(f.store, "unlocked"), f.lock(f.store, "forced")
	expired := f.lock(f.store, "expired", inkanstore.LockTTL(brief))
	f.NoError(unlocked.Unlock(f.ctx))
	f.yes(f.peer.ForceUnlock(f.ctx, "forced"))
	await(f, expired.Context().Done())

	f.ErrorIs(held.Guard(f.db), gorm.ErrInvalidTransaction)
	tx := f.guard(held)
	for _, lost := range []*inkanstore.Lease{unlocked, forced, expired} {
		f.ErrorIs(lost.Guard(tx), inkanstore.ErrLockLost)
	}
	f.ErrorIs(context.Cause(forced.Context()), inkanstore.ErrLockLost)
}

func lockedTransactionCommitsOrRollsBack(f *fixture) {
	// Nothing of this handle but its settings may reach fn.
	store := inkanstore.From(f.db.Table("elsewhere").Where("1 = 0")).WithPrefix(f.prefix)
	write := func(end func() error) error {
		return store.LockedTransaction(f.ctx, "name", func(tx *gorm.DB) error {
			f.NoError(tx.Create(&order{Item: f.prefix}).Error)
			f.NoError(errOf(store.WithTx(tx).Increment(f.ctx, "orders", 1, 0)))
			return end()
		}, inkanstore.LockTTL(long))
	}
	f.ErrorIs(write(func() error { return errApp }), errApp)
	f.Panics(func() { _ = write(func() error { panic("in fn") }) })
	f.NoError(write(func() error { return nil }))
	f.Equal(1, f.ordered())
	f.holds("orders", 1)
	f.no(f.peer.IsLocked(f.ctx, "name"))
}

func lockedTransactionsNeverOverlap(f *fixture) {
	f.NoError(together(8, func(i int) error {
		return f.either(i).LockedTransaction(f.ctx, "name", func(tx *gorm.DB) error {
			var count int
			store := f.either(i).WithTx(tx)
			_, err := store.Get(f.ctx, "count", &count)
			return errors.Join(err, store.Set(f.ctx, "count", count+1, 0))
		})
	}))
	f.holds("count", 8)
}

func guardAnswersOthersAtOnce(f *fixture) {
	lease := f.lock(f.store, "name")
	tx := f.guard(lease)
	f.taken("name")
	f.ErrorIs(errOf(f.peer.ForceUnlock(f.ctx, "name")), inkanstore.ErrLockTaken)
	f.NoError(tx.Commit().Error)
	f.NoError(lease.Unlock(f.ctx))
}

func guardOutranksUnlock(f *fixture) {
	lease := f.lock(f.store, "name")
	tx := f.guard(lease)
	f.NoError(lease.Extend(f.ctx, long))
	f.NoError(lease.Unlock(f.ctx))
	f.taken("name")
	f.NoError(errOf(f.peer.Sweep(f.ctx)))
	f.taken("name")
	f.NoError(tx.Commit().Error)
	f.Greater(f.lock(f.peer, "name").Token(), lease.Token())
}

func guardBlocksNoOtherName(f *fixture) {
	// Neighbours of the guarded row, by name and by token.
	cycle := func(names ...string) {
		for _, name := range names {
			f.NoError(f.lock(f.peer, name).Unlock(f.ctx), name)
		}
	}
	cycle("2", "7")
	lease := f.lock(f.store, "4")
	f.guard(lease)
	cycle("6", "2", "6", "3", "5")
	f.lock(f.peer, "forced")
	f.yes(f.peer.ForceUnlock(f.ctx, "forced"))
	f.NoError(errOf(f.peer.Sweep(f.ctx)))
	f.Equal(1, f.rows("inkan_locks"))
	cycle("2", "3", "5", "6")
}

func guardOutranksTheTTL(f *fixture) {
	lease := f.lock(f.store, "name", inkanstore.LockTTL(renewable))
	tx := f.guard(lease)
	next := inBackground(func() error {
		return f.peer.WithWaitLock(f.ctx, "name", func(ctx context.Context, _ *inkanstore.Lease) error {
			return expect(true)(f.peer.Get(ctx, "last word", nil))
		})
	})
	f.endsWith(lease.Context(), inkanstore.ErrLockLost)
	time.Sleep(time.Second) // in which the waiter would acquire, if it could
	f.Empty(next)
	f.NoError(f.store.WithTx(tx).Set(f.ctx, "last word", 1, 0))
	f.NoError(tx.Commit().Error)
	f.NoError(await(f, next))
}

func renewalGoesOnUnderAGuard(f *fixture) {
	lease := f.lock(f.store, "name", inkanstore.LockTTL(renewable), inkanstore.LockRenew())
	f.guard(lease)
	f.outlastsItsTTL(lease, "name")
}

// Each batch has guarded names, the even ones, among others.
func batchesGoOnUnderAGuard(f *fixture) {
	f.until("renewals, releases and bids have all been batched", func() bool {
		names, leases, tx := marked(crowd), make([]*inkanstore.Lease, crowd), f.begin()
		defer tx.Rollback()
		for i, name := range names {
			if leases[i] = f.lock(f.store, name); i%2 == 0 {
				f.NoError(leases[i].Guard(tx))
			}
		}
		all := func(call func(i int, name string) error) bool {
			return f.batched(manyWrites, func() { f.NoError(each(names, call)) })
		}
		renewals := all(func(i int, _ string) error { return leases[i].Extend(f.ctx, long) })
		f.nearly(long, f.inspect(names[crowd/2]).TTL)
		releases := all(func(i int, _ string) error { return leases[i].Unlock(f.ctx) })
		bids := all(func(i int, name string) error {
			lease, err := f.store.Lock(f.ctx, name)
			return expect(i%2 == 1)(lease != nil, unless(inkanstore.ErrLockTaken, err))
		})
		f.NoError(tx.Rollback().Error)
		f.Greater(f.lock(f.peer, names[0]).Token(), leases[0].Token())
		return renewals && releases && bids
	})
}

func guardEndsWithItsConnection(f *fixture) {
	lease := f.lock(f.store, "name")
	tx := f.guard(lease)
	f.NoError(lease.Unlock(f.ctx))
	f.taken("name")
	var id int
	f.NoError(tx.Raw(f.dialect().session).Scan(&id).Error)
	f.kill(id)
	f.waitLock(f.peer, "name")
	f.Error(tx.Commit().Error)
}
