package queue

import (
	"context"
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
	"errors"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/sched"
)

var idText = base32.HexEncoding.WithPadding(base32.NoPadding)

// NewID returns an id of 80 random bits behind the time. The time keeps new ids
// together in their index.
func NewID() string {
	var id [16]byte
	binary.BigEndian.PutUint64(id[:], uint64(time.Now().UnixMilli())<<16)
	rand.Read(id[6:]) // never fails
	return idText.EncodeToString(id[:])
}

// Request is a job to enqueue.
type Request struct {
	Job
	// Chosen is set if the app chose the id, so that it may be taken.
	Chosen bool
	// The job is due at At, or if that is zero, after Delay.
	At    time.Time
	Delay time.Duration
}

func (r *Request) row() *engine.NewJob {
	j := r.Job
	j.State, j.Due = engine.JobWaiting, millis(r.Delay)
	fromNow := int64(1)
	if !r.At.IsZero() {
		j.Due, fromNow = r.At.Add(time.Millisecond-1).UnixMilli(), 0
	}
	j.requeue()
	row := j.newRow(fromNow, fromNow)
	row.Chosen = r.Chosen
	return row
}

func (j *Job) newRow(dueFromNow, turnFromNow int64) *engine.NewJob {
	row := &engine.NewJob{Job: j.Job, DueFromNow: dueFromNow, TurnFromNow: turnFromNow}
	if n := j.Noted; n.LongID != "" || n.Tick != 0 || j.Final() {
		row.Notes = n.Encode()
	}
	return row
}

// Enqueue adds a job. If its unique key is taken, it returns the id of the job that has it.
func (t *Table) Enqueue(ctx context.Context, c run.Conn, r *Request) (rival string, err error) {
	defer t.eachWorker((*worker).stir)
	switch {
	case r.Chosen:
		err = t.withID(ctx, c, &r.Job, func() (err error) {
			rival, err = t.enqueueAlone(ctx, c, r)
			return err
		})
	case r.UniqueKey != "":
		rival, err = t.enqueueAlone(ctx, c, r)
	default:
		err = t.inserts.Do(ctx, c, r.ID, len(r.Args), r.row())
	}
	return rival, err
}

// enqueueAlone is for a job that may have to wait for a rival's transaction, which no batch should.
func (t *Table) enqueueAlone(ctx context.Context, c run.Conn, r *Request) (rival string, err error) {
	if r.UniqueKey == "" {
		_, err = t.add(ctx, c, r.row())
		return "", err
	}
	if rival, err = t.rows.Rival(ctx, c, &r.Job.Job, r.uniqueMark()); rival != "" || err != nil {
		return rival, err
	}
	err = t.transact(ctx, c, func(ctx context.Context, c run.Conn) (err error) {
		rival, err = t.insertUnique(ctx, c, r)
		return err
	})
	return rival, err
}

// insertUnique adds a job in a transaction, unless it has a unique key that is taken.
func (t *Table) insertUnique(ctx context.Context, c run.Conn, r *Request) (rival string, err error) {
	if r.UniqueKey != "" {
		if rival, err = t.takeUnique(ctx, c, &r.Job); rival != "" || err != nil {
			return rival, err
		}
	}
	seq, err := t.rows.Add(ctx, c, r.row())
	if seq != 0 || err != nil {
		return "", err
	}
	if _, err := t.freeUnique(ctx, c, &r.Job); err != nil { // the caller's transaction may yet commit
		return "", err
	}
	return "", ErrExists
}

// add inserts a job by itself, and returns its Seq or ErrExists.
func (t *Table) add(ctx context.Context, c run.Conn, row *engine.NewJob) (seq int64, err error) {
	err = sched.Alone(ctx, c, run.Solo, func(ctx context.Context, c run.Conn) (err error) {
		seq, err = t.rows.Add(ctx, c, row)
		return err
	})
	if err == nil && seq == 0 {
		err = ErrExists
	}
	return seq, err
}

// withID calls insert, and once more if the id was only taken by a job that has expired.
//
// The caller's transaction looks first, or an insert that met the id would hold that job until the commit.
func (t *Table) withID(ctx context.Context, c run.Conn, j *Job, insert func() error) error {
	if !c.InTx() {
		if err := insert(); !errors.Is(err, ErrExists) {
			return err
		}
	}
	rows, err := t.rows.Find(ctx, c, j.Scope, j.ID, engine.Bare)
	if len(rows) > 0 {
		if !decode(rows[0]).expired() {
			return ErrExists
		}
		err = t.remove(ctx, c, rows[0].Seq, (*Job).expired)
	}
	if err != nil && !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrWrongState) {
		return err
	}
	return insert()
}

// Import adds a job that has finished, and that is to be kept for a while longer.
func (t *Table) Import(ctx context.Context, c run.Conn, j *Job, left time.Duration) error {
	_, now, err := t.rows.Peek(ctx, c, []engine.Share{{Line: engine.LineTimed}})
	if err != nil {
		return err
	}
	j.Now, j.Due = now, now
	for i := range j.Noted.Failures {
		j.Noted.Failures[i].At = now
	}
	j.finish(j.State, millis(left))
	return t.withID(ctx, c, j, func() error {
		_, err := t.add(ctx, c, j.newRow(0, 0))
		return err
	})
}
