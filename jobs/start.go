package jobs

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"runtime/debug"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/codec"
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
// [ErrExists]. After any error, fn has not run and never will.
//
// A rollback could not take the job back, so on a store that is in a transaction
// Start returns [inkanstore.ErrInTransaction].
func (m *Manager) Start(ctx context.Context, id string, fn Func) error {
	switch {
	case id == "":
		return fmt.Errorf("%w: the job's id is empty", inkanstore.ErrInvalidKey)
	case fn == nil:
		return errors.New("jobs: Start needs a function")
	}
	job := record{Run: rand.Text(), State: Running}
	// Locked first, so that nobody sees a running job without its lock.
	lease, err := m.given.Lock(ctx, job.Run, inkanstore.LockTTL(m.lease), inkanstore.LockRenew())
	if errors.Is(err, inkanstore.ErrInTransaction) {
		return fmt.Errorf("jobs: the job would run even after a rollback, so start it after the commit: %w", inkanstore.ErrInTransaction)
	}
	if err != nil {
		return err
	}
	added, err := m.store.Add(ctx, jobKey(id), job, m.runningTTL())
	if !added {
		m.logFailure(ctx, "unlock", lease.Unlock(ctx))
		return cmp.Or(err, ErrExists)
	}
	go m.newWorker(id, job, lease).run(fn)
	return nil
}

// call runs fn, and sends how it ended, however it ends.
func (m *Manager) call(ctx context.Context, fn Func, report func(Progress), ended chan<- record) {
	end := record{State: Failed, Error: "the job's goroutine exited"}
	defer func() {
		if value := recover(); value != nil {
			// The value and the stack are for the log, not for whoever watches.
			end = record{State: Failed, Error: "the job panicked"}
			m.logger.ErrorContext(ctx, "jobs: a job panicked", "panic", value, "stack", string(debug.Stack()))
		}
		ended <- end
	}()
	result, err := fn(ctx, report)
	end = outcome(result, err, context.Cause(ctx))
}

// outcome is the end of a job that returned. Cause is that of its context.
func outcome(result any, err, cause error) record {
	switch {
	case err != nil && errors.Is(cause, ErrCanceled):
		return record{State: Canceled}
	case cause != nil && errors.Is(err, context.Canceled):
		return record{State: Failed, Error: diedText}
	case err != nil:
		return record{State: Failed, Error: clip(err.Error()), PublicError: clip(publicMessage(err))}
	}
	raw, err := codec.Encode(result, math.MaxInt) // the store has the limit
	if err != nil {
		return record{State: Failed, Error: clip("the job's result cannot be stored: " + err.Error())}
	}
	return record{State: Succeeded, Result: raw}
}
