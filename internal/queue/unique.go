package queue

import (
	"context"
	"slices"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

func (j *Job) uniqueMark() string { return markName("unique", j.Scope, j.Kind, j.UniqueKey) }

// takeUnique gives a job its unique key, or returns the id of the job that has it.
func (t *Table) takeUnique(ctx context.Context, c run.Conn, j *Job) (rival string, _ error) {
	ours := engine.Mark{Name: j.uniqueMark(), JobID: j.ID, Number: random()}
	mark, err := t.rows.TryMark(ctx, c, ours)
	if err != nil || mark.Number == ours.Number {
		return "", err
	}
	if left, err := t.leftOver(ctx, c, j, mark); !left || err != nil {
		return mark.JobID, err
	}
	if _, err = t.rows.DropMarks(ctx, c, []engine.Mark{mark}); err == nil {
		_, err = t.rows.TakeMark(ctx, c, ours)
	}
	return "", err
}

// leftOver reports whether the locked mark of j's unique key has no unfinished job. That happens
// if the mark was held when its job ended, or the app commits after a call failed between the two.
func (t *Table) leftOver(ctx context.Context, c run.Conn, j *Job, mark engine.Mark) (bool, error) {
	if j.Seq != 0 && j.ID == mark.JobID { // j had finished, and is being retried
		return true, nil
	}
	rows, err := t.rows.Find(ctx, c, j.Scope, mark.JobID, engine.Bare)
	if err != nil || (len(rows) > 0 && !decode(rows[0]).Final() && decode(rows[0]).uniqueMark() == mark.Name) {
		return false, err
	}
	// The caller's snapshot may be older than the job. Then it does not have the mark either.
	seen, err := t.rows.ReadMark(ctx, c, mark.Name)
	return seen.Number == mark.Number, err
}

// freeUnique drops the marks that jobs have for their unique keys, and returns the jobs whose marks
// are held. It does not wait: whoever enqueues a duplicate may go on to wait for the job's own transaction.
func (t *Table) freeUnique(ctx context.Context, c run.Conn, jobs ...*Job) (held []*Job, _ error) {
	var marks []engine.Mark
	for _, j := range jobs {
		if j.UniqueKey != "" {
			marks = append(marks, engine.Mark{Name: j.uniqueMark(), JobID: j.ID})
		}
	}
	if len(marks) == 0 {
		return nil, nil
	}
	names, err := t.rows.DropMarks(ctx, c, marks)
	for _, j := range jobs {
		if len(names) > 0 && slices.Contains(names, j.uniqueMark()) {
			held = append(held, j)
		}
	}
	return held, err
}

// freeLater drops a finished job's mark once it is not held. Until then, a transaction
// whose snapshot is older than the job's end takes the key for taken.
func (t *Table) freeLater(seq int64) {
	t.core.Group.Go(func() {
		_ = t.edit(t.core.Group.Context(), t.route.Background(), seq, nil) // or else it goes with the job
	})
}

// freeLeftOver is freeUnique for a finished job, which seldom has a mark. It looks first,
// or the caller's transaction would lock the gap where that was.
func (t *Table) freeLeftOver(ctx context.Context, c run.Conn, j *Job) error {
	if j.UniqueKey == "" {
		return nil
	}
	if mark, err := t.rows.ReadMark(ctx, c, j.uniqueMark()); err != nil || mark.JobID != j.ID {
		return err
	}
	_, err := t.freeUnique(ctx, c, j)
	return err
}
