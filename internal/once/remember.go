package once

import (
	"context"
	"crypto/rand"
	"strconv"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Remember gives decode the key's value, which it computes and stores if there
// is none that decode accepts. The last value that decode accepts is the result.
func (m *Manager) Remember(
	ctx context.Context, c run.Conn, call Call, decode func([]byte) error, compute func(context.Context) ([]byte, error),
) (result Result, err error) {
	key := Stored(call.Space, call.Key)
	call.Lock.UntilClose = true // a holder that Shutdown waits for may need the value
	var unfit []byte            // a live value that decode has refused
	t := task{Call: call, kind: "remember", accept: func(value []byte) bool { return decode(value) == nil }}
	t.look = func(ctx context.Context) (value []byte, err error) {
		value, err = m.KV.Get(ctx, c, key)
		if unfit = nil; value != nil && !t.accept(value) {
			unfit, value = value, nil
		}
		return value, err
	}
	if value, err := t.look(ctx); value != nil || err != nil {
		return result, err
	}

	t.work = func(ctx context.Context, b *board) error {
		claim := []byte(strconv.Quote("claim " + rand.Text()))
		for {
			if claimed, err := m.claim(ctx, c, call, claim, unfit); err != nil {
				return err
			} else if claimed {
				break
			}
			// Somebody has just set it.
			if found, err := b.share(func() ([]byte, error) { return t.look(ctx) }); found || err != nil {
				return err
			}
		}
		result.Ran = true
		_, cameBefore := b.next(false)
		value, err := compute(ctx)
		if err == nil {
			err = decode(value) // or it would fail everybody until it expired
		}
		ctx, cancel := recording(ctx)
		defer cancel()
		fill := &engine.Op{Kind: engine.Fill, Key: key, Old: claim, Value: value, TTL: call.TTL}
		if err != nil {
			fill.Value, fill.TTL = []byte("null"), engine.Expired
			_, _ = m.KV.Write(ctx, c, fill) // if this fails, the sweep takes the claim after a day
			return err
		}
		_, upTo := b.next(false)
		stored, err := m.KV.Write(ctx, c, fill)
		if !stored {
			upTo = cameBefore // for later callers it may be stale
		}
		if err == nil {
			b.pin(value, upTo)
		}
		return err
	}
	err = m.do(ctx, t, &result)
	return result, err
}

// claim marks a missing key as being computed, so that any write from now on
// keeps the result from being stored.
func (m *Manager) claim(ctx context.Context, c run.Conn, call Call, claim, unfit []byte) (claimed bool, err error) {
	key := Stored(call.Space, call.Key)
	if unfit != nil {
		if _, err := m.KV.Write(ctx, c, &engine.Op{Kind: engine.DeleteIf, Key: key, Old: unfit}); err != nil {
			return false, err
		}
	}
	claimed, err = m.KV.Write(ctx, c, &engine.Op{Kind: engine.Add, Key: key, Value: claim, TTL: engine.ClaimTTL})
	if claimed && call.Space.Path() != "" {
		// A transaction that cleared the namespace before the claim was there holds
		// this row. Wait for it, so as to compute from what it commits.
		_, end := call.Space.Range()
		_, err = m.KV.Write(ctx, c, &engine.Op{Kind: engine.Void, Key: end})
	}
	return claimed, err
}
