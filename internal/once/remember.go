package once

import (
	"context"
	"errors"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Remember gives decode the key's value, which it computes and stores if there
// is none that decode accepts. The last value that decode accepts is the result.
func (m *Manager) Remember(
	ctx context.Context, c run.Conn, call Call, decode func([]byte) error, compute func(context.Context) ([]byte, error),
) (Result, error) {
	return m.Fetch(ctx, c, []string{Stored(call.Space, call.Key)}, Terms{Lease: call.Lock.TTL, Hold: call.Lock.MaxHold, Timeout: call.Timeout},
		&remembered{m, c, call, decode, compute})
}

// remembered is the [Source] of one call of Remember.
type remembered struct {
	m       *Manager
	conn    run.Conn
	call    Call
	decode  func([]byte) error
	compute func(context.Context) ([]byte, error)
}

func (r *remembered) Read(ctx context.Context, kind engine.ReadKind, keys []string) ([]engine.Entry, error) {
	return r.m.KV.Read(ctx, r.conn, kind, keys...)
}

func (r *remembered) Accept(_ int, v Value) bool { return r.decode(v.Text) == nil }

func (r *remembered) Load(ctx context.Context, _ []int) ([]Value, error) {
	if r.call.Space.Path() != "" {
		// A transaction that cleared the namespace before the claim was there holds
		// this row. Wait for it, so as to compute from what it commits.
		_, end := r.call.Space.Range()
		if _, err := r.m.KV.Write(ctx, r.conn, &engine.Op{Kind: engine.Void, Key: end}); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(r.m.Group.Context(), func() { cancel(fault.ErrClosed) })()
	if limit := r.call.Lock.MaxHold; limit > 0 {
		var stop context.CancelFunc
		ctx, stop = context.WithTimeoutCause(ctx, limit, fault.ErrLockLost)
		defer stop()
	}
	text, err := r.compute(ctx)
	if err == nil {
		err = r.decode(text) // or it would fail everybody until it expired
	}
	if errors.Is(context.Cause(ctx), fault.ErrLockLost) {
		err = errors.Join(err, fault.ErrLockLost)
	}
	return []Value{{Text: text, TTL: r.call.TTL, Keep: true}}, err
}
