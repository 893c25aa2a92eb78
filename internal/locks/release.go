package locks

import (
	"context"
	"errors"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
)

const (
	// Unlock gets at least minUnlock, however little its context has left, and at
	// most maxUnlock if that has no deadline.
	minUnlock = time.Second
	maxUnlock = 10 * time.Second
)

// Unlock frees the lock if this lease still holds it.
func (l *Lease) Unlock(ctx context.Context) error {
	l.unlocking.Lock()
	defer l.unlocking.Unlock()
	if l.released {
		return nil
	}
	// The holder knows first.
	held := l.end(context.Canceled)
	defer l.m.forget(l)

	limit := maxUnlock
	if deadline, ok := ctx.Deadline(); ctx.Err() != nil {
		limit = minUnlock
	} else if ok {
		limit = max(time.Until(deadline), minUnlock)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()

	// Sent even if the lease has run out here, which it does a little early.
	freed, err := l.m.release(ctx, l.conn, l.name, l.owner)
	if errors.Is(err, fault.ErrOutcomeUnknown) {
		// Only this owner's row matches, so this one write is safe to repeat.
		if l.unsure = l.unsure || held; ctx.Err() == nil {
			freed, err = l.m.release(ctx, l.conn, l.name, l.owner)
		}
	}
	if err != nil && held {
		l.m.abandon(l.name, l.owner)
		l.unsure = true
		return err
	}
	l.m.freed(l.name)
	if l.released = (held && freed) || (l.unsure && err == nil); !l.released {
		l.lose()
		return fault.ErrLockLost
	}
	return nil
}

func (m *Manager) release(ctx context.Context, c run.Conn, name string, owner int64) (freed bool, err error) {
	return m.apply(ctx, c, &engine.LockOp{Kind: engine.Release, Name: name, Owner: owner})
}

// abandon frees, in the background, a lock that this owner may hold without a
// lease to show for it. The statement that acquires it may still be on its
// way, so finding nothing is not final. If all tries fail, the lock expires.
func (m *Manager) abandon(name string, owner int64) {
	m.group.Go(func() {
		ctx := m.group.Context()
		var freed bool
		var err error
		for _, pause := range []time.Duration{0, 50 * time.Millisecond, 500 * time.Millisecond, 2 * time.Second, 8 * time.Second} {
			if !group.Sleep(ctx, pause, nil) {
				return
			}
			if freed, err = m.release(ctx, m.table.Background(), name, owner); freed {
				m.freed(name)
				return
			}
		}
		m.group.Report("unlock", err)
	})
}
