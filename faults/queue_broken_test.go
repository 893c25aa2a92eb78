package faults

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/faults/internal/dialect"
	"github.com/inkanstore/inkanstore/faults/internal/queue"
	"github.com/inkanstore/inkanstore/jobs"
)

// TestQueueCheckersCatch shows that the queue's checks can fail. Each queue has one flaw.
func TestQueueCheckersCatch(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flawed func(*queue.App) queue.Queue
		want   error
	}{
		"a lost job":               {func(a *queue.App) queue.Queue { return &lostJob{Queue: a.Queue} }, queue.ErrLost},
		"an ignored transaction":   {func(a *queue.App) queue.Queue { return eagerEnqueue{a.Queue} }, queue.ErrPhantom},
		"a row that commits alone": {func(a *queue.App) queue.Queue { return splitCommit{a.Queue, a.DB} }, queue.ErrTwice},
		"an ignored limit":         {func(a *queue.App) queue.Queue { return noLimit{a.Queue} }, queue.ErrOrder},
	} {
		t.Run(name, func(t *testing.T) {
			onEngines(t, func(t *testing.T, d dialect.Dialect) {
				dsn := d.Database(t)
				l := queue.New(t, dsn, dsn, dsn)
				var working sync.WaitGroup
				t.Cleanup(working.Wait)
				for _, app := range l.Apps {
					app.Queue = c.flawed(app)
					working.Go(func() { assert.NoError(t, app.Manager.Work(t.Context())) })
				}
				l.Start(seed)
				l.AwaitProgress(200)
				require.ErrorIs(t, l.Check(), c.want)
			})
		})
	}
}

type lostJob struct {
	queue.Queue
	sometimes
}

func (q *lostJob) Enqueue(ctx context.Context, tx *gorm.DB, args queue.Args) error {
	if q.strikes() {
		return nil
	}
	return q.Queue.Enqueue(ctx, tx, args)
}

// eagerEnqueue does not wait for the transaction to commit.
type eagerEnqueue struct{ queue.Queue }

func (q eagerEnqueue) Enqueue(ctx context.Context, _ *gorm.DB, args queue.Args) error {
	return q.Queue.Enqueue(ctx, nil, args)
}

// splitCommit commits the job's row apart from its success.
type splitCommit struct {
	queue.Queue
	db *gorm.DB
}

func (q splitCommit) Transaction(_ context.Context, _ *jobs.Job[queue.Args], fn func(*gorm.DB) error) error {
	return fn(q.db)
}

type noLimit struct{ queue.Queue }

func (q noLimit) Enqueue(ctx context.Context, tx *gorm.DB, args queue.Args) error {
	args.Key = ""
	return q.Queue.Enqueue(ctx, tx, args)
}
