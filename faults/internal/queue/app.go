// Package queue enqueues and works jobs from several apps at once, and then checks
// the queue's guarantees against the rows that the jobs wrote.
package queue

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/jobs"
)

// Lease is how long a worker may be silent before its jobs pass to another.
const Lease = 2 * time.Second

// Ending is how a job comes to its success.
type Ending int

const (
	// Returns writes its row and then returns, so it may write several.
	Returns Ending = iota
	// InTransaction writes its row in [jobs.Job.Transaction].
	InTransaction
	// Completes writes its row in a transaction that ignores the job's context, so
	// nothing but [jobs.Job.Complete] can stop a worker that has lost the job.
	Completes
	endings
)

// Where a job that Completes can be paused.
const (
	BeforeComplete = "before Complete"
	AfterComplete  = "after Complete"
)

// Args is a job's.
type Args struct {
	Number int
	// Key, unless it is empty, has a limit of 1.
	Key    string
	Ending Ending
	// Stumbles fails the first attempt, after it has written its row.
	Stumbles bool
}

// Effect is the row that a job writes. No index keeps it from writing two.
type Effect struct {
	ID  int64
	Job int `gorm:"index"`
}

// Queue is the calls that are under load, so that a test can put broken ones in their place.
type Queue interface {
	// Enqueue is in tx, unless that is nil.
	Enqueue(ctx context.Context, tx *gorm.DB, args Args) error
	Transaction(ctx context.Context, job *jobs.Job[Args], fn func(*gorm.DB) error) error
}

type sound struct{ kind *jobs.Kind[Args] }

func (q sound) Enqueue(ctx context.Context, tx *gorm.DB, args Args) error {
	var opts []jobs.EnqueueOption
	if args.Key != "" {
		opts = append(opts, jobs.Limit(args.Key, 1))
	}
	if tx != nil {
		q.kind = q.kind.WithTx(tx)
	}
	_, err := q.kind.Enqueue(ctx, args, opts...)
	return err
}

func (sound) Transaction(ctx context.Context, job *jobs.Job[Args], fn func(*gorm.DB) error) error {
	return job.Transaction(ctx, fn)
}

// App is one process's view of the queue. It works once its Manager is told to.
type App struct {
	DB      *gorm.DB
	Manager *jobs.Manager
	Queue   Queue
	// Pause is called by each job that Completes, at both places.
	Pause func(place string, job Args)
}

// NewApp defines the load's kind of job on a database that has the plugin.
func NewApp(db *gorm.DB) (*App, error) {
	manager, err := jobs.New(inkanstore.From(db), jobs.WithLease(Lease), jobs.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return nil, err
	}
	app := &App{DB: db, Manager: manager, Pause: func(string, Args) {}}
	// No fault lasts for so many attempts.
	app.Queue = sound{jobs.Define(manager, "load", app.run, jobs.MaxAttempts(1000), jobs.Backoff(func(int) time.Duration { return 20 * time.Millisecond }))}
	return app, nil
}

func (a *App) run(ctx context.Context, job *jobs.Job[Args]) error {
	write := func(db *gorm.DB) error {
		time.Sleep(rand.N(10 * time.Millisecond)) // for jobs that run at once to overtake each other
		err := db.Create(&Effect{Job: job.Args.Number}).Error
		if err == nil && job.Args.Stumbles && job.Attempt == 1 {
			return errors.New("stumbled")
		}
		return err
	}
	switch job.Args.Ending {
	case Returns:
		return write(a.DB.WithContext(ctx))
	case InTransaction:
		return a.Queue.Transaction(ctx, job, write)
	default:
		return a.DB.Transaction(func(tx *gorm.DB) error {
			if err := write(tx); err != nil {
				return err
			}
			a.Pause(BeforeComplete, job.Args)
			if err := job.Complete(context.WithoutCancel(ctx), tx); err != nil {
				return err
			}
			a.Pause(AfterComplete, job.Args)
			return nil
		})
	}
}
