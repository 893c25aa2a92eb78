package locks

import (
	"context"
	"fmt"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Inspect returns the lock if it is held, and else nothing.
func (m *Manager) Inspect(ctx context.Context, c run.Conn, name string) ([]engine.LockInfo, error) {
	return m.List(ctx, c, name, name+"\x00")
}

// Evict frees a lock whoever holds it, unless it is guarded.
func (m *Manager) Evict(ctx context.Context, c run.Conn, name string) (bool, error) {
	op := &engine.LockOp{Kind: engine.Evict, Name: name}
	switch freed, err := m.apply(ctx, c, op); {
	case err == nil && op.Guarded:
		return false, fmt.Errorf("%w: a guarded transaction is open", fault.ErrLockTaken)
	case !freed:
		return false, err
	}
	m.Each(func(l *Lease) {
		if l.name == name && l.token < op.Token {
			l.lose()
		}
	})
	m.freed(name)
	return true, nil
}
