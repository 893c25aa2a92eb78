package idempotency

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/group"
)

// claim keeps other requests off a key while its handler runs.
//
// A new key's record is the claim for one claim TTL, so a quick handler needs no
// lock. One that is still running after a third of that takes the key's lock,
// which the plugin renews. A retry that takes over has the lock from the start.
type claim struct {
	keys *Keys
	id   string
	// ctx ends when the claim does.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	expires time.Time                        // of the record's claim
	lease   atomic.Pointer[inkanstore.Lease] // once it has the lock
	done    chan struct{}                    // closed when the lock, if any, is free
}

// claimByRecord keeps the claim of a record that was sent to the store at that time.
func (k *Keys) claimByRecord(ctx context.Context, id string, sent time.Time) *claim {
	c := k.newClaim(ctx, id)
	// Early, to allow for a late timer and for clocks that run apart.
	c.expires = sent.Add(k.claimTTL - k.claimTTL/20 - time.Millisecond)
	go func() {
		defer close(c.done)
		if !group.Sleep(c.ctx, time.Until(sent.Add(k.claimTTL/3)), nil) {
			return
		}
		lease, err := c.lock()
		if err != nil {
			c.cancel(err)
			return
		}
		c.lease.Store(lease)
		c.keep(lease)
	}()
	return c
}

// claimByLock keeps the claim of a lease, and unlocks it in the end.
func (k *Keys) claimByLock(ctx context.Context, id string, lease *inkanstore.Lease) *claim {
	c := k.newClaim(ctx, id)
	c.lease.Store(lease)
	go func() {
		defer close(c.done)
		c.keep(lease)
	}()
	return c
}

func (k *Keys) newClaim(ctx context.Context, id string) *claim {
	c := &claim{keys: k, id: id, done: make(chan struct{})}
	c.ctx, c.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	return c
}

// lock tries for the key's lock until the record's claim runs out.
func (c *claim) lock() (*inkanstore.Lease, error) {
	ctx, cancel := context.WithDeadline(c.ctx, c.expires)
	defer cancel()
	// The handler must be told on time, even if a try is slow to give up.
	defer time.AfterFunc(time.Until(c.expires), func() { c.cancel(inkanstore.ErrLockLost) }).Stop()
	for ctx.Err() == nil {
		lease, err := c.keys.lock(ctx, c.keys.store, c.id)
		if err == nil || errors.Is(err, inkanstore.ErrClosed) {
			return lease, err
		}
		group.Sleep(ctx, min(c.keys.claimTTL/20, time.Second), nil)
	}
	return nil, inkanstore.ErrLockLost
}

// keep holds the lock until the claim ends. It also keeps the record from
// expiring, or a duplicate would take the key for a new one.
func (c *claim) keep(lease *inkanstore.Lease) {
	defer release(c.ctx, lease)
	defer context.AfterFunc(lease.Context(), func() { c.cancel(context.Cause(lease.Context())) })()
	for life := c.keys.recordLife(); group.Sleep(c.ctx, life/10, nil); {
		if _, err := c.keys.store.Expire(c.ctx, c.id, life); err != nil && c.ctx.Err() == nil {
			c.keys.log(c.ctx, err)
		}
	}
}

// held reports whether no retry can have taken over. It reads the clock, so a
// process that was paused need not wait for its timers to learn of a loss.
func (c *claim) held() bool {
	if lease := c.lease.Load(); lease == nil && !time.Now().Before(c.expires) {
		c.cancel(inkanstore.ErrLockLost)
	} else if lease != nil && lease.Context().Err() != nil {
		c.cancel(context.Cause(lease.Context()))
	}
	return c.ctx.Err() == nil
}

// end frees the lock, if the claim has it.
func (c *claim) end() {
	c.cancel(nil)
	<-c.done
}

// claimContext is a context that ends with a claim, and like a lease's it checks
// the claim whenever it is asked.
type claimContext struct {
	context.Context
	claim *claim
}

func (c claimContext) Done() <-chan struct{} { c.claim.held(); return c.Context.Done() }
func (c claimContext) Err() error            { c.claim.held(); return c.Context.Err() }

// recordLife is the TTL of a running attempt's record. It outlasts the claim.
func (k *Keys) recordLife() time.Duration { return max(k.retention, 2*k.claimTTL) }

// lock takes the lock of a key, and renews it until Unlock.
func (k *Keys) lock(ctx context.Context, store *inkanstore.Store, id string) (*inkanstore.Lease, error) {
	lease, err := store.Lock(ctx, id, inkanstore.LockTTL(k.claimTTL), inkanstore.LockRenew())
	if errors.Is(err, inkanstore.ErrLockTaken) {
		return nil, ErrInProgress
	}
	return lease, err
}

// release frees a lock. One that it cannot free expires, and a saved result is
// found without it, so a failure changes no answer.
func release(ctx context.Context, lease *inkanstore.Lease) {
	_ = lease.Unlock(context.WithoutCancel(ctx))
}
