// Package jobs is a durable job queue in the app's own database. A job is
// enqueued in the same transaction as the app's rows, runs in any process that
// works the queue, and is retried if it fails or its process dies.
//
// [Define] gives a kind of job its function, [Kind.Enqueue] adds a job, and
// [Manager.Work] runs them. [Manager.Start] is for a job that runs here and now,
// once. Any process can read a job's state, follow it live and cancel it.
package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/keys"
	"github.com/inkanstore/inkanstore/internal/queue"
	"github.com/inkanstore/inkanstore/internal/run"
)

var (
	// ErrExists means that the id belongs to a job whose record has not expired.
	ErrExists = queue.ErrExists
	// ErrNotFound means that no job has the id, or that its record has expired.
	ErrNotFound = queue.ErrNotFound
	// ErrWrongState means that a job cannot be retried or deleted as it is now.
	ErrWrongState = queue.ErrWrongState
	// ErrDuplicate means that a job cannot be retried, because another has its [Unique] key.
	ErrDuplicate = queue.ErrDuplicate
	// ErrInvalid is a definition, option, schedule or filter that makes no sense.
	ErrInvalid = errors.New("jobs: invalid")
	// ErrCanceled is the [context.Cause] of a job's context after [Manager.Cancel].
	ErrCanceled = queue.ErrCanceled
	// ErrStopped is the [context.Cause] of a job's context when [Manager.Work] hands the job back.
	ErrStopped = queue.ErrStopped
)

// Manager enqueues, runs, reads and cancels jobs. It is safe for concurrent use,
// and needs no closing: the plugin's Shutdown waits for running jobs, and its
// Close ends their contexts.
type Manager struct {
	config
	given *inkanstore.Store // perhaps in the caller's transaction
	store *inkanstore.Store // never in one
	table *queue.Table      // nil if the plugin is not registered
	scope int64
	plan  queue.Plan

	mu        sync.Mutex        // guards all below
	queues    map[string]string // of each kind that is defined
	schedules map[[2]string]bool
	mistakes  error // of Define
}

// New returns a Manager whose jobs are apart from those of any other prefix or
// namespace. The first one creates the package's tables, or checks them, as
// db.Use does the plugin's. If they are missing and cannot be made, the error is
// [inkanstore.ErrSchema], and has the statements that make them.
//
// If the store is in a transaction, Enqueue, Cancel, Retry and Delete are part of
// it, and Start and Work return [inkanstore.ErrInTransaction].
func New(store *inkanstore.Store, opts ...Option) (*Manager, error) {
	if store == nil {
		return nil, errors.New("jobs: New needs a store, such as inkanstore.From(db)")
	}
	c, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	store = store.Namespace("jobs")
	m := &Manager{config: c, given: store, store: store.WithoutTx(), queues: map[string]string{}, schedules: map[[2]string]bool{}}
	m.settings.Logger = cmp.Or(m.settings.Logger, slog.Default())
	m.origins = cmp.Or(m.origins, http.NewCrossOriginProtection())
	m.plan.Settings, m.plan.Workers = &m.settings, m.workersOf
	v := viewOf(m.store)
	if v.Check() != nil {
		return m, nil // each call returns that
	}
	name, err := m.tableName(v.Core.Config.Tables[core.StoreTable])
	if err != nil {
		return nil, err
	}
	mark, _ := v.Space.Range()
	m.table, m.scope = queue.Of(v.Core, name), queue.Number(mark)
	// Now, and not in the first call, which may be in a transaction that the set-up would wait for.
	if !m.table.Ready() {
		if err := m.setUp(); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func (m *Manager) setUp() error {
	if !run.InTx(viewOf(m.given).DB) {
		_, err := m.conn(context.Background(), m.store)
		return err
	}
	// This needs a second connection, or the write lock, which the transaction may be keeping from it.
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	_, err := m.conn(ctx, m.store)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("jobs: could not set up the tables beside an open transaction; call jobs.New once at start-up, outside any: %w", err)
	}
	return err
}

func viewOf(store *inkanstore.Store) *core.View { return (*core.Handle)(store).View() }

// conn checks that a store is usable, and finds where its jobs' statements go.
func (m *Manager) conn(ctx context.Context, store *inkanstore.Store) (run.Conn, error) {
	if err := viewOf(store).Check(); err != nil {
		return run.Conn{}, err
	}
	return m.table.Conn(ctx, viewOf(store))
}

// do runs one operation, and tells the plugin's observer.
func (m *Manager) do(ctx context.Context, operation string, store *inkanstore.Store, fn func(run.Conn) error) error {
	done := viewOf(store).Observe(ctx, operation)
	c, err := m.conn(ctx, store)
	if err == nil {
		err = fn(c)
	}
	if errors.Is(err, ErrNotFound) || errors.Is(err, ErrExists) {
		done(0, false, nil)
	} else {
		done(0, true, err)
	}
	return err
}

// stored returns an id or key as a row has it: itself, or its hash if it is long.
func stored(what, key string) (string, error) { return keys.Space{}.Encode(what, key) }

// name gives a job an id of the app's choice.
func name(j *queue.Job, id string) (err error) {
	if id == "" {
		return fmt.Errorf("%w: the job's id is empty", inkanstore.ErrInvalidKey)
	}
	if j.ID, err = stored("the job's id", id); j.ID != id {
		j.Noted.LongID = id
	}
	return err
}

// Work runs the jobs of the kinds that are defined here, and enqueues the ticks of
// their schedules, until ctx ends. It then lets running jobs finish for the time
// of [WithGrace], hands back the rest, and returns nil. The plugin's Shutdown or
// Close stops it too, and then it returns [inkanstore.ErrClosed].
//
// It rides out any failure of the database, and logs it. It fails at once if a
// call of [Define] was wrong. Jobs' contexts have the values of ctx, but not its end.
func (m *Manager) Work(ctx context.Context) error {
	if err := m.mayWork(ctx); err != nil {
		return err
	}
	return m.table.Work(ctx, &m.plan)
}

// RunDue is Work that returns as soon as no job is due or running here, with the
// number of attempts that it made. It is for tests, and for a process that is
// started now and then to empty the queue.
func (m *Manager) RunDue(ctx context.Context) (attempts int, err error) {
	if err := m.mayWork(ctx); err != nil {
		return 0, err
	}
	return m.table.RunDue(ctx, &m.plan)
}

func (m *Manager) mayWork(ctx context.Context) error {
	c, err := m.conn(ctx, m.given)
	if c.InTx() {
		return fmt.Errorf("jobs: a Manager that works needs a store that is outside any transaction: %w", inkanstore.ErrInTransaction)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for queue, n := range m.workers {
		// No error, since the kind may be defined later.
		if n > 0 && !slices.Contains(slices.Collect(maps.Values(m.queues)), queue) {
			m.settings.Logger.WarnContext(ctx, "jobs: WithWorkers names a queue that no kind is in", "queue", queue)
		}
	}
	return errors.Join(err, m.mistakes)
}
