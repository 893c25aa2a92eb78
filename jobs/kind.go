package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/codec"
	"github.com/inkanstore/inkanstore/internal/queue"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Kind is a kind of job, whose arguments are a T. It is safe for concurrent use.
type Kind[T any] struct {
	manager *Manager
	store   *inkanstore.Store
	spec    *spec
	err     error // of Define
}

// Define names a kind of job, and gives the function that runs one. With a nil
// function, this process only enqueues the kind.
//
// A job runs at least once. If fn returns an error, panics or loses its process,
// the job runs again later; see [MaxAttempts], [GiveUp] and [Snooze]. Its context
// ends after the [Timeout], or with the cause [ErrCanceled], [ErrStopped],
// [inkanstore.ErrLockLost] or [inkanstore.ErrClosed].
//
// If the name is defined twice, or an option is wrong, the kind's Enqueue and the
// Manager's Work return that error.
func Define[T any](m *Manager, name string, fn func(context.Context, *Job[T]) error, opts ...KindOption) *Kind[T] {
	s := &spec{kind: queue.Kind{Name: name, Queue: DefaultQueue, MaxAttempts: defaultMaxAttempts, Timeout: defaultTimeout, Backoff: DefaultBackoff}}
	s.job.Scope, s.job.Kind, s.job.Queue, s.job.Retention = m.scope, name, DefaultQueue, m.settings.FailedRetention.Milliseconds()
	k := &Kind[T]{manager: m, store: m.given, spec: s}
	k.err = errors.Join(checkName("a kind's name", name), apply(s, opts, KindOption.applyToKind))

	m.mu.Lock()
	defer m.mu.Unlock()
	if _, twice := m.queues[name]; twice {
		k.err = fmt.Errorf("%w: it is defined twice", ErrInvalid)
	}
	if k.err != nil {
		k.err = fmt.Errorf("jobs: kind %.40q: %w", name, k.err)
		m.mistakes = errors.Join(m.mistakes, k.err)
		m.settings.LogFailure(context.Background(), "define a kind", k.err) // Work may have begun already
		return k
	}
	if m.queues[name] = s.kind.Queue; fn != nil {
		s.kind.Run = func(ctx context.Context, a *queue.Attempt) queue.Verdict { return runJob(ctx, m, a, fn) }
		m.plan.AddKind(m.scope, &s.kind)
	}
	return k
}

// Name returns the name that the kind was defined under.
func (k *Kind[T]) Name() string { return k.spec.kind.Name }

// WithTx returns the kind inside tx's transaction. Its jobs exist if and when that commits.
func (k *Kind[T]) WithTx(tx *gorm.DB) *Kind[T] {
	in := *k
	in.store = k.store.WithTx(tx)
	return &in
}

// Enqueue adds a job, and returns its id. The arguments are stored as JSON. Any
// that would not come back whole are refused, such as a field tagged `json:"-"`.
func (k *Kind[T]) Enqueue(ctx context.Context, args T, opts ...EnqueueOption) (id string, err error) {
	m := k.manager
	err = m.do(ctx, "enqueue", k.store, func(c run.Conn) error {
		r, err := k.request(c, args, opts)
		if err != nil {
			return err
		}
		enqueue := func() error {
			rival, err := m.table.Enqueue(ctx, c, r)
			id = cmp.Or(rival, r.ID)
			return err
		}
		if !r.Chosen {
			r.ID = queue.NewID()
			return enqueue()
		}
		return m.table.Writing(ctx, c, func() error {
			if err := checkNotOld(ctx, k.store, r.ID); err != nil {
				return err
			}
			return enqueue()
		})
	})
	if err != nil {
		return "", err
	}
	return id, nil
}

func (k *Kind[T]) request(c run.Conn, args T, opts []EnqueueOption) (_ *queue.Request, err error) {
	s := *k.spec
	if err = errors.Join(k.err, apply(&s, opts, EnqueueOption.applyToJob)); err != nil {
		return nil, err
	}
	if s.job.Args, err = k.manager.encode(c, &args); err != nil {
		return nil, fmt.Errorf("jobs: the arguments of kind %q: %w", k.Name(), err)
	}
	var back T
	if err = cmp.Or(codec.Lossy(&args), codec.Decode(s.job.Args, &back)); err == nil {
		err = codec.Retyped(reflect.ValueOf(&args), reflect.ValueOf(&back))
	}
	if err != nil {
		return nil, fmt.Errorf("%w: the arguments of kind %q would not come back whole, so use a type that JSON keeps: %w", ErrInvalid, k.Name(), err)
	}
	return &s.job, nil
}

// encode returns JSON that is within the plugin's limit on a value, and that a statement has room for.
func (m *Manager) encode(c run.Conn, value any) ([]byte, error) {
	const rest = 64 << 10
	limit := min(viewOf(m.store).Core.Config.MaxValue, c.MaxPacket-min(c.MaxPacket/2, rest))
	raw, err := codec.Encode(value, limit)
	if err == nil && c.ASCII {
		return codec.ToASCII(raw, limit)
	}
	return raw, err
}
