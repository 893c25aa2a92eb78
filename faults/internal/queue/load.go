package queue

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/faults/internal/load"
	"github.com/inkanstore/inkanstore/faults/internal/local"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

const (
	// seats is how many callers of an app enqueue at once. Half of them use keys of their own.
	seats = 8
	// burst is how many jobs each enqueues in a turn, so that its key has a backlog.
	burst = 3
	// keyTurns is how long a key is used, which bounds that backlog on a slow machine.
	keyTurns = 4
	rest     = 400 * time.Millisecond
)

// What Check can find.
var (
	ErrLost    = errors.New("an acknowledged job did not run")
	ErrPhantom = errors.New("a job ran that was not enqueued")
	ErrTwice   = errors.New("a transactional effect happened twice")
	ErrOrder   = errors.New("a key's jobs ran out of order")
)

var errRolledBack = errors.New("rolled back on purpose")

// Load is the apps that enqueue, and what they were told.
type Load struct {
	Apps []*App

	t testing.TB
	// judge is beside the server, and only reads.
	judge   *App
	stopped atomic.Bool
	callers sync.WaitGroup

	mu   sync.Mutex
	sent []enqueued // by number
}

type enqueued struct {
	Args
	returned bool
	err      error
}

func (e enqueued) acknowledged() bool { return e.returned && e.err == nil }

// New opens an app on each DSN. All must lead to the empty database in direct.
func New(t testing.TB, direct string, dsns ...string) *Load {
	t.Helper()
	open := func(dsn string) *App {
		app, err := NewApp(load.Open(t, dsn, new(testdb.Wire)).DB)
		require.NoError(t, err)
		return app
	}
	l := &Load{t: t, judge: open(direct)}
	require.NoError(t, l.judge.DB.AutoMigrate(&Effect{}))
	for _, dsn := range dsns {
		l.Apps = append(l.Apps, open(dsn))
	}
	return l
}

// Start starts enqueueing.
func (l *Load) Start(seed uint64) {
	l.t.Cleanup(l.stop)
	for i := range seats * len(l.Apps) {
		app, random := l.Apps[i/seats], rand.New(rand.NewPCG(seed, uint64(i)))
		l.callers.Go(func() {
			for turn := 0; !l.stopped.Load(); turn++ {
				time.Sleep(time.Until(time.Now().Truncate(rest).Add(rest))) // in step, so that calls share batches
				var key string
				if i%2 == 0 {
					key = fmt.Sprint("key ", i, turn/keyTurns)
				}
				for range burst {
					l.enqueue(app, key, random)
				}
			}
		})
	}
}

func (l *Load) stop() {
	l.stopped.Store(true)
	l.callers.Wait()
}

func (l *Load) enqueue(app *App, key string, random *rand.Rand) {
	l.mu.Lock()
	args := Args{Number: len(l.sent), Key: key, Ending: Ending(random.IntN(int(endings))), Stumbles: random.IntN(8) == 0}
	l.sent = append(l.sent, enqueued{Args: args})
	l.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), load.Deadline)
	defer cancel()
	var err error
	if way := random.IntN(8); way > 2 {
		err = app.Queue.Enqueue(ctx, nil, args)
	} else {
		committing := false
		err = app.DB.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
			err := app.Queue.Enqueue(ctx, tx, args)
			if committing = err == nil && way > 0; !committing {
				return errors.Join(errRolledBack, err)
			}
			return nil
		})
		if err != nil && committing {
			err = errors.Join(inkanstore.ErrOutcomeUnknown, err)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sent[args.Number] = enqueued{args, true, err}
}

func (l *Load) snapshot() []enqueued {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.sent)
}

// AwaitError shows that a fault has struck: a call that begins from now on gets an error that comes of it.
func (l *Load) AwaitError(ofTheFault func(error) bool) {
	l.t.Helper()
	since := len(l.snapshot())
	local.Await(l.t, "the fault to strike", func() error {
		if !slices.ContainsFunc(l.snapshot()[since:], func(e enqueued) bool { return ofTheFault(e.err) }) {
			return errors.New("no error comes of it")
		}
		return nil
	})
}

// AwaitEffect returns once a job has committed its row.
func (l *Load) AwaitEffect(job int) {
	l.t.Helper()
	local.Await(l.t, fmt.Sprint("job ", job), func() error { return l.judge.DB.Take(&Effect{}, "job = ?", job).Error })
}

// AwaitProgress returns once that many jobs have been enqueued anew, and have run.
func (l *Load) AwaitProgress(jobs int64) {
	l.t.Helper()
	since := len(l.snapshot())
	local.Await(l.t, "new jobs to run", func() error {
		var n int64
		if err := l.judge.DB.Model(&Effect{}).Where("job >= ?", since).Distinct("job").Count(&n).Error; err != nil || n >= jobs {
			return err
		}
		return fmt.Errorf("%d have", n)
	})
}

// Check stops enqueueing, waits for the workers to empty the queue, and returns
// each guarantee that was broken.
func (l *Load) Check() error {
	l.t.Helper()
	l.stop()
	stopped := time.Now()
	local.Await(l.t, "the queue to be empty", func() error {
		queues, err := l.judge.Manager.Stats(l.t.Context())
		for _, q := range queues {
			if q.Waiting+q.Scheduled+q.Running > 0 {
				return fmt.Errorf("it has %+v", q)
			}
		}
		return err
	})
	l.t.Logf("the queue was empty within %v", time.Since(stopped).Round(time.Millisecond))
	var effects []Effect
	require.NoError(l.t, l.judge.DB.Order("id").Find(&effects).Error)

	broken := map[error]error{} // an example of each
	found := func(kind error, e enqueued) { broken[kind] = fmt.Errorf("%w: %+v", kind, e) }
	times, latest := make([]int, len(l.sent)), map[string]int{}
	for _, effect := range effects {
		// A job's first row is written before it succeeds, and so before the next of
		// its key may start. One of unknown outcome may have been enqueued much later.
		e := l.sent[effect.Job]
		if times[e.Number]++; times[e.Number] == 1 && e.Key != "" && e.acknowledged() {
			if e.Number < latest[e.Key] {
				found(ErrOrder, e)
			}
			latest[e.Key] = e.Number
		}
	}
	var acknowledged, unknown int
	for _, e := range l.sent {
		switch n := times[e.Number]; {
		case e.acknowledged():
			if acknowledged++; n == 0 {
				found(ErrLost, e)
			}
		case errors.Is(e.err, inkanstore.ErrOutcomeUnknown) && !errors.Is(e.err, errRolledBack):
			unknown++
		case n > 0:
			found(ErrPhantom, e)
		}
		if times[e.Number] > 1 && e.Ending != Returns {
			found(ErrTwice, e)
		}
	}
	l.t.Logf("%d jobs: %d acknowledged, %d of unknown outcome; %d rows", len(l.sent), acknowledged, unknown, len(effects))
	return errors.Join(broken[ErrLost], broken[ErrPhantom], broken[ErrTwice], broken[ErrOrder])
}
