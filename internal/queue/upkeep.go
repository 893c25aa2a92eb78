package queue

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"

	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// rescue ends the attempts of every process whose lease has run out.
func (t *Table) rescue(ctx context.Context, c run.Conn) error {
	// A process has its lease before it has a job, so this must be read first.
	lines, err := t.rows.Workers(ctx, c)
	if err != nil || len(lines) == 0 {
		return err
	}
	from, to := crewSpace.Range()
	leases, err := t.core.Locks.List(ctx, t.core.Tables[core.LocksTable].Background(), from, to)
	for i := 0; i < len(lines) && err == nil; i++ {
		if name := leaseName(lines[i]); !slices.ContainsFunc(leases, func(l engine.LockInfo) bool { return l.Name == name }) {
			err = t.bury(ctx, c, lines[i])
		}
	}
	return err
}

// bury counts a death for each job in a dead worker's line. It leaves those that
// are held, as by a transaction that is about to commit their success.
func (t *Table) bury(ctx context.Context, c run.Conn, line int64) error {
	defer t.eachWorker((*worker).stir)
	search := engine.Search{First: line, Last: line, MaxTurn: math.MaxInt64, Limit: editPage}
	for {
		rows, err := t.rows.Search(ctx, c, search)
		if err != nil || len(rows) == 0 {
			return err
		}
		progress, err := t.progressOf(ctx, rows)
		if err != nil {
			return err
		}
		// If any has just one attempt left, it must not meet the culprit again.
		lastChance := slices.ContainsFunc(rows, func(row engine.Job) bool { return row.Attempts+1 == row.MaxAttempts })
		edits := make([]*edit, len(rows))
		for i, row := range rows {
			edits[i] = &edit{seq: row.Seq, change: func(j *Job) error {
				if j.Line != line {
					return errPassed
				}
				j.takeProgress(progress[j.Seq])
				j.Noted.Suspect = lastChance || j.Noted.Deaths > 0
				j.settle(Verdict{Ending: Death}, j.Retention, j.Retention)
				return nil
			}}
		}
		if err := t.transact(ctx, c, func(ctx context.Context, c run.Conn) error { return t.sendEdits(ctx, c, edits) }); err != nil {
			return err
		}
		last := rows[len(rows)-1]
		search.After = engine.Place{Line: line, Turn: last.Turn, Seq: last.Seq}
	}
}

// progressOf returns the JSON of what running jobs have reported, by their Seq.
func (t *Table) progressOf(ctx context.Context, rows []engine.Job) (map[int64][]byte, error) {
	var names []string
	seqs, progress := map[string]int64{}, map[int64][]byte{}
	for _, row := range rows {
		if row.State == engine.JobRunning {
			name := progressName((&Job{Job: row}).claim())
			names, seqs[name] = append(names, name), row.Seq
		}
	}
	err := t.core.KV.GetAll(ctx, t.core.Tables[core.StoreTable].Background(), names, func(name string, value []byte) { progress[seqs[name]] = value })
	return progress, err
}

func (j *Job) takeProgress(raw []byte) {
	var reported Progress
	if json.Unmarshal(raw, &reported) == nil {
		j.Noted.Progress = reported
	}
}

// Sweep implements [core.Part]. It also does what workers do, for a table that has none.
func (t *Table) Sweep(ctx context.Context, c run.Conn, limit int64) (deleted int64, err error) {
	failure := errors.Join(t.rescue(ctx, c), t.dispatchAll(ctx, c))
	_, now, err := t.rows.Peek(ctx, c, dispatchLines)
	for line := engine.JobSucceeded; line <= engine.JobCanceled && err == nil; {
		var n int
		if deleted+page <= limit {
			n, err = t.purge(ctx, c, line, now)
		}
		if deleted += int64(n); n == 0 {
			line++
		}
	}
	return deleted, errors.Join(failure, err)
}

// purge deletes one page of a line's expired jobs.
func (t *Table) purge(ctx context.Context, c run.Conn, line, now int64) (deleted int, _ error) {
	expired, err := t.rows.Search(ctx, c, engine.Search{First: line, Last: line, MaxTurn: now, Limit: page})
	if err != nil || len(expired) == 0 {
		return 0, err
	}
	err = t.transact(ctx, c, func(ctx context.Context, c run.Conn) error {
		rows, err := t.rows.Lock(ctx, c, engine.Seqs(expired), engine.Bare)
		rows = slices.DeleteFunc(rows, func(row engine.Job) bool { return row.Line != line || row.Turn > now })
		if deleted = len(rows); err != nil || deleted == 0 {
			return err
		}
		jobs := make([]*Job, len(rows))
		for i, row := range rows {
			jobs[i] = decode(row)
		}
		if _, err := t.freeUnique(ctx, c, jobs...); err != nil {
			return err
		}
		return t.rows.Remove(ctx, c, engine.Seqs(rows))
	})
	if err != nil {
		return 0, err
	}
	return deleted, nil
}
