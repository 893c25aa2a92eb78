package locks

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Lease is a lock that was acquired.
type Lease struct {
	m      *Manager
	conn   run.Conn
	name   string
	owner  int64
	token  int64
	ctx    context.Context
	endCtx context.CancelCauseFunc

	mu       sync.Mutex // guards the next five
	limit    time.Time  // the longest hold, or zero
	deadline time.Time
	timer    *time.Timer
	lost     bool
	endBound context.CancelCauseFunc

	unlocking sync.Mutex // held throughout Unlock, and guards the next two
	released  bool
	unsure    bool // a release was sent in time, and its reply never came
}

// trust is how long after sending a statement the holder counts on a TTL. The
// rest allows for a late timer, for clocks that run apart, and for the
// database's clock being cut to the millisecond.
func trust(ttl time.Duration) time.Duration {
	return ttl - min(ttl/20, 500*time.Millisecond) - time.Millisecond
}

func (m *Manager) newLease(ctx context.Context, c run.Conn, req Request, bid *engine.LockOp, sent time.Time) *Lease {
	l := &Lease{m: m, conn: c, name: bid.Name, owner: bid.Owner, token: bid.Token, deadline: sent.Add(trust(bid.TTL))}
	if req.MaxHold > 0 {
		l.limit = sent.Add(req.MaxHold)
	}
	l.ctx, l.endCtx = context.WithCancelCause(context.WithoutCancel(ctx))
	l.mu.Lock()
	m.mu.Lock()
	m.leases[l] = struct{}{}
	m.mu.Unlock()
	l.timer = time.AfterFunc(time.Until(l.deadline), func() { l.held() })
	l.mu.Unlock()
	if req.Renew {
		m.group.Go(func() { l.renew(req.TTL, sent) })
	}
	return l
}

// Token returns the fencing token.
func (l *Lease) Token() uint64 { return uint64(l.token) } //nolint:gosec // Tokens are positive.

// Context ends when the lease does.
func (l *Lease) Context() context.Context { return leaseContext{l.ctx, l} }

// Run calls fn with a context that ends with ctx or with the lease, and then
// unlock, however fn ends. It may be called once.
func (l *Lease) Run(ctx context.Context, unlock, fn func(context.Context) error) (err error) {
	defer func() {
		failure := unlock(ctx)
		switch {
		case !errors.Is(failure, fault.ErrLockLost):
			// The work was done under the lock, so this is not its failure.
			l.m.group.Report("unlock", failure)
		case !errors.Is(err, fault.ErrLockLost):
			err = errors.Join(err, failure)
		}
	}()
	bound := l.bind(ctx)
	if l.Context().Err() != nil {
		return context.Cause(l.Context())
	}
	return fn(bound)
}

func (l *Lease) bind(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	l.mu.Lock()
	l.endBound = cancel
	l.mu.Unlock()
	if l.ctx.Err() != nil {
		cancel(context.Cause(l.ctx))
	}
	return leaseContext{ctx, l}
}

// cancel ends both contexts before it returns.
func (l *Lease) cancel(cause error) {
	l.endCtx(cause)
	l.mu.Lock()
	endBound := l.endBound
	l.mu.Unlock()
	if endBound != nil {
		endBound(context.Cause(l.ctx))
	}
}

// leaseContext looks at the clock when it is asked, so that a process that was
// paused does not have to wait for its timer to learn of the loss.
type leaseContext struct {
	context.Context
	lease *Lease
}

func (c leaseContext) Done() <-chan struct{} { c.lease.held(); return c.Context.Done() }
func (c leaseContext) Err() error            { c.lease.held(); return c.Context.Err() }

// Value looks too, because in Go 1.25 [context.Cause] reads the cause through it before it calls Err.
func (c leaseContext) Value(key any) any { c.lease.held(); return c.Context.Value(key) }

// held reports whether the lease is still good, and ends it if its time is up.
func (l *Lease) held() bool {
	l.mu.Lock()
	lost, due := l.lost, !time.Now().Before(l.deadline)
	l.lost = lost || due
	l.mu.Unlock()
	if lost || due {
		l.cancel(fault.ErrLockLost)
	}
	if due && !lost {
		l.m.forget(l)
	}
	return !lost && !due
}

func (l *Lease) lose() { l.moveDeadline(func(time.Time) time.Time { return time.Time{} }) }

// Age brings the lease's end forward, as if d had passed.
func (l *Lease) Age(d time.Duration) {
	l.moveDeadline(func(deadline time.Time) time.Time {
		if !l.limit.IsZero() {
			l.limit = l.limit.Add(-d)
		}
		return deadline.Add(-d)
	})
}

// moveDeadline reports whether the lease is still good afterwards. One that has
// run out stays lost.
func (l *Lease) moveDeadline(to func(time.Time) time.Time) bool {
	l.mu.Lock()
	if now := time.Now(); now.Before(l.deadline) {
		if l.deadline = to(l.deadline); l.ctx.Err() == nil {
			l.timer.Reset(l.deadline.Sub(now))
		}
	}
	l.mu.Unlock()
	return l.held()
}

func (l *Lease) end(cause error) (held bool) {
	held = l.held()
	l.cancel(cause)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer.Stop()
	return held
}

// Extend makes the lease last at least ttl from now, within its longest hold.
func (l *Lease) Extend(ctx context.Context, ttl time.Duration) error {
	return l.extend(ctx, l.conn, ttl)
}

func (l *Lease) extend(ctx context.Context, c run.Conn, ttl time.Duration) error {
	if l.Context().Err() != nil {
		return fault.ErrLockLost
	}
	sent := time.Now()
	l.mu.Lock()
	if !l.limit.IsZero() {
		ttl = max(min(ttl, l.limit.Sub(sent)), time.Millisecond)
	}
	l.mu.Unlock()
	held, err := l.m.apply(ctx, c, &engine.LockOp{Kind: engine.Renew, Name: l.name, Owner: l.owner, TTL: ttl})
	if err != nil {
		return err
	}
	if !held {
		if l.ctx.Err() == nil { // else it was Unlock that got there first
			l.lose()
		}
		return fault.ErrLockLost
	}
	until := sent.Add(trust(ttl))
	if !l.moveDeadline(func(deadline time.Time) time.Time {
		if until.After(deadline) {
			return until
		}
		return deadline
	}) {
		return fault.ErrLockLost
	}
	return nil
}

// renew runs until the lease ends. Renewing at a third of the TTL, and giving
// each try as long, leaves time for another after one that hangs.
func (l *Lease) renew(ttl time.Duration, last time.Time) {
	ctx, cancel := context.WithCancel(l.m.group.Context())
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()
	for pause := l.m.untilRenewal(last, ttl); group.Sleep(ctx, pause, nil); {
		began := time.Now()
		// Not cut short by Unlock: that would cost a connection.
		try, done := context.WithTimeout(l.m.group.Context(), min(ttl/3, 10*time.Second))
		err := l.extend(try, l.m.table.Background(), ttl)
		done()
		if cause := context.Cause(l.ctx); cause == nil || errors.Is(cause, fault.ErrLockLost) {
			l.m.group.Report("renew", err)
		}
		if pause = l.m.untilRenewal(began, ttl); err != nil {
			pause = min(ttl/20, time.Second)
		}
	}
}

// untilRenewal returns the pause until a third of the TTL after last, or a little
// less: renewals fall on ticks that all leases with that TTL share, and so are
// sent together.
func (m *Manager) untilRenewal(last time.Time, ttl time.Duration) time.Duration {
	return (last.Sub(m.began) + ttl/3).Truncate(ttl/12) - time.Since(m.began)
}

// Guard keeps the lock from changing hands until the transaction ends.
func (l *Lease) Guard(ctx context.Context, tx run.Conn) error {
	// Checked here first: on the server, a guard that fails locks a gap.
	if l.Context().Err() != nil {
		return fault.ErrLockLost
	}
	found, err := l.m.Guard(ctx, tx, l.name, l.token)
	if err == nil && !found {
		l.lose()
		return fault.ErrLockLost
	}
	return err
}
