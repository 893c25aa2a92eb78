package queue

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
)

// editPage is the most edits in a batch.
const editPage = 128

var (
	errHeld = errors.New("jobs: timed out waiting for a transaction that holds the job's row")
	// errPassed is an edit for an attempt that is no longer the job's.
	errPassed = fmt.Errorf("jobs: this attempt is over: a transaction has completed it already, or the job has passed to another worker: %w", fault.ErrLockLost)
)

// edit is a change to one job, made while its row is locked.
type edit struct {
	engine.Outcome
	seq int64
	// change may be called more than once. If it fails, the job stays as it was.
	// With none, the edit only frees the unique key of a job that has finished.
	change func(*Job) error
	// refusal is change's error, ErrNotFound, ErrDuplicate or errHeld.
	refusal error
}

// sendEdits applies edits in one transaction.
func (t *Table) sendEdits(ctx context.Context, c run.Conn, edits []*edit) error {
	bySeq, seqs := make(map[int64]*edit, len(edits)), make([]int64, len(edits))
	for i, e := range edits {
		bySeq[e.seq], seqs[i] = e, e.seq
	}
	return t.rows.Tx(ctx, c, func(ctx context.Context, c run.Conn) error {
		for _, e := range edits {
			e.refusal = ErrNotFound
		}
		locked, err := t.rows.Lock(ctx, c, seqs, engine.WithNotes)
		if err == nil && len(locked) < len(seqs) && !c.InTx() {
			var present []engine.Job
			present, err = t.rows.Read(ctx, c, seqs)
			for _, row := range present {
				bySeq[row.Seq].refusal = errHeld
			}
		}
		if err != nil {
			return err
		}
		var changed, ended []*Job
		for _, row := range locked {
			j, e := decode(row), bySeq[row.Seq]
			wasFinal := j.Final()
			if e.change == nil {
				if e.refusal = nil; wasFinal {
					ended = append(ended, j)
				}
				continue
			}
			if e.refusal = e.change(j); e.refusal != nil {
				continue
			}
			if changed = append(changed, j); j.UniqueKey == "" || j.Final() == wasFinal {
				continue
			}
			if j.Final() {
				ended = append(ended, j)
			} else if rival, err := t.takeUnique(ctx, c, j); err != nil {
				return err
			} else if rival != "" {
				e.refusal = ErrDuplicate
			}
		}
		held, err := t.freeUnique(ctx, c, ended...)
		if err != nil {
			return err
		}
		for _, j := range held {
			if e := bySeq[j.Seq]; e.change == nil {
				e.refusal = errHeld
			} else {
				t.freeLater(j.Seq)
			}
		}
		return t.save(ctx, c, slices.DeleteFunc(changed, func(j *Job) bool { return bySeq[j.Seq].refusal != nil }))
	})
}

// save writes locked jobs, in statements that the server has room for.
func (t *Table) save(ctx context.Context, c run.Conn, jobs []*Job) error {
	var rows []engine.Job
	size := 0
	for i, j := range jobs {
		row := j.Job
		if row.Notes = j.Noted.Encode(); bytes.Equal(row.Notes, j.Notes) || (j.Notes == nil && string(row.Notes) == "{}") {
			row.Notes = nil
		}
		rows, size = append(rows, row), size+len(row.Notes)+len(row.Output)
		if i == len(jobs)-1 || len(rows) == page || size > c.MaxPacket/4 {
			if err := t.rows.Save(ctx, c, rows); err != nil {
				return err
			}
			rows, size = nil, 0
		}
	}
	return nil
}

// edit changes a job, once no transaction holds it.
func (t *Table) edit(ctx context.Context, c run.Conn, seq int64, change func(*Job) error) error {
	return whileHeld(ctx, c, func() error { return t.tryEdit(ctx, c, seq, 0, change) })
}

// tryEdit shares a batch if it is background work. Size is the bytes that it writes.
func (t *Table) tryEdit(ctx context.Context, c run.Conn, seq int64, size int, change func(*Job) error) (err error) {
	e := &edit{seq: seq, change: change}
	if c.Background() {
		err = t.edits.Do(ctx, c, strconv.FormatInt(seq, 36), size, e)
	}
	// A job's end outlives the batches. Should one have applied it, the change finds the attempt over.
	if !c.Background() || errors.Is(err, fault.ErrClosed) {
		e = &edit{seq: seq, change: change}
		err = t.edits.Solo(ctx, c, e)
	}
	if err != nil {
		return err
	}
	return e.refusal
}

// whileHeld calls try until it meets no held row, for as long as the server would wait for one.
func whileHeld(ctx context.Context, c run.Conn, try func() error) error {
	for began := time.Now(); ; {
		err := try()
		if !errors.Is(err, errHeld) || time.Since(began) > c.LockWait {
			return err
		}
		if !group.Sleep(ctx, min(time.Millisecond+time.Since(began)/4, 250*time.Millisecond), nil) {
			return ctx.Err()
		}
	}
}

// Find returns the job with a stored id, or ErrNotFound.
func (t *Table) Find(ctx context.Context, c run.Conn, scope int64, id string, detail engine.Detail) (*Job, error) {
	rows, err := t.rows.Find(ctx, c, scope, id, detail)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		if j := decode(row); !j.expired() {
			return j, nil
		}
	}
	return nil, ErrNotFound
}

// Writing runs fn, which reads and then writes. In the caller's transaction it
// first takes the write lock, if the database has one: it could not wait for that after a read.
func (t *Table) Writing(ctx context.Context, c run.Conn, fn func() error) error {
	if !c.InTx() {
		return fn()
	}
	return t.rows.Tx(ctx, c, func(context.Context, run.Conn) error { return fn() })
}

// Cancel ends a job that is not running, and asks one that is to stop.
func (t *Table) Cancel(ctx context.Context, c run.Conn, seq int64, retention time.Duration) error {
	defer t.eachWorker((*worker).stir)
	return t.edit(ctx, c, seq, func(j *Job) error {
		switch j.State {
		case engine.JobWaiting:
			j.finish(engine.JobCanceled, millis(retention))
		case engine.JobRunning:
			j.Turn = -j.claim().Turn
		}
		return nil
	})
}

// Retry makes a job due now. One that has failed or was canceled gets its attempts back.
func (t *Table) Retry(ctx context.Context, c run.Conn, seq int64, failedRetention time.Duration) error {
	defer t.eachWorker((*worker).stir)
	return t.edit(ctx, c, seq, func(j *Job) error {
		switch {
		case j.ID == "":
			return ErrNotFound
		case !j.queued():
			return fmt.Errorf("%w: a job from Start cannot be retried", ErrWrongState)
		case j.State == engine.JobRunning || j.State == engine.JobSucceeded:
			return fmt.Errorf("%w: it is running or has succeeded", ErrWrongState)
		case j.Final():
			j.Attempts, j.Retention = 0, millis(failedRetention)
			j.wait(0)
		case j.Due > j.Now:
			j.wait(0)
		}
		return nil
	})
}

// Delete removes a finished job.
func (t *Table) Delete(ctx context.Context, c run.Conn, seq int64) error {
	return t.remove(ctx, c, seq, (*Job).Final)
}

// remove deletes a job if it may. One that has a concurrency key to pass on only
// loses its id, and is swept later.
func (t *Table) remove(ctx context.Context, c run.Conn, seq int64, may func(*Job) bool) error {
	return whileHeld(ctx, c, func() error {
		return t.transact(ctx, c, func(ctx context.Context, c run.Conn) error {
			rows, err := t.rows.Lock(ctx, c, []int64{seq}, engine.Bare)
			if err == nil && len(rows) == 0 {
				if rows, err = t.rows.Read(ctx, c, []int64{seq}); len(rows) > 0 && !c.InTx() {
					return errHeld
				} else if err == nil {
					return ErrNotFound
				}
			}
			if err != nil {
				return err
			}
			j := decode(rows[0])
			if !may(j) {
				return fmt.Errorf("%w: it has not finished; cancel it first", ErrWrongState)
			}
			if err := t.freeLeftOver(ctx, c, j); err != nil {
				return err
			}
			if j.Line == engine.LineReleasing {
				return t.rows.Unname(ctx, c, seq)
			}
			return t.rows.Remove(ctx, c, []int64{seq})
		})
	})
}
