package queue

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

const (
	// page is the most jobs of a line that one transaction of upkeep moves.
	page = 400
	// dispatchMark is locked by whoever dispatches.
	dispatchMark = "dispatch"
	// retryKey is the milliseconds until a key whose next job was held is looked at again.
	retryKey = 50
)

// dispatchLines are the lines whose jobs the dispatcher moves on when their turn has come.
var dispatchLines = []engine.Share{{Line: engine.LineReleasing, Count: 1}, {Line: engine.LineTimed, Count: 1}}

// key is what one dispatch knows of a concurrency key.
type key struct {
	// trigger is a job that arrived at the key or left it, or nil if the key must be left alone.
	trigger *Job
	limit   int64
}

// dispatch moves on the jobs that have come due, and hands out concurrency keys.
//
// One process does this at a time, and nothing else changes who has a key. A job
// that finishes only leaves word, in its own commit, so no wake-up is ever lost.
func (t *Table) dispatch(ctx context.Context, c run.Conn) (moved int, err error) {
	err = t.transact(ctx, c, func(ctx context.Context, c run.Conn) error {
		moved = 0
		mark, err := t.rows.TakeMark(ctx, c, engine.Mark{Name: dispatchMark})
		var due []engine.Job
		for i := 0; i < len(dispatchLines) && err == nil; i++ {
			var some []engine.Job
			line := dispatchLines[i].Line
			some, err = t.rows.Search(ctx, c, engine.Search{First: line, Last: line, MaxTurn: mark.Now, Limit: page})
			due = append(due, some...)
		}
		if err != nil || len(due) == 0 {
			return err
		}
		locked, err := t.lock(ctx, c, engine.Seqs(due))
		if err != nil {
			return err
		}
		jobs, keys := moveOn(due, locked)
		if moved = len(jobs); len(jobs) > 0 {
			err = t.save(ctx, c, jobs)
		}
		if err != nil {
			return err
		}
		return t.admit(ctx, c, keys)
	})
	return moved, err
}

// lock returns those of some jobs that no transaction holds.
func (t *Table) lock(ctx context.Context, c run.Conn, seqs []int64) (map[int64]*Job, error) {
	locked := make(map[int64]*Job, len(seqs))
	for some := range slices.Chunk(seqs, engine.MaxList) {
		rows, err := t.rows.Lock(ctx, c, some, engine.WithNotes)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			locked[row.Seq] = decode(row)
		}
	}
	return locked, nil
}

// moveOn takes due jobs to their next lines, and returns them and the keys that they touch.
func moveOn(due []engine.Job, locked map[int64]*Job) (jobs []*Job, keys map[int64]key) {
	keys = map[int64]key{}
	for _, row := range due {
		j := locked[row.Seq]
		switch {
		case j == nil || j.Line != row.Line || j.Turn > j.Now:
			if j == nil && row.LimitKey != "" && !decode(row).admitted() {
				keys[decode(row).gate()] = key{} // it may be next, and comes up again by itself
			}
			continue
		case j.Final():
			j.file()
		case j.LimitKey == "" || j.admitted():
			j.makeReady()
			jobs = append(jobs, j)
			continue
		default:
			j.Line, j.Gate = engine.LineBlocked, j.gate()+1
		}
		jobs = append(jobs, j)
		if k, seen := keys[j.gate()]; !seen || k.trigger != nil {
			keys[j.gate()] = key{trigger: j, limit: max(k.limit, j.Limit)}
		}
	}
	return jobs, keys
}

// admit makes ready the first jobs that wait for each key, as far as their limits allow.
func (t *Table) admit(ctx context.Context, c run.Conn, keys map[int64]key) error {
	var shares []engine.Share
	for gate, k := range keys {
		if k.trigger != nil {
			shares = append(shares, engine.Share{Line: gate, Count: k.limit})
		}
	}
	if len(shares) == 0 {
		return nil
	}
	places, err := t.rows.AtGates(ctx, c, shares)
	if err != nil {
		return err
	}
	slices.SortFunc(places, func(a, b engine.Place) int { return cmp.Compare(a.Seq, b.Seq) })
	holders := map[int64]int64{}
	var waiters []int64
	for _, p := range places {
		if p.Line%2 == 0 {
			holders[p.Line]++
		} else {
			waiters = append(waiters, p.Seq)
		}
	}
	locked, err := t.lock(ctx, c, waiters)
	if err != nil {
		return err
	}
	changed := map[int64]*Job{}
	for _, p := range places {
		gate := p.Line - 1
		j, trigger := locked[p.Seq], keys[gate].trigger
		switch {
		case trigger == nil:
		case j == nil || j.Gate != p.Line:
			// The next job is held, perhaps by a cancel that will roll back. The trigger comes up again.
			if trigger.Line, trigger.Turn = engine.LineTimed, trigger.Now+retryKey; trigger.Final() {
				trigger.Line = engine.LineReleasing
			}
			if changed[trigger.Seq] == nil {
				changed[trigger.Seq] = trigger
			}
			delete(keys, gate)
		case holders[gate] >= j.Limit:
			delete(keys, gate)
		default:
			holders[gate]++
			j.Gate, changed[j.Seq] = gate, j
			j.makeReady()
		}
	}
	return t.save(ctx, c, slices.Collect(maps.Values(changed)))
}

// dispatchAll dispatches what was due when it was called, and so ends even if jobs keep
// coming up. It reads first, so that with nothing to do it writes nothing.
func (t *Table) dispatchAll(ctx context.Context, c run.Conn) error {
	for began := int64(0); ; {
		heads, now, err := t.rows.Peek(ctx, c, dispatchLines)
		began = cmp.Or(began, now)
		if err != nil || !slices.ContainsFunc(heads, func(p engine.Place) bool { return p.Turn <= began }) {
			return err
		}
		if moved, err := t.dispatch(ctx, c); moved < page || err != nil {
			return err
		}
	}
}
