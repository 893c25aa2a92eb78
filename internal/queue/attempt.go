package queue

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Kind is how to run one kind of job.
type Kind struct {
	Name, Queue string
	// MaxAttempts is for a job that has no number of its own.
	MaxAttempts int64
	// Timeout is 0 for none.
	Timeout time.Duration
	// Backoff is the pause after a failed attempt.
	Backoff func(attempt int) time.Duration
	Run     func(context.Context, *Attempt) Verdict
}

// Attempt is a job in the process that runs it. Its Job does not change, and
// for a queued one has only its Kind, its State and what [engine.ToRun] reads.
type Attempt struct {
	*Job
	crew     *crew
	kind     *Kind
	settings *Settings
	owner    *worker // nil for a job from Start
	ctx      context.Context
	cancel   context.CancelCauseFunc
	began    time.Time
	ended    atomic.Bool
	// completed is set once a transaction of the app's has the job's success in it.
	completed atomic.Bool
	// aside is set once its owner no longer counts it as unrecorded, and is guarded by the owner.
	aside bool

	mu          sync.Mutex // guards the next three
	latest      Progress
	reported    chan struct{} // nil until the first report, as is stopReports
	stopReports context.CancelFunc
}

// begin makes an attempt of a job that the crew has claimed. Ctx gives it only its values.
func (c *crew) begin(ctx context.Context, j *Job, kind *Kind, s *Settings, owner *worker) *Attempt {
	a := &Attempt{Job: j, crew: c, kind: kind, settings: s, owner: owner, began: time.Now(), latest: j.Noted.Progress}
	a.ctx, a.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	c.mu.Lock()
	c.users++
	c.attempts[a] = struct{}{}
	c.mu.Unlock()
	if c.lost() {
		a.cancel(context.Cause(c.lease.Context()))
	}
	return a
}

// Start adds a job that is claimed from the first, and runs it in a new goroutine.
func (t *Table) Start(ctx context.Context, conn run.Conn, j *Job, s *Settings, fn func(context.Context, *Attempt) Verdict) error {
	c, err := t.join(ctx, s)
	if err != nil {
		return err
	}
	defer c.leave(linger)
	j.State, j.Line, j.Turn = engine.JobRunning, c.line, c.claims.Add(1)
	j.Attempts, j.MaxAttempts, j.Retention = 1, 1, millis(s.Retention)
	if err := t.withID(ctx, conn, j, func() (err error) {
		j.Seq, err = t.add(ctx, conn, j.newRow(1, 0))
		return err
	}); err != nil {
		c.doubt(j.Turn, err)
		return err
	}
	go c.begin(ctx, j, &Kind{Run: fn}, s, nil).run()
	return nil
}

// growStack has a new goroutine's stack grow now, while there is nothing on it to move.
// Growing step by step, deep in the decoding of arguments, costs more than all the rest of a small job.
//
//go:noinline
func growStack() {
	var frame [4 << 10]byte
	runtime.KeepAlive(&frame)
}

// run calls the job's function, and records how it ended, however it ends.
func (a *Attempt) run() {
	growStack()
	v := Verdict{Ending: Mishap, Error: "the job's goroutine exited"}
	defer func() {
		if value := recover(); value != nil {
			// The value and the stack are for the log, not for whoever watches.
			v.Error = "the job panicked"
			a.settings.Logger.ErrorContext(a.ctx, "jobs: a job panicked", "kind", a.Kind, "panic", value, "stack", string(debug.Stack()))
		}
		a.end(v)
	}()
	ctx := a.ctx
	if a.kind.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, a.kind.Timeout)
		defer cancel()
	}
	switch {
	case a.Attempts > a.MaxAttempts:
		v = Verdict{Ending: Overdrawn}
	case a.queued() && a.ctx.Err() != nil:
		v = Verdict{Ending: HandBack} // the lease ended while the job was being claimed
	default:
		v = a.kind.Run(ctx, a)
	}
}

// checkOverdue gives up on a function that has ignored its time limit for as long as a lease.
func (a *Attempt) checkOverdue() {
	if limit := a.kind.Timeout; limit > 0 && time.Since(a.began) > limit+a.settings.Lease && !a.ended.Load() {
		a.settings.Logger.ErrorContext(a.ctx, "jobs: a job ignores its context, and is left behind", "kind", a.Kind)
		go a.end(Verdict{Ending: Mishap, Error: fmt.Sprintf("the job ran past its time limit of %v, and did not stop", limit)})
	}
}
