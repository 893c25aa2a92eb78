package once

import (
	"bytes"
	"context"
	"crypto/rand"
	"strconv"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/keys"
	"github.com/inkanstore/inkanstore/internal/run"
)

// waitersGrace is how long after a run those who waited for it can tell that it succeeded.
const waitersGrace = time.Hour

// Records returns the two keys in which Run notes a success. Done lasts for what
// is left of the period. Last has another value after each run, so that a waiter
// knows of one that outlasted its period.
func Records(space keys.Space, key string) (done, last string) {
	return Stored(space.Private("done"), key), Stored(space.Private("last"), key)
}

// Left is what is left of a period, which is not 0, after a run took some of it.
func Left(period, took time.Duration) time.Duration {
	return max(period-min(period/100, time.Minute)-took, time.Millisecond)
}

// Run runs fn unless a successful run began within the period, which is call.TTL,
// or ends while this call waits.
func (m *Manager) Run(ctx context.Context, c run.Conn, call Call, fn func(context.Context) error) (result Result, err error) {
	called := time.Now()
	done, last := Records(call.Space, call.Key)
	first, err := m.KV.Read(ctx, c, engine.GetMany, done, last)
	if err != nil || first[0].Live() {
		return result, err
	}
	success := []byte("true")
	// What is shared is success while the period lasts, and else the latest run's mark.
	t := task{Call: call, accept: func(mark []byte) bool { return !bytes.Equal(mark, first[1].Value) }}
	t.look = func(ctx context.Context) ([]byte, error) {
		switch now, err := m.KV.Read(ctx, c, engine.GetMany, done, last); {
		case err != nil:
			return nil, err
		case now[0].Live():
			return success, nil
		case now[1].Live() && t.accept(now[1].Value):
			return now[1].Value, nil
		}
		return nil, nil
	}
	t.work = func(ctx context.Context, b *board) error {
		result.Ran = true
		// The run began with the call, unless that had to wait long. Else a slow
		// statement on the way here would cost a timer its next run.
		began := time.Now().Add(-min(time.Since(called), call.TTL/10))
		if err := fn(ctx); err != nil {
			return err
		}
		rows := []engine.Change{{Key: done, Value: success}, {Key: last, Value: []byte(strconv.Quote(rand.Text())), TTL: waitersGrace}}
		if call.TTL > 0 {
			rows[0].TTL = Left(call.TTL, time.Since(began))
		}
		ctx, cancel := recording(ctx)
		defer cancel()
		_, err := b.share(func() ([]byte, error) { return success, m.KV.SetAll(ctx, c, rows) })
		return err
	}
	err = m.do(ctx, t, &result)
	return result, err
}
