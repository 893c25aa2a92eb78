// Package load runs every kind of call from several plugins at once, and then
// checks the guarantees against all that the calls returned.
package load

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/faults/internal/dialect"
	"github.com/inkanstore/inkanstore/faults/internal/local"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

const (
	// TTL is that of every lease.
	TTL = time.Second
	// PoolSize is the most connections of an app.
	PoolSize = 16
	// crowd is how many callers call at once: enough to form batches.
	crowd = 16
	// rest is the pause between a worker's turns.
	rest = 30 * time.Millisecond
)

// What Check can find.
var (
	ErrKeys     = errors.New("keys")
	ErrCounts   = errors.New("counts")
	ErrLeases   = errors.New("leases")
	ErrJournal  = errors.New("guarded transactions")
	ErrMessages = errors.New("messages")
	ErrDeadline = errors.New("deadlines")
)

// Store is the part of [inkanstore.Store] that is under load, so that a test
// can put a broken one in its place.
type Store interface {
	Get(ctx context.Context, key string, dest any) (bool, error)
	Set(ctx context.Context, key string, value any, ttl time.Duration) error
	Add(ctx context.Context, key string, value any, ttl time.Duration) (bool, error)
	Replace(ctx context.Context, key string, value any, ttl time.Duration) (bool, error)
	TTL(ctx context.Context, key string) (time.Duration, bool, error)
	Expire(ctx context.Context, key string, ttl time.Duration) (bool, error)
	Update(ctx context.Context, key string, dest any, ttl time.Duration, fn func(found bool) error) error
	Take(ctx context.Context, key string, dest any) (bool, error)
	Increment(ctx context.Context, key string, by int64, ttl time.Duration) (int64, error)
	Delete(ctx context.Context, keys ...string) error
	Publish(ctx context.Context, channel string, message any) error
	Lock(ctx context.Context, name string, opts ...inkanstore.LockOption) (*inkanstore.Lease, error)
	WaitLock(ctx context.Context, name string, opts ...inkanstore.LockOption) (*inkanstore.Lease, error)
	LockedTransaction(ctx context.Context, name string, fn func(*gorm.DB) error, opts ...inkanstore.LockOption) error
}

// App stands for one process: a pool and a plugin of its own.
type App struct {
	DB     *gorm.DB
	Pool   *sql.DB
	Plugin *inkanstore.Plugin
	Store  Store
	meter
	queries *queryLog
}

// Connect opens an app whose statements pass through wire.
func Connect(dsn string, wire *testdb.Wire, opts ...inkanstore.Option) (app *App, err error) {
	app = &App{Plugin: inkanstore.New(opts...)}
	d := dialect.Of(dsn)
	if app.Pool, err = wire.Open(d.Driver, dsn); err != nil {
		return nil, err
	}
	app.Pool.SetMaxOpenConns(PoolSize)
	app.Pool.SetMaxIdleConns(PoolSize)
	if app.DB, err = gorm.Open(d.Dialector(app.Pool), &gorm.Config{Logger: logger.Discard}); err == nil {
		err = app.DB.Use(app.Plugin)
	}
	if err != nil {
		return nil, errors.Join(err, app.Pool.Close())
	}
	app.Store = inkanstore.From(app.DB)
	return app, nil
}

// Open is Connect for as long as the test lasts.
func Open(t testing.TB, dsn string, wire *testdb.Wire, opts ...inkanstore.Option) *App {
	t.Helper()
	app, err := Connect(dsn, wire, opts...)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, app.Plugin.Close())
		_ = app.Pool.Close() // it fails if the test broke an idle connection
	})
	return app
}

// callOn is call for one that the query log can find by its subject.
func (a *App) callOn(subject string, kind op, fn func(context.Context) error) error {
	trace := a.queries.follow(kind, subject)
	err := a.call(kind, fn)
	trace.end(err == nil)
	return err
}

// stored is a key or a lock's name as the tables have it.
func stored(name string) string { return "inkan:" + name }

// Load is the apps, their workers, and what those have seen.
type Load struct {
	Apps []*App

	t        testing.TB
	batches  batches
	keys     keys
	counts   counts
	leases   leases
	journal  journal
	messages messages

	turns   []*atomic.Int64 // by worker
	stopped atomic.Bool
	workers sync.WaitGroup
}

// New opens an app on each DSN. All must lead to one empty database.
func New(t testing.TB, dsns ...string) *Load {
	t.Helper()
	l := &Load{t: t, batches: batches{dialect: dialect.Of(dsns[0])}}
	for _, dsn := range dsns {
		queries := newQueryLog(&l.batches)
		// Lock rows are swept all the time, and messages outlast any fault.
		app := Open(t, dsn, &testdb.Wire{Before: queries.before, After: queries.after},
			inkanstore.WithSweepInterval(300*time.Millisecond), inkanstore.WithRetention(time.Hour))
		app.queries = queries
		l.messages.subscribe(t, app)
		l.Apps = append(l.Apps, app)
	}
	require.NoError(t, l.Apps[0].DB.AutoMigrate(&Entry{}))
	l.journal.messages = &l.messages
	return l
}

// Start starts the workers. The seed settles each one's choices, though not
// how they interleave.
func (l *Load) Start(seed uint64) {
	l.t.Cleanup(l.stop)
	for _, app := range l.Apps {
		for _, turn := range []func(*App, *rand.Rand){
			l.keys.turn, l.keys.turn, l.counts.turn, l.leases.grab, l.leases.hold, l.journal.turn, l.messages.turn,
		} {
			random, turns := rand.New(rand.NewPCG(seed, uint64(len(l.turns)))), new(atomic.Int64)
			l.turns = append(l.turns, turns)
			l.workers.Go(func() {
				for ; !l.stopped.Load(); time.Sleep(rest) {
					turn(app, random)
					turns.Add(1)
				}
			})
		}
	}
}

func (l *Load) stop() {
	l.stopped.Store(true)
	l.workers.Wait()
}

// together makes a crowd of calls at once.
func together(call func(i int)) {
	var callers sync.WaitGroup
	for i := range crowd {
		callers.Go(func() { call(i) })
	}
	callers.Wait()
}

// AwaitTurns returns once every worker has begun and ended a turn, and any
// lease that was not renewed has run out. A fault that lasts through it has
// met every kind of work, and no call can have waited for it to end.
func (l *Load) AwaitTurns() {
	l.t.Helper()
	before := make([]int64, len(l.turns))
	for i, turns := range l.turns {
		before[i] = turns.Load()
	}
	time.Sleep(2 * TTL)
	for i, turns := range l.turns {
		local.Await(l.t, "calls to honour their deadlines", func() error {
			if turns.Load() < before[i]+2 {
				return fmt.Errorf("worker %d is stuck", i)
			}
			return nil
		})
	}
}

// AwaitHealthy returns once every kind of call has succeeded anew in every app.
func (l *Load) AwaitHealthy() {
	l.t.Helper()
	var checks []func() error
	for _, app := range l.Apps {
		checks = append(checks, app.succeedsAgain())
	}
	for i, check := range checks {
		local.Await(l.t, fmt.Sprintf("app %d to work", i), check)
	}
}

// Check stops the load, reads what is left through the first app, and returns
// each guarantee that was broken.
func (l *Load) Check() error {
	l.t.Helper()
	l.stop()
	db := l.Apps[0].DB.WithContext(l.t.Context())
	var broken []error
	for kind, err := range map[error]error{
		ErrKeys: l.keys.check(l.t, db), ErrCounts: l.counts.check(l.t, db), ErrLeases: l.leases.Check(),
		ErrJournal: l.journal.check(l.t, db), ErrMessages: l.messages.check(l.t, db), ErrDeadline: l.late(),
	} {
		if err != nil {
			broken = append(broken, fmt.Errorf("%w: %w", kind, err))
		}
	}
	l.t.Log(l.summary())
	return errors.Join(broken...)
}
