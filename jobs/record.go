package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/inkanstore/inkanstore"
)

// A job's record is written twice: when it starts, and by whoever first knows
// how it ended. While it runs, its process holds a lock and writes progress to
// a key apart, so a process that was taken for dead can never undo that verdict.
//
// All but the record are named by a random run, not by the id, so that nothing
// of an expired job reaches a new one with the same id.
func jobKey(id string) string       { return "job:" + id } // also the watchers' channel
func progressKey(run string) string { return "progress:" + run }
func cancelKey(run string) string   { return "cancel:" + run } // also a channel

const diedText = "the job's process stopped, or lost the database"

var errSettled = errors.New("jobs: the job has ended already")

// record is a job as it is stored. Without Result and Error, it is also the
// progress key's value, and the message to watchers.
type record struct {
	Run   string `json:"run"`
	State State  `json:"state"`
	// Reports counts the writes of progress, which tells the later of two.
	Reports  int64           `json:"reports"`
	Progress Progress        `json:"progress"`
	Result   json.RawMessage `json:"result,omitempty"`
	Error    string          `json:"error,omitempty"`
	// PublicError is the only part of Error that HTTP clients see.
	PublicError string `json:"public_error,omitempty"`

	// leaseLeft is how soon a running job could turn out to have died.
	leaseLeft time.Duration
}

func (r record) status(id string) Status {
	return Status{ID: id, State: r.State, Progress: r.Progress, Result: r.Result, Error: r.Error, PublicError: r.PublicError}
}

func read(ctx context.Context, store *inkanstore.Store, id string) (job record, err error) {
	found, err := store.Get(ctx, jobKey(id), &job)
	if err == nil && !found {
		err = ErrNotFound
	}
	return job, err
}

// look is read with a running job's progress. It records the failure of one
// whose lock is no longer held.
func (m *Manager) look(ctx context.Context, id string) (record, error) {
	job, err := read(ctx, m.store, id)
	if err != nil || job.State != Running {
		return job, err
	}
	lock, alive, err := m.store.InspectLock(ctx, job.Run)
	if err == nil {
		_, err = m.store.Get(ctx, progressKey(job.Run), &job)
	}
	if err != nil {
		return record{}, err
	}
	if job.leaseLeft = lock.TTL; alive {
		return job, nil
	}
	// A job unlocks after it settles, so if it has just ended this changes nothing.
	job.State, job.Error = Failed, diedText
	if err := m.settle(ctx, id, job); err != nil {
		return record{}, err
	}
	return m.look(ctx, id)
}

// settle records how a run ended, unless that is known already. It is safe to repeat.
func (m *Manager) settle(ctx context.Context, id string, end record) error {
	var job record
	err := m.store.Update(ctx, jobKey(id), &job, m.retention, func(found bool) error {
		if !found || job.Run != end.Run || job.State != Running {
			return errSettled
		}
		job = end
		return nil
	})
	if errors.Is(err, errSettled) {
		return nil
	}
	if err != nil {
		return err
	}
	// If these fail, watchers look again by themselves, and the record lasts a lease longer.
	m.logFailure(ctx, "announce the end", m.store.Publish(ctx, jobKey(id), record{Run: end.Run, State: end.State}))
	_, err = m.store.Expire(ctx, jobKey(id), m.retention)
	m.logFailure(ctx, "set the record's expiry", err)
	return nil
}

// logFailure is for an error that has no caller to go to.
func (m *Manager) logFailure(ctx context.Context, action string, err error) {
	if err != nil && !errors.Is(err, inkanstore.ErrClosed) && !errors.Is(err, context.Canceled) {
		m.logger.WarnContext(ctx, "jobs: could not "+action, "error", err)
	}
}
