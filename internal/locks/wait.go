package locks

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
)

// minAttempt keeps a short timeout, or Close, from cutting off a statement.
const minAttempt = time.Second

// line is this process's waiters for one name. Only its head talks to the database.
type line struct {
	waiters list.List
	since   time.Time // when the head got there, or the lock last changed hands
	// At the last poll:
	token      int64
	lookedFree bool
	rest       time.Duration // how long it can do without one, while another plugin is next
	// claims counts the claims that the poller has written, and cleared is what
	// that was when an acquisition last wiped the row's. If they differ, this
	// process may be down as next.
	claims, cleared int
	claiming        bool // one is on its way
}

// waiter is one call of Wait.
type waiter struct {
	began time.Time
	try   chan struct{} // tells it that the lock may be free
	// curious is set if what a holder has done may make its wait needless.
	curious bool
}

func (ln *line) head() *waiter { return ln.waiters.Front().Value.(*waiter) } //nolint:forcetypeassert // Nothing else is stored.

// Wait acquires a lock in its turn. A timeout of 0 is none.
func (m *Manager) Wait(ctx context.Context, c run.Conn, req Request, timeout time.Duration) (lease *Lease, err error) {
	waiting := ctx
	attempts, stop := group.Trailing(ctx, m.open, minAttempt)
	defer stop()
	if timeout > 0 {
		var cancel, cancelAttempts context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
		attempts, cancelAttempts = context.WithTimeout(attempts, max(timeout, minAttempt))
		defer cancelAttempts()
	}
	w := &waiter{began: time.Now(), try: make(chan struct{}, 1), curious: req.Needless != nil}
	ln, place := m.join(req.Name, w)
	claims, first := 0, true
	defer func() {
		m.leave(req.Name, ln, place, lease != nil, claims)
		if errors.Is(err, context.DeadlineExceeded) && waiting.Err() != nil {
			err = fmt.Errorf("%w: %w", fault.ErrTimeout, err)
		} else if errors.Is(err, context.Canceled) && ctx.Err() == nil {
			err = fault.ErrClosed
		}
	}()

	for {
		select {
		case <-w.try:
		case <-waiting.Done():
			// Even the shortest wait has one try, if it is its turn.
			if !first || len(w.try) == 0 {
				return nil, waiting.Err()
			}
			<-w.try
		case <-m.open.Done():
			return nil, fault.ErrClosed
		}
		first = false
		if req.Needless != nil {
			if needless, err := req.Needless(attempts); needless || err != nil {
				return nil, err
			}
		}
		m.mu.Lock()
		claims = ln.claims
		m.mu.Unlock()
		if lease, err = m.acquire(attempts, c, req, m.id, true); !errors.Is(err, fault.ErrLockTaken) {
			return lease, err
		}
		if err := waiting.Err(); err != nil {
			return nil, err
		}
		m.watch()
	}
}

func (m *Manager) join(name string, w *waiter) (*line, *list.Element) {
	m.mu.Lock()
	defer m.mu.Unlock()
	ln := m.lines[name]
	if ln == nil {
		ln = &line{since: w.began}
		m.lines[name] = ln
		group.Nudge(w.try)
	}
	return ln, ln.waiters.PushBack(w)
}

// leave takes a waiter out of its line. If it acquired the lock, claims is what
// the line's count was before it tried.
func (m *Manager) leave(name string, ln *line, place *list.Element, acquired bool, claims int) {
	m.mu.Lock()
	wasHead := ln.waiters.Front() == place
	if ln.waiters.Remove(place); acquired {
		ln.cleared = claims
	}
	var withdrawn <-chan struct{}
	if ln.waiters.Len() == 0 {
		if delete(m.lines, name); ln.claiming || ln.claims != ln.cleared {
			withdrawn = m.withdraw(name)
		}
	} else if wasHead {
		if ln.since, ln.lookedFree, ln.rest = time.Now(), false, 0; !acquired {
			group.Nudge(ln.head().try)
		}
		m.hurry()
	}
	m.mu.Unlock()
	if withdrawn != nil {
		// Briefly, so that the lock is as free as it looks once this call, or its Unlock, has returned.
		group.Sleep(m.group.Context(), 50*time.Millisecond, withdrawn)
	}
}

// freed tells a waiter here of a release here, with no poll between.
func (m *Manager) freed(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if ln := m.lines[name]; ln != nil {
		group.Nudge(ln.head().try)
	}
}
