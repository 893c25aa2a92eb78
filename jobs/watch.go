package jobs

import (
	"context"
	"errors"
	"iter"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/queue"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Get returns a job's status, or [ErrNotFound].
func (m *Manager) Get(ctx context.Context, id string) (Status, error) {
	seen, err := m.look(ctx, id, engine.WithResult)
	if err != nil {
		return Status{}, err
	}
	return statusOf(seen.Job), nil
}

// Inspect is Get with all that is known of the job.
func (m *Manager) Inspect(ctx context.Context, id string) (Info, error) {
	seen, err := m.look(ctx, id, engine.WithArgs)
	if err != nil {
		return Info{}, err
	}
	return infoOf(seen.Job), nil
}

func (m *Manager) look(ctx context.Context, id string, detail engine.Detail) (seen *queue.Sight, err error) {
	err = m.do(ctx, "get_job", m.store, func(c run.Conn) error {
		key, err := stored("the job's id", id)
		if err != nil {
			return err
		}
		if seen, err = m.table.Look(ctx, c, m.scope, key, detail); errors.Is(err, ErrNotFound) {
			seen = new(queue.Sight)
			seen.Job, err = m.adopt(ctx, c, id)
		}
		return err
	})
	return seen, err
}

// Watch yields a job's status now, and then after each change, from any process.
// Changes that follow each other closely may come as one. It ends after a final
// state or an error, such as [ErrNotFound] or the context's. A job that has ended
// already yields its end.
func (m *Manager) Watch(ctx context.Context, id string) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		err := m.follow(ctx, id, func(status Status, changed bool) bool { return !changed || yield(status, nil) })
		if err != nil {
			yield(Status{}, err)
		}
	}
}

// follow tells of each look at a job, until the job has finished or tell returns false.
func (m *Manager) follow(ctx context.Context, id string, tell func(status Status, changed bool) bool) error {
	var last Status
	for seq := int64(0); ; {
		seen, err := m.look(ctx, id, engine.WithResult)
		if err != nil {
			return err
		}
		if seq != 0 && seq != seen.Seq {
			return ErrNotFound // it was deleted, and the id is another job's
		}
		status := statusOf(seen.Job)
		if !tell(status, status.State != last.State || status.Progress != last.Progress) || status.State.Final() {
			return nil
		}
		if last, seq = status, seen.Seq; seq == 0 { // it has no row
			group.Sleep(ctx, viewOf(m.store).Core.Config.Poll, nil)
		} else {
			m.table.Await(ctx, seen)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}
