package inkanstore

import (
	"context"
	"fmt"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/locks"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Lease is a lock that was acquired. It is safe for concurrent use.
type Lease struct {
	store *Store
	held  *locks.Lease
}

// Unlock frees the lock. If the lease has lost it, Unlock returns [ErrLockLost]
// and leaves the next holder alone. After it has succeeded, it returns nil.
//
// It works after Close, and with a context that has ended, as in a defer: it
// takes up to a second even then. If it cannot reach the database, the plugin
// goes on trying for a while, and at worst the lock expires.
func (l *Lease) Unlock(ctx context.Context) error {
	done := l.store.view().Observe(ctx, "unlock")
	err := l.held.Unlock(ctx)
	done(0, true, err)
	return err
}

// Context ends when the lease does, before anybody else can acquire the lock
// by its expiry. Its [context.Cause] is then [ErrLockLost], [ErrClosed], or
// [context.Canceled] after Unlock. It has the values, but not the deadline, of
// the context that acquired the lease.
func (l *Lease) Context() context.Context { return l.held.Context() }

// Token is the fencing token: it is higher than that of every earlier lease of
// this name. Give it to other systems, so that they can refuse a stale holder.
func (l *Lease) Token() uint64 { return l.held.Token() }

// Extend makes the lease last at least ttl from now, but not past [LockMaxHold].
func (l *Lease) Extend(ctx context.Context, ttl time.Duration) error {
	_, err := l.store.do(ctx, "extend", core.LocksTable, func(run.Conn) (bool, error) {
		if err := checkLeaseTTL(ttl); err != nil {
			return false, err
		}
		return true, l.held.Extend(ctx, ttl)
	})
	return err
}

// Guard returns [ErrLockLost] unless the lease is held, and then keeps anybody
// else from acquiring the lock until tx ends. So a holder that was paused cannot
// commit over its successor. An open guarded transaction outranks the TTL,
// Unlock and ForceUnlock, until the server drops its connection.
func (l *Lease) Guard(tx *gorm.DB) error {
	if tx == nil || !run.InTx(tx) {
		return fmt.Errorf("inkanstore: Guard needs a transaction: %w", gorm.ErrInvalidTransaction)
	}
	ctx := tx.Statement.Context
	_, err := l.store.WithTx(tx).do(ctx, "guard", core.LocksTable, func(c run.Conn) (bool, error) {
		return true, l.held.Guard(ctx, c)
	})
	return err
}
