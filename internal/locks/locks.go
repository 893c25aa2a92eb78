// Package locks is named locks on encoded names: acquiring, leases, waiting in
// turn, and sweeping.
package locks

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/sched"
)

// Manager is one plugin's locks.
type Manager struct {
	engine.Locks
	table  *run.Table
	group  *group.Group
	poll   time.Duration
	id     int64  // this plugin, in claims to be next
	holder string // this process, for people
	began  time.Time
	// What the plugin does unasked has a queue of its own, so that no call delays a renewal.
	calls, renewals *sched.Queue[*engine.LockOp]
	// open ends when new locks are refused: at Shutdown or Close.
	open   context.Context
	refuse context.CancelFunc

	mu          sync.Mutex // guards all below, and every line and waiter
	leases      map[*Lease]struct{}
	lines       map[string]*line
	withdrawals *withdrawals
	polling     bool
	wake        chan struct{} // for the poller
	idle        chan struct{} // closed once Drain has no lease left to wait for
}

// New returns a Manager whose waiters poll at least every poll.
func New(g *group.Group, rows engine.Locks, table *run.Table, poll time.Duration) *Manager {
	host, _ := os.Hostname() // for display only
	m := &Manager{
		Locks: rows, table: table, group: g, poll: poll, began: time.Now(),
		id: nonce(), holder: fmt.Sprintf("%s:%d", host, os.Getpid()),
		leases: map[*Lease]struct{}{}, lines: map[string]*line{},
		wake: make(chan struct{}, 1), idle: make(chan struct{}),
	}
	m.open, m.refuse = context.WithCancel(g.Context())
	m.calls = sched.New(g, sched.Config[*engine.LockOp]{Use: run.WriteBatch, MaxKeys: 64, SQL: rows.WriteSQL, Send: rows.Apply})
	m.renewals = sched.New(g, sched.Config[*engine.LockOp]{Use: run.Renewal, MaxKeys: 128, SQL: rows.WriteSQL, Send: rows.Apply})
	return m
}

// apply runs an op, and returns its Done.
func (m *Manager) apply(ctx context.Context, c run.Conn, op *engine.LockOp) (bool, error) {
	queue := m.calls
	if c.Background() {
		queue = m.renewals
	}
	err := queue.Do(ctx, c, op.Name, len(op.Description)+len(op.Metadata), op)
	if op.Kind == engine.Release && errors.Is(err, fault.ErrClosed) && !errors.Is(err, fault.ErrOutcomeUnknown) && !c.Background() {
		err = queue.Solo(ctx, c, op) // Unlock outlives the queue
	}
	return err == nil && op.Done, err
}

// nonce is a random number above 0.
func nonce() int64 {
	var b [8]byte
	rand.Read(b[:]) // never fails
	return int64(binary.LittleEndian.Uint64(b[:])>>1) | 1
}

// Each calls fn for each lease that is held here.
func (m *Manager) Each(fn func(*Lease)) {
	m.mu.Lock()
	held := make([]*Lease, 0, len(m.leases))
	for l := range m.leases {
		held = append(held, l)
	}
	m.mu.Unlock()
	for _, l := range held {
		fn(l)
	}
}

// Close refuses new locks, and ends the waits and each lease's context. The
// rows stay, because their holders may still be working.
func (m *Manager) Close() {
	m.refuse()
	m.Each(func(l *Lease) { l.end(fault.ErrClosed) })
}

// Open ends when new locks are refused: at Drain or Close.
func (m *Manager) Open() context.Context { return m.open }

// Drain refuses new locks, ends the waits, and returns once no lease is held.
func (m *Manager) Drain(ctx context.Context) error {
	m.refuse()
	m.forget(nil)
	select {
	case <-m.idle:
		return nil
	case <-m.group.Context().Done():
		return nil
	case <-ctx.Done():
		select {
		case <-m.idle:
			return nil
		default:
			return ctx.Err()
		}
	}
}

// forget stops counting a lease as held.
func (m *Manager) forget(l *Lease) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.leases, l)
	if len(m.leases) == 0 && m.open.Err() != nil {
		select {
		case <-m.idle:
		default:
			close(m.idle)
		}
	}
}
