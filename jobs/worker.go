package jobs

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/group"
)

// listenDelay spares a job that ends at once the cost of a subscription.
const listenDelay = 50 * time.Millisecond

// worker is a job in the process that runs it.
type worker struct {
	*Manager
	id     string
	held   *inkanstore.Lease
	ctx    context.Context // the function's
	cancel context.CancelCauseFunc
	job    record // as last written; only run's goroutine uses it

	mu       sync.Mutex
	latest   Progress // guarded by mu
	reported chan struct{}
}

func (m *Manager) newWorker(id string, job record, lease *inkanstore.Lease) *worker {
	w := &worker{Manager: m, id: id, held: lease, job: job, reported: make(chan struct{}, 1)}
	w.ctx, w.cancel = context.WithCancelCause(lease.Context())
	return w
}

func (w *worker) run(fn Func) {
	var listening sync.WaitGroup
	key := cancelKey(w.job.Run)
	listening.Go(func() { w.listen(key) })
	ended := make(chan record, 1)
	go w.call(w.ctx, fn, w.report, ended)

	end := w.attend(ended)
	w.cancel(nil)
	end.Run, end.Progress = w.job.Run, w.progress()
	w.finish(end)
	listening.Wait()
	if err := w.held.Unlock(context.WithoutCancel(w.ctx)); !errors.Is(err, inkanstore.ErrLockLost) {
		w.logFailure(w.ctx, "unlock", err)
	}
}

// attend writes progress and heartbeats until the function ends.
func (w *worker) attend(ended <-chan record) record {
	heartbeat := time.NewTicker(w.lease / 3)
	defer heartbeat.Stop()
	reported := w.reported // nil while resting after a write
	var rested <-chan time.Time
	for {
		select {
		case end := <-ended:
			return end
		case <-reported:
			w.try("write progress", w.writeProgress)
			reported, rested = nil, time.After(w.progressInterval)
		case <-rested:
			reported = w.reported
		case <-heartbeat.C:
			w.try("renew the record", w.renew)
			w.checkCancel(cancelKey(w.job.Run))
		case <-w.held.Context().Done():
			return <-ended
		}
	}
}

func (w *worker) report(p Progress) {
	w.mu.Lock()
	w.latest = p
	w.mu.Unlock()
	w.markReported()
}

func (w *worker) markReported() {
	select {
	case w.reported <- struct{}{}:
	default:
	}
}

func (w *worker) progress() Progress {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.latest
	p.Message = clip(p.Message)
	return p
}

func (w *worker) writeProgress(ctx context.Context) error {
	next := w.job
	if next.Progress = w.progress(); next.Progress == w.job.Progress {
		return nil
	}
	next.Reports++
	w.job.Reports++ // even if the write fails, it may have been applied
	if err := w.store.Set(ctx, progressKey(next.Run), next, w.runningTTL()); err != nil {
		w.markReported()
		return err
	}
	w.job = next
	return w.store.Publish(ctx, jobKey(w.id), next)
}

// renew keeps a job that runs for longer than the retention from expiring.
func (w *worker) renew(ctx context.Context) error {
	_, err := w.store.Expire(ctx, jobKey(w.id), w.runningTTL())
	if err == nil && w.job.Reports > 0 {
		_, err = w.store.Expire(ctx, progressKey(w.job.Run), w.runningTTL())
	}
	return err
}

// listen waits for a cancel. If it cannot subscribe, the heartbeat still looks.
func (w *worker) listen(key string) {
	if group.Sleep(w.ctx, listenDelay, nil) {
		err := w.store.Listen(w.ctx, key, func(inkanstore.Message) { w.cancel(ErrCanceled) }, func() { w.checkCancel(key) })
		if w.ctx.Err() == nil {
			w.logFailure(w.ctx, "listen for a cancel", err)
		}
	}
}

func (w *worker) checkCancel(key string) {
	w.try("look for a cancel", func(ctx context.Context) error {
		asked, err := w.store.Get(ctx, key, nil)
		if asked {
			w.cancel(ErrCanceled)
		}
		return err
	})
}

// finish records the end, and goes on trying for as long as the lease holds.
func (w *worker) finish(end record) {
	for {
		var err error
		w.try("record the end", func(ctx context.Context) error {
			err = w.settle(ctx, w.id, end)
			return err
		})
		switch {
		case errors.Is(err, inkanstore.ErrTooLarge) && end.Result != nil:
			end.State, end.Result, end.Error = Failed, nil, "the job's result is too large to store"
		case err == nil || errors.Is(err, inkanstore.ErrTooLarge) || !group.Sleep(w.held.Context(), min(w.lease/10, time.Second), nil):
			return
		}
	}
}

// try runs statements and logs their failure. The end of the function's context
// does not cut them short, which would cost a connection.
func (w *worker) try(action string, fn func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.ctx), w.lease)
	defer cancel()
	w.logFailure(ctx, action, fn(ctx))
}
