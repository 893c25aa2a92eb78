package queue

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/sched"
)

// gatherSuccesses is how long a success waits for those of the jobs that are still running.
const gatherSuccesses = time.Millisecond

// end has the attempt's first verdict recorded.
func (a *Attempt) end(v Verdict) {
	if a.ended.Swap(true) {
		return
	}
	a.cancel(nil)
	a.mu.Lock()
	reported := a.stopReports != nil
	if reported {
		a.stopReports()
	}
	a.mu.Unlock()
	if v.Ending == Success && a.completed.Load() {
		// If that transaction has committed, the job has moved on, and this is not recorded.
		v = Verdict{Ending: Mishap, Error: "the job's transaction was not committed"}
	}
	if a.owner == nil {
		if v.Ending == Success && a.succeedAlone(v) {
			a.forget(v)
			return
		}
	} else {
		plain := v.Ending == Success && v.Result == nil && !reported && a.UniqueKey == ""
		if a.owner.returned(a, plain); plain {
			return
		}
		if v.Ending == Mishap {
			v.Pause = a.backoff()
		}
	}
	a.record(v)
}

func (a *Attempt) backoff() (pause time.Duration) {
	defer func() {
		if value := recover(); value != nil {
			a.settings.Logger.ErrorContext(a.ctx, "jobs: a back-off function panicked", "kind", a.Kind, "panic", value)
			pause = time.Minute
		}
	}()
	return a.kind.Backoff(int(a.Attempts))
}

// succeed finishes jobs without reading them, and returns those that it did. After
// a failure that is none, and recording them in the usual way deals with it.
func (t *Table) succeed(use run.Use, places []engine.Place, like *engine.Job) (done []int64) {
	if sched.Alone(context.Background(), t.route.Background(), use, func(ctx context.Context, c run.Conn) (err error) {
		done, err = t.rows.Succeed(ctx, c, places, like)
		return err
	}) != nil {
		return nil
	}
	return done
}

// succeedAlone records the success of a job from Start in one statement, if it can.
func (a *Attempt) succeedAlone(v Verdict) bool {
	like := &engine.Job{Retention: millis(a.settings.Retention), Output: v.Result}
	if notes := a.Noted; a.progress() != notes.Progress {
		notes.Progress = a.progress()
		like.Notes = notes.Encode()
	}
	return len(a.crew.succeed(run.Solo, []engine.Place{a.claim()}, like)) > 0
}

// recordSuccesses records a worker's plain successes, many to a statement, until
// there is none left. No goroutine waits for one: that would cost more than a small job does.
func (w *worker) recordSuccesses() {
	for {
		select {
		case <-w.allReturned: // that was of earlier jobs
		default:
		}
		if w.busy() > 0 {
			group.Sleep(context.Background(), gatherSuccesses, w.allReturned)
		}
		w.mu.Lock()
		n := min(len(w.succeeded), engine.MaxList)
		batch := slices.Clone(w.succeeded[:n])
		w.succeeded, w.recording = slices.Delete(w.succeeded, 0, n), n > 0
		w.mu.Unlock()
		if n == 0 {
			return
		}
		places := make([]engine.Place, n)
		for i, a := range batch {
			places[i] = a.claim()
		}
		done := w.succeed(run.WriteBatch, places, &engine.Job{Retention: millis(w.plan.Retention)})
		slices.Sort(done)
		for _, a := range batch {
			if _, found := slices.BinarySearch(done, a.Seq); found {
				a.forget(Verdict{Ending: Success})
			} else {
				go a.record(Verdict{Ending: Success})
			}
		}
	}
}

// record writes a verdict, unless the attempt is no longer the job's. It goes on
// trying for as long as the lease holds.
func (a *Attempt) record(v Verdict) {
	defer a.forget(v)
	for failing := false; ; failing = true {
		conn := a.crew.route.Background()
		ctx, cancel := conn.Bounded(context.Background())
		err := a.settleOn(ctx, conn, v)
		cancel()
		if err == nil || errors.Is(err, errPassed) || errors.Is(err, ErrNotFound) {
			return
		}
		if !failing {
			a.settings.LogFailure(a.ctx, "record how a job ended", err)
		}
		if !group.Sleep(a.crew.lease.Context(), min(a.settings.Lease/10, time.Second), nil) {
			return
		}
	}
}

// forget is the last that happens to an attempt.
func (a *Attempt) forget(v Verdict) {
	c := a.crew
	c.mu.Lock()
	delete(c.attempts, a)
	c.mu.Unlock()
	if c.leave(linger); a.owner != nil {
		a.owner.recorded(a, v.Ending != Success)
	}
}

func (a *Attempt) settleOn(ctx context.Context, conn run.Conn, v Verdict) error {
	failedRetention := a.settings.FailedRetention
	if !a.queued() {
		failedRetention = a.settings.Retention
	}
	change := func(j *Job) error {
		if j.claim() != a.claim() {
			return errPassed
		}
		j.MaxAttempts, j.Noted.Progress = a.MaxAttempts, a.progress()
		if v.Ending == Mishap || v.Ending == Snooze {
			j.Noted.Suspect = false // it ran, and its process lived
		}
		j.settle(v, millis(a.settings.Retention), millis(failedRetention))
		return nil
	}
	return whileHeld(ctx, conn, func() error {
		err := a.crew.tryEdit(ctx, conn, a.Seq, len(v.Result), change)
		if errors.Is(err, errHeld) && a.owner != nil {
			a.owner.setAside(a)
		}
		return err
	})
}

// Complete makes the job's success part of the caller's transaction.
func (a *Attempt) Complete(ctx context.Context, tx run.Conn, result []byte) error {
	if a.ended.Load() {
		return errPassed
	}
	err := a.settleOn(ctx, tx, Verdict{Ending: Success, Result: result})
	if errors.Is(err, ErrNotFound) {
		return errPassed
	}
	a.completed.Store(true) // also after an error, which the function may ignore
	return err
}
