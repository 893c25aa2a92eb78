package locks

import (
	"context"
	"errors"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Request describes the lease that is wanted.
type Request struct {
	Name        string
	TTL         time.Duration
	MaxHold     time.Duration // 0 for no limit
	Renew       bool
	Description string
	Metadata    []byte
	// Needless, if set, is asked before each attempt of Wait. When it says that
	// the lock is no longer needed, Wait returns no lease and no error.
	Needless func(context.Context) (bool, error)
}

// Try acquires a lock, or returns ErrLockTaken.
func (m *Manager) Try(ctx context.Context, c run.Conn, req Request) (*Lease, error) {
	m.mu.Lock()
	claimant := m.id
	if m.lines[req.Name] != nil {
		claimant = 0 // this process's claim is its waiters'
	}
	m.mu.Unlock()
	return m.acquire(ctx, c, req, claimant, false)
}

func (m *Manager) acquire(ctx context.Context, c run.Conn, req Request, claimant int64, waits bool) (*Lease, error) {
	if m.open.Err() != nil {
		return nil, fault.ErrClosed
	}
	bid := &engine.LockOp{
		Kind: engine.Acquire, Name: req.Name, Owner: nonce(), Claimant: claimant, Waits: waits, TTL: req.TTL,
		Holder: m.holder, Description: req.Description, Metadata: req.Metadata,
	}
	if req.MaxHold > 0 {
		bid.TTL = min(bid.TTL, req.MaxHold)
	}
	sent := time.Now()
	won, err := m.apply(ctx, c, bid)
	if errors.Is(err, fault.ErrOutcomeUnknown) {
		m.abandon(bid.Name, bid.Owner)
	}
	if err != nil {
		return nil, err
	}
	if !won {
		return nil, fault.ErrLockTaken
	}
	lease := m.newLease(ctx, c, req, bid, sent)
	if m.open.Err() != nil {
		_ = lease.Unlock(ctx) // it expires if this fails
		return nil, fault.ErrClosed
	}
	return lease, nil
}
