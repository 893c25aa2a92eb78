package queue

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
)

// A watcher looks again when the job's lease would run out, or when it is due,
// but within these bounds. The upper one also keeps an event stream from falling silent.
const (
	minLookPause = 10 * time.Millisecond
	maxLookPause = 15 * time.Second
)

// Sight is a job as it was seen, with the latest progress of one that runs.
type Sight struct {
	*Job
	reported []byte
	// fresh is how long nothing can change without a write.
	fresh time.Duration
}

// Look returns a job. If its process has died, it records that first.
func (t *Table) Look(ctx context.Context, c run.Conn, scope int64, id string, detail engine.Detail) (*Sight, error) {
	for buried := false; ; buried = true {
		j, err := t.Find(ctx, c, scope, id, detail)
		if err != nil {
			return nil, err
		}
		seen := &Sight{Job: j, fresh: maxLookPause}
		if j.State == engine.JobWaiting && j.Due > j.Now {
			seen.fresh = time.Duration(min(j.Due-j.Now, maxLookPause.Milliseconds())) * time.Millisecond
		}
		if j.State != engine.JobRunning {
			return seen, nil
		}
		if err := t.resolve(ctx); err != nil {
			return nil, err
		}
		leases, err := t.core.Locks.Inspect(ctx, t.core.Tables[core.LocksTable].Background(), leaseName(j.Line))
		if err != nil {
			return nil, err
		}
		if len(leases) > 0 || buried {
			if seen.fresh = t.core.Config.Poll; len(leases) > 0 {
				seen.fresh = leases[0].Left
			}
			seen.reported, err = t.core.KV.Get(ctx, t.core.Tables[core.StoreTable].Background(), progressName(j.claim()))
			j.takeProgress(seen.reported)
			return seen, err
		}
		if err := t.bury(ctx, t.route.Background(), j.Line); err != nil {
			return nil, err
		}
	}
}

// watching is the sights that watchers here wait to see outdated. One poll serves them all.
type watching struct {
	mu      sync.Mutex
	waiting map[*Sight]chan struct{}
	polling bool
	changed time.Time // when a watcher last came or came back
}

// Await returns when a job may no longer be as it was seen, or false when ctx has ended.
func (t *Table) Await(ctx context.Context, seen *Sight) bool {
	w, wake := &t.watching, signal()
	defer context.AfterFunc(t.core.Group.Context(), func() { group.Nudge(wake) })()
	w.mu.Lock()
	if w.waiting == nil {
		w.waiting = map[*Sight]chan struct{}{}
	}
	w.waiting[seen], w.changed = wake, time.Now()
	w.polling = w.polling || t.core.Group.Go(t.pollWatched)
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.waiting, seen)
	}()
	return group.Sleep(ctx, min(max(seen.fresh, minLookPause), maxLookPause), wake)
}

func (t *Table) pollWatched() {
	w, ctx := &t.watching, t.core.Group.Context()
	for pause := minLookPause; group.Sleep(ctx, pause, nil); {
		w.mu.Lock()
		waiting, changed := maps.Clone(w.waiting), w.changed
		w.polling = len(waiting) > 0
		w.mu.Unlock()
		if len(waiting) == 0 {
			return
		}
		began := time.Now()
		for some := range slices.Chunk(slices.Collect(maps.Keys(waiting)), engine.MaxList) {
			for _, seen := range t.outdated(ctx, some) {
				group.Nudge(waiting[seen])
			}
		}
		pause = max(t.pollPause(changed), minLookPause, min(4*time.Since(began), time.Second))
	}
}

// outdated returns the sights that are. After a failure that is all of them, so that their watchers meet it too.
func (t *Table) outdated(ctx context.Context, sights []*Sight) []*Sight {
	seqs := make([]int64, len(sights))
	for i, seen := range sights {
		seqs[i] = seen.Seq
	}
	rows, err := t.rows.Read(ctx, t.route.Background(), seqs)
	if err != nil {
		return sights
	}
	progress, err := t.progressOf(ctx, rows)
	places := map[engine.Place]bool{}
	for _, row := range rows {
		places[engine.Place{Line: row.Line, Turn: row.Turn, Seq: row.Seq}] = true
	}
	return slices.DeleteFunc(sights, func(seen *Sight) bool {
		return err == nil && places[engine.Place{Line: seen.Line, Turn: seen.Turn, Seq: seen.Seq}] && bytes.Equal(progress[seen.Seq], seen.reported)
	})
}
