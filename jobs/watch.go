package jobs

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/inkanstore/inkanstore"
)

// A watcher looks again when the job's lease would run out, but within these
// bounds. The upper one also keeps an event stream from falling silent.
const (
	minLookPause = 10 * time.Millisecond
	maxLookPause = 15 * time.Second
)

// Watch yields a job's status now, and then after each change, from any process.
// It ends after a final state or an error, such as [ErrNotFound] or the
// context's. A job that has ended already yields its end.
func (m *Manager) Watch(ctx context.Context, id string) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		err := m.follow(ctx, id, func(status Status, changed bool) bool { return !changed || yield(status, nil) })
		if err != nil {
			yield(Status{}, err)
		}
	}
}

// watcher follows one run of a job.
type watcher struct {
	*Manager
	id   string
	last record
	// tell also hears of each look that found no change. It returns false to stop.
	tell func(status Status, changed bool) bool
}

func (m *Manager) follow(ctx context.Context, id string, tell func(status Status, changed bool) bool) error {
	job, err := m.look(ctx, id)
	if err != nil || !tell(job.status(id), true) || job.State != Running {
		return err
	}
	w := &watcher{Manager: m, id: id, last: job, tell: tell}
	for {
		if err := w.subscribe(ctx); !errors.Is(err, inkanstore.ErrMessagesLost) {
			return err
		}
	}
}

// subscribe follows the job for as long as one subscription lasts.
func (w *watcher) subscribe(ctx context.Context) error {
	sub, err := w.store.Subscribe(ctx, jobKey(w.id))
	if err != nil {
		return err
	}
	defer sub.Close()
	for {
		// Read after subscribing, so that nothing falls in between.
		job, err := w.look(ctx, w.id)
		if err != nil {
			return err
		}
		if job.Run != w.last.Run {
			return ErrNotFound // it expired, and the id is another job's
		}
		if !w.advance(job) {
			return nil
		}
		if more, err := w.relay(sub, min(max(job.leaseLeft, minLookPause), maxLookPause)); !more {
			return err
		}
	}
}

// relay passes on progress until it is time to look at the record again: after
// the pause, or on word of the end. It reports whether to go on.
func (w *watcher) relay(sub *inkanstore.Subscription, pause time.Duration) (more bool, err error) {
	for due := time.After(pause); ; {
		select {
		case <-due:
			return true, nil
		case message, open := <-sub.Messages():
			if !open {
				return false, sub.Err()
			}
			var job record
			if message.Decode(&job) != nil || job.Run != w.last.Run || job.State != Running {
				return true, nil
			}
			if !w.advance(job) {
				return false, nil
			}
		}
	}
}

// advance tells of job unless it is old news, and reports whether to go on.
func (w *watcher) advance(job record) bool {
	changed := job.State != Running || job.Reports > w.last.Reports
	if changed {
		w.last = job
	}
	return w.tell(w.last.status(w.id), changed) && job.State == Running
}
