package jobs

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/codec"
	"github.com/inkanstore/inkanstore/internal/queue"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Job is one attempt at a queued job, as its function gets it.
//
// To call such a function in a test, make a Job with only its fields. Report and
// SetResult then do nothing.
type Job[T any] struct {
	ID   string
	Args T
	// Attempt counts from 1 up to MaxAttempts.
	Attempt, MaxAttempts int
	// Tick is the time on its schedule that the job is for, in UTC, or zero.
	Tick time.Time
	// Progress is the last that earlier attempts stored, which may not be the last that they reported.
	Progress Progress

	manager *Manager
	attempt *queue.Attempt
	result  atomic.Pointer[[]byte]
}

var errNoWorker = errors.New("jobs: this Job is not from a worker; enqueue it, and call RunDue")

// Report notes how far the job has come. It never waits for the database, and may
// be called as often as the job likes, from any goroutine.
func (j *Job[T]) Report(p Progress) {
	if j.attempt != nil {
		j.attempt.Report(queue.Progress(p))
	}
}

// SetResult sets what [Status.Result] has if this attempt succeeds. It is stored
// as [encoding/json.Marshal] writes it, and HTTP clients see it.
func (j *Job[T]) SetResult(result any) error {
	if j.attempt == nil {
		return nil
	}
	raw, err := j.manager.encode(j.manager.table.Route().Background(), result)
	if err == nil {
		j.result.Store(&raw)
	}
	return err
}

func (j *Job[T]) output() []byte {
	if raw := j.result.Load(); raw != nil {
		return *raw
	}
	return nil
}

// Transaction runs fn in a transaction on the primary, and commits the job's success
// with it. So however often the job runs, what fn writes is committed once.
//
// If the job has passed to another worker, nothing is committed, and the error is
// [inkanstore.ErrLockLost]. After the commit the job has succeeded, whatever its function returns.
// So an attempt can commit only one such transaction.
//
// While other jobs' transactions have most of the pool, it waits for one of them to end.
func (j *Job[T]) Transaction(ctx context.Context, fn func(tx *gorm.DB) error) error {
	if j.attempt == nil {
		return errNoWorker
	}
	return j.manager.table.AppTx(ctx, viewOf(j.manager.store), func(tx *gorm.DB) error {
		if err := fn(tx); err != nil {
			return err
		}
		return j.Complete(ctx, tx)
	})
}

// Complete is [Job.Transaction] for a transaction that the app has begun. Call it
// last, and roll back if it fails. If tx does not commit, the attempt has failed.
func (j *Job[T]) Complete(ctx context.Context, tx *gorm.DB) error {
	if j.attempt == nil {
		return errNoWorker
	}
	return j.manager.do(ctx, "complete_job", j.manager.store.WithTx(tx), func(c run.Conn) error {
		if !c.InTx() {
			return fmt.Errorf("jobs: Complete needs a transaction: %w", gorm.ErrInvalidTransaction)
		}
		return j.attempt.Complete(ctx, c, j.output())
	})
}

type giveUp struct{ error }

func (g giveUp) Unwrap() error { return g.error }

// GiveUp returns an error that fails the job for good, whatever attempts it has
// left. It may be wrapped. GiveUp(nil) is nil.
func GiveUp(err error) error {
	if err == nil {
		return nil
	}
	return giveUp{err}
}

type snoozeError time.Duration

func (s snoozeError) Error() string { return "jobs: snoozed for " + time.Duration(s).String() }

// Snooze returns an error that has a queued job run again after d, without
// spending an attempt. It may be wrapped. Over five years is five years.
func Snooze(d time.Duration) error { return snoozeError(min(d, maxDuration)) }

func runJob[T any](ctx context.Context, m *Manager, a *queue.Attempt, fn func(context.Context, *Job[T]) error) queue.Verdict {
	job := &Job[T]{
		ID: a.ID, Attempt: int(a.Attempts), MaxAttempts: int(a.MaxAttempts), Tick: timeOf(a.Noted.Tick),
		Progress: Progress(a.Noted.Progress), manager: m, attempt: a,
	}
	if err := codec.Decode(a.Args, &job.Args); err != nil {
		return queue.Verdict{Ending: queue.Fatal, Error: queue.Clip("the job's arguments no longer decode: " + err.Error())}
	}
	err := fn(ctx, job)
	var snooze snoozeError
	switch cause := context.Cause(ctx); {
	case err == nil:
		return queue.Verdict{Ending: queue.Success, Result: job.output()}
	case errors.As(err, new(giveUp)):
		return failure(queue.Fatal, err)
	case errors.As(err, &snooze):
		return queue.Verdict{Ending: queue.Snooze, Pause: time.Duration(snooze)}
	case errors.Is(cause, ErrStopped), errors.Is(cause, inkanstore.ErrClosed):
		return queue.Verdict{Ending: queue.HandBack}
	case errors.Is(cause, inkanstore.ErrLockLost):
		return queue.Verdict{Ending: queue.Death}
	case errors.Is(cause, context.DeadlineExceeded):
		err = fmt.Errorf("the job ran past its time limit: %w", err)
	}
	return failure(queue.Mishap, err)
}

func failure(ending queue.Ending, err error) queue.Verdict {
	return queue.Verdict{Ending: ending, Error: queue.Clip(err.Error()), Public: queue.Clip(publicMessage(err))}
}
