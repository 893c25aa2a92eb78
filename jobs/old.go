package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/queue"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Before it had tables, the package kept each job's record under a key in the
// store. A job that has finished is copied into the table. One that an old process
// still runs is read and cancelled where it is, until it has finished too. The keys
// are left to expire, because old processes read them.
const oldJobKey = "job:"

// oldRecord is such a record. While the job runs, it holds the lock that Run
// names, and has its progress under another key.
type oldRecord struct {
	Run         string          `json:"run"`
	State       State           `json:"state"`
	Reports     int64           `json:"reports"`
	Progress    queue.Progress  `json:"progress"`
	Result      json.RawMessage `json:"result,omitempty"`
	Error       string          `json:"error,omitempty"`
	PublicError string          `json:"public_error,omitempty"`
}

// checkNotOld returns ErrExists if an old record has the id.
func checkNotOld(ctx context.Context, store *inkanstore.Store, id string) error {
	found, err := store.Get(ctx, oldJobKey+id, nil)
	if found {
		return ErrExists
	}
	return err
}

// lookOld returns an old record, or ErrNotFound. Outside a transaction it records the
// failure of a job whose lock is no longer held, as its own release would.
func lookOld(ctx context.Context, store *inkanstore.Store, id string) (old oldRecord, _ error) {
	found, err := store.Get(ctx, oldJobKey+id, &old)
	if err == nil && !found {
		err = ErrNotFound
	}
	// A transaction's snapshot may be older than the lock's last renewal.
	if err != nil || old.State != Running || run.InTx(viewOf(store).DB) {
		return old, err
	}
	alive, err := store.IsLocked(ctx, old.Run)
	if err == nil {
		_, err = store.Get(ctx, "progress:"+old.Run, &old)
	}
	if err != nil || alive {
		return old, err
	}
	// A job unlocks after it has written its end, so if it has just ended this changes nothing.
	var latest oldRecord
	err = store.Update(ctx, oldJobKey+id, &latest, 0, func(found bool) error {
		if !found {
			return ErrNotFound
		}
		if latest.State == Running && latest.Run == old.Run {
			latest.State, latest.Error, latest.Progress = Failed, queue.DiedText, old.Progress
		}
		return nil
	})
	return latest, err
}

// adopt returns the job of an old record, or ErrNotFound. If it has finished, it gets a row.
func (m *Manager) adopt(ctx context.Context, c run.Conn, id string) (*queue.Job, error) {
	old, err := lookOld(ctx, m.store, id)
	if err != nil {
		return nil, err
	}
	j := &queue.Job{Noted: queue.Notes{Progress: old.Progress}}
	j.Scope, j.State, j.Output, j.Attempts, j.MaxAttempts = m.scope, states[old.State], old.Result, 1, 1
	if old.State == Failed {
		j.Noted.Failures = []queue.Failure{{Attempt: 1, Error: old.Error, Public: old.PublicError}}
	}
	if err := name(j, id); err != nil || !old.State.Final() {
		return j, err
	}
	left, found, err := m.store.TTL(ctx, oldJobKey+id)
	if found {
		err = m.table.Import(ctx, c, j, left)
	}
	if errors.Is(err, ErrExists) { // another process was quicker
		return j, nil
	}
	return j, err
}

// adoptAll adopts every old record, so that lists have them. It does so once in a
// process, unless it meets a job that is still running. A record under a hashed
// key does not tell its id, and is adopted when it is asked for.
func (m *Manager) adoptAll(ctx context.Context) error {
	if _, done := m.table.Adopted.Load(m.scope); done {
		return nil
	}
	v, running := viewOf(m.store), false
	conn, err := v.Route(ctx, core.StoreTable)
	if err != nil {
		return err
	}
	from, _ := v.Space.Encode("", oldJobKey) // these are valid keys
	to, _ := v.Space.Encode("", "job;")
	for more := true; more; {
		page, err := v.Core.KV.Keys(ctx, conn, from, to)
		if err != nil {
			return err
		}
		for _, key := range page {
			from = key
			key, _ = v.Space.Decode(key)
			seen, err := m.look(ctx, strings.TrimPrefix(key, oldJobKey), engine.Bare)
			if err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
			running = running || (err == nil && seen.Seq == 0 && !seen.Final())
		}
		more = len(page) == engine.MaxList
	}
	if !running {
		m.table.Adopted.Store(m.scope, true)
	}
	return nil
}

// cancelOld tells an old process to stop a job, in the way that it listens for.
func (m *Manager) cancelOld(ctx context.Context, old oldRecord) error {
	if old.State != Running {
		return nil
	}
	key := "cancel:" + old.Run
	if err := m.given.Set(ctx, key, true, m.settings.Lease+m.settings.Retention); err != nil {
		return err
	}
	return m.given.Publish(ctx, key, true)
}

// deleteOld keeps a deleted job from being adopted again. It looks first, because
// deleting a missing key in a transaction would lock its neighbours.
func (m *Manager) deleteOld(ctx context.Context, id string) error {
	if err := checkNotOld(ctx, m.given, id); !errors.Is(err, ErrExists) {
		return err
	}
	return m.given.Delete(ctx, oldJobKey+id)
}
