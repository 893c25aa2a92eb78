package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Cancel cancels a job that is not running. A running one is asked to stop, by
// ending its context in whichever process runs it, and Cancel does not wait for
// that. A job that has ended stays as it is, and that is no error; an unknown one
// is [ErrNotFound].
func (m *Manager) Cancel(ctx context.Context, id string) error {
	return m.change(ctx, "cancel_job", id,
		func(c run.Conn, seq int64) error { return m.table.Cancel(ctx, c, seq, m.settings.Retention) },
		func(old oldRecord) error { return m.cancelOld(ctx, old) })
}

// Retry queues a job that has failed or was canceled again, with all of its
// attempts, and makes a [Scheduled] one due now. A job that is running, has
// succeeded or is from Start is [ErrWrongState]. If another job has taken its
// unique key, the error is [ErrDuplicate].
func (m *Manager) Retry(ctx context.Context, id string) error {
	return m.change(ctx, "retry_job", id,
		func(c run.Conn, seq int64) error { return m.table.Retry(ctx, c, seq, m.settings.FailedRetention) },
		func(oldRecord) error { return fmt.Errorf("%w: a job from Start cannot be retried", ErrWrongState) })
}

// Delete removes a job that has finished, which frees its id. Any other is [ErrWrongState].
func (m *Manager) Delete(ctx context.Context, id string) error {
	return m.change(ctx, "delete_job", id,
		func(c run.Conn, seq int64) error {
			if err := m.table.Delete(ctx, c, seq); err != nil {
				return err
			}
			return m.deleteOld(ctx, id)
		},
		func(old oldRecord) error {
			if old.State == Running {
				return fmt.Errorf("%w: it has not finished; cancel it first", ErrWrongState)
			}
			return m.deleteOld(ctx, id)
		})
}

// change calls onRow with the job of that id, or onOld if it has only a record from before the table.
func (m *Manager) change(ctx context.Context, operation, id string, onRow func(c run.Conn, seq int64) error, onOld func(oldRecord) error) error {
	return m.do(ctx, operation, m.given, func(c run.Conn) error {
		key, err := stored("the job's id", id)
		if err != nil {
			return err
		}
		return m.table.Writing(ctx, c, func() error {
			j, err := m.table.Find(ctx, c, m.scope, key, engine.Bare)
			if err == nil {
				return onRow(c, j.Seq)
			} else if !errors.Is(err, ErrNotFound) {
				return err
			}
			old, err := lookOld(ctx, m.given, id)
			if err != nil {
				return err
			}
			return onOld(old)
		})
	})
}

// QueueStats is the figures of one queue.
type QueueStats struct {
	// Queue is empty for the jobs from Start.
	Queue                               string
	Waiting, Scheduled, Running, Failed int64
	// OldestWait is how long the job that has been due for longest has waited.
	OldestWait time.Duration
}

// Stats returns the figures of each queue that has jobs or a kind defined here,
// by name. It reads every job that has failed or not finished.
func (m *Manager) Stats(ctx context.Context) ([]QueueStats, error) {
	var counts []engine.JobCount
	if err := m.do(ctx, "job_stats", m.store, func(c run.Conn) (err error) {
		if err = m.adoptAll(ctx); err == nil {
			counts, err = m.table.Count(ctx, c, m.scope)
		}
		return err
	}); err != nil {
		return nil, err
	}
	queues := map[string]QueueStats{}
	m.mu.Lock()
	for _, name := range m.queues {
		queues[name] = QueueStats{Queue: name}
	}
	m.mu.Unlock()
	for _, n := range counts {
		q := queues[n.Queue]
		switch q.Queue = n.Queue; n.State {
		case engine.JobWaiting:
			q.Waiting, q.Scheduled, q.OldestWait = n.All-n.Early, n.Early, time.Duration(max(n.OldestWait, 0))*time.Millisecond
		case engine.JobRunning:
			q.Running = n.All
		case engine.JobFailed:
			q.Failed = n.All
		default:
			continue
		}
		queues[n.Queue] = q
	}
	return slices.SortedFunc(maps.Values(queues), func(a, b QueueStats) int { return cmp.Compare(a.Queue, b.Queue) }), nil
}

// Filter says which jobs to list.
type Filter struct {
	// State is required.
	State State
	// Queue and Kind narrow the list, unless they are empty.
	Queue, Kind string
	// After is what the last call returned as next, or empty for the first page.
	After string
	// Limit is the size of a page: 100 by default, and at most 500.
	Limit int
}

const cursorFormat = "%d_%d_%d"

// List returns a page of jobs, without their Args and Result. Next is empty on the
// last page. Finished jobs come newest first, scheduled ones soonest first, and
// waiting ones kind by kind.
func (m *Manager) List(ctx context.Context, f Filter) (list []Info, next string, err error) {
	state, known := states[f.State]
	limit := cmp.Or(f.Limit, 100)
	search := engine.Search{
		Scope: m.scope, State: state, Limit: int64(limit) + 1,
		Filter: engine.JobFilter{Queue: f.Queue, Kind: f.Kind, Early: f.State == Scheduled},
	}
	if !known {
		return nil, "", fmt.Errorf("%w: Filter.State %.40q is not a state", ErrInvalid, f.State)
	}
	if at := &search.After; f.After != "" {
		if _, err := fmt.Sscanf(f.After+"\n", cursorFormat+"\n", &at.Line, &at.Turn, &at.Seq); err != nil {
			return nil, "", fmt.Errorf("%w: Filter.After is not from List", ErrInvalid)
		}
	}
	if err := checkRange("Filter.Limit", limit, 1, 500); err != nil {
		return nil, "", err
	}
	err = m.do(ctx, "list_jobs", m.store, func(c run.Conn) error {
		if err := m.adoptAll(ctx); err != nil {
			return err
		}
		found, err := m.table.List(ctx, c, search)
		if len(found) > limit {
			last := found[limit-1]
			found, next = found[:limit], fmt.Sprintf(cursorFormat, last.Line, last.Turn, last.Seq)
		}
		for _, j := range found {
			info := infoOf(j)
			info.Result = nil
			list = append(list, info)
		}
		return err
	})
	return list, next, err
}
