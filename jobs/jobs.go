// Package jobs runs a function in the background under an id. Any process can
// read its state, follow it live and cancel it.
//
// It is no queue: a job runs in the process that started it, at once, and once.
// If that process dies, the job has failed.
package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/inkanstore/inkanstore"
)

var (
	// ErrExists means that the id belongs to a job whose record has not expired.
	ErrExists = errors.New("jobs: a job has this id already")
	// ErrNotFound means that no job has the id, or that its record has expired.
	ErrNotFound = errors.New("jobs: no such job")
	// ErrCanceled is the [context.Cause] of a job's context after [Manager.Cancel].
	ErrCanceled = errors.New("jobs: the job was canceled")
)

// Manager starts, reads and cancels jobs. It is safe for concurrent use, and
// needs no closing: the plugin's Shutdown waits for running jobs, and its Close
// ends their contexts.
type Manager struct {
	given            *inkanstore.Store // perhaps in the caller's transaction
	store            *inkanstore.Store // never in one
	lease            time.Duration
	retention        time.Duration
	progressInterval time.Duration
	streamLife       time.Duration
	logger           *slog.Logger
	origins          *http.CrossOriginProtection
}

// Option configures a Manager.
type Option func(*Manager)

// WithLease sets how soon after its process dies a job shows as failed. A database
// outage of over half that may fail a job too. The default is 30 s.
func WithLease(d time.Duration) Option { return func(m *Manager) { m.lease = d } }

// WithRetention sets how long a job's record is kept after it ends. The default
// is 24 hours.
func WithRetention(d time.Duration) Option { return func(m *Manager) { m.retention = d } }

// WithProgressInterval sets the shortest time between two writes of a job's
// progress, however often it reports. The default is 250 ms.
func WithProgressInterval(d time.Duration) Option { return func(m *Manager) { m.progressInterval = d } }

// WithLogger sets where panics, and failures that no call returns, are logged.
// The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(m *Manager) { m.logger = logger } }

// WithCrossOriginProtection replaces the check on [Manager.Handler]'s cancel,
// for a page on another origin that is to be trusted.
func WithCrossOriginProtection(p *http.CrossOriginProtection) Option {
	return func(m *Manager) { m.origins = p }
}

// New returns a Manager in the namespace "jobs". It fails on a nil store or an
// invalid option.
//
// If the store is in a transaction, Start returns [inkanstore.ErrInTransaction],
// and Cancel takes effect when the transaction commits.
func New(store *inkanstore.Store, opts ...Option) (*Manager, error) {
	if store == nil {
		return nil, errors.New("jobs: New needs a store, such as inkanstore.From(db)")
	}
	store = store.Namespace("jobs")
	m := &Manager{
		given:            store,
		store:            store.WithoutTx(),
		lease:            30 * time.Second,
		retention:        24 * time.Hour,
		progressInterval: 250 * time.Millisecond,
		streamLife:       defaultStreamLife,
	}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("jobs: New was given a nil Option")
		}
		opt(m)
	}
	m.logger = cmp.Or(m.logger, slog.Default())
	m.origins = cmp.Or(m.origins, http.NewCrossOriginProtection())
	if err := errors.Join(
		checkDuration("WithLease", m.lease),
		checkDuration("WithRetention", m.retention),
		checkDuration("WithProgressInterval", m.progressInterval),
	); err != nil {
		return nil, err
	}
	return m, nil
}

func checkDuration(option string, d time.Duration) error {
	if d < time.Millisecond || d > 5*365*24*time.Hour {
		return fmt.Errorf("jobs: %s(%v) is not between a millisecond and five years: %w", option, d, inkanstore.ErrInvalidTTL)
	}
	return nil
}

// Get returns a job's status, or [ErrNotFound].
func (m *Manager) Get(ctx context.Context, id string) (Status, error) {
	seen, err := m.look(ctx, id)
	return seen.status(id), err
}

// Cancel asks a job to stop, by ending its context in whichever process runs
// it. It does not wait for that. A job that has ended stays as it is, and that
// is no error; an unknown one is [ErrNotFound].
func (m *Manager) Cancel(ctx context.Context, id string) error {
	// A write that changes nothing comes first. On SQLite, a transaction that has
	// only read fails at its first write if the job is writing just then.
	if _, err := m.given.Expire(ctx, cancelKey("of "+id), 0); err != nil && !errors.Is(err, inkanstore.ErrInvalidKey) {
		return err
	}
	job, err := read(ctx, m.given, id)
	if err != nil || job.State != Running {
		return err
	}
	// The key is for a job that is not listening yet, or misses the message.
	if err := m.given.Set(ctx, cancelKey(job.Run), true, m.runningTTL()); err != nil {
		return err
	}
	return m.given.Publish(ctx, cancelKey(job.Run), true)
}

// runningTTL is for the keys of a running job, which its heartbeat renews.
func (m *Manager) runningTTL() time.Duration { return m.lease + m.retention }
