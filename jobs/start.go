package jobs

import (
	"context"
	"errors"
	"fmt"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/queue"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Func is the work of a job. It may call report as often as it likes, from any
// goroutine: that never waits for the database. HTTP clients see its progress and
// its result, but of its error only what is marked with [Public].
//
// The result is stored as [encoding/json.Marshal] writes it. So a field that is
// unexported or tagged `json:"-"` reaches no reader, in Go or over HTTP.
//
// Its context has the values of the one given to Start, but not its end. It ends
// with the cause [ErrCanceled], [inkanstore.ErrLockLost] when the job is about to
// be taken for dead, or [inkanstore.ErrClosed].
type Func func(ctx context.Context, report func(Progress)) (result any, err error)

// Start runs fn in a new goroutine, and returns once every process can see the
// job. Of many that start one id, in any process, one runs and the others get
// [ErrExists]. After any error, fn has not run and never will. It is not retried,
// and if this process dies, it has failed.
//
// A rollback could not take the job back, so on a store that is in a transaction
// Start returns [inkanstore.ErrInTransaction].
func (m *Manager) Start(ctx context.Context, id string, fn Func) error {
	return m.do(ctx, "start_job", m.given, func(c run.Conn) error {
		job := new(queue.Job)
		job.Scope = m.scope
		switch err := name(job, id); {
		case err != nil:
			return err
		case fn == nil:
			return errors.New("jobs: Start needs a function")
		case c.InTx():
			return fmt.Errorf("jobs: the job would run even after a rollback, so start it after the commit, or enqueue it: %w", inkanstore.ErrInTransaction)
		}
		if err := checkNotOld(ctx, m.store, id); err != nil {
			return err
		}
		return m.table.Start(ctx, c, job, &m.settings, func(ctx context.Context, a *queue.Attempt) queue.Verdict {
			result, err := fn(ctx, func(p Progress) { a.Report(queue.Progress(p)) })
			return m.outcome(c, result, err, context.Cause(ctx))
		})
	})
}

// outcome is the end of a job from Start that returned. Cause is that of its context.
func (m *Manager) outcome(c run.Conn, result any, err, cause error) queue.Verdict {
	switch {
	case cause != nil && !errors.Is(cause, ErrCanceled) && errors.Is(err, context.Canceled):
		return queue.Verdict{Ending: queue.Death}
	case err != nil:
		return failure(queue.Fatal, err)
	case result == nil:
		return queue.Verdict{Ending: queue.Success}
	}
	raw, err := m.encode(c, result)
	if errors.Is(err, inkanstore.ErrTooLarge) {
		return queue.Verdict{Ending: queue.Fatal, Error: "the job's result is too large to store"}
	} else if err != nil {
		return failure(queue.Fatal, fmt.Errorf("the job's result cannot be stored: %w", err))
	}
	return queue.Verdict{Ending: queue.Success, Result: raw}
}
