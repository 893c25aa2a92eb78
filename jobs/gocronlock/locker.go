// Package gocronlock has a Locker and an Elector for gocron v2, so that of
// several processes with the same schedule, one runs each tick.
package gocronlock

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/inkanstore/inkanstore"
)

// splay is how far apart two processes may be and still be taken for the same
// tick, where nothing better is known. It is half of cron's shortest period.
const splay = 500 * time.Millisecond

// Locker makes schedulers that share each tick between them: the first to reach
// it runs it.
//
// It is no gocron.Locker, because gocron tells one of those only a job's name. A
// call of RunNow would look the same as a tick that another process has taken.
type Locker struct{ service }

// NewLocker returns a Locker for the service with that name. The processes of one
// service give the same name, and share nothing with any other. The options are
// those of the lock that is held, and renewed, while a job runs.
func NewLocker(store *inkanstore.Store, name string, opts ...inkanstore.LockOption) *Locker {
	return &Locker{newService(store, name, opts)}
}

// NewScheduler is gocron.NewScheduler for one of the service's processes. It takes
// a lock once, so that a wrong store, name or lock option is an error here.
//
// A tick of a schedule runs in one process. RunNow, and a OneTimeJob that starts
// immediately, run in the process that asked. Runs of one job never overlap: a
// repeating job skips the tick, and the others wait their turn.
//
// Jobs are matched between processes by gocron.WithName, or else by their function
// and plain arguments. NewJob and Update return [ErrSameName] or [ErrNeedsName] for
// a job that cannot be told from another.
func (l *Locker) NewScheduler(opts ...gocron.SchedulerOption) (gocron.Scheduler, error) {
	if err := l.check(context.Background()); err != nil {
		return nil, err
	}
	inner, err := gocron.NewScheduler(opts...)
	if err != nil {
		return nil, err
	}
	return newScheduler(inner, l.service), nil
}

// service is the keys and locks that the processes of one service share.
type service struct {
	store *inkanstore.Store
	opts  []inkanstore.LockOption
	err   error // why it cannot be used
}

func newService(store *inkanstore.Store, name string, opts []inkanstore.LockOption) service {
	switch {
	case store == nil:
		return service{err: errors.New("gocronlock: the store is nil; give it inkanstore.From(db)")}
	case name == "":
		return service{err: fmt.Errorf("gocronlock: the service's name is empty: %w", inkanstore.ErrInvalidKey)}
	}
	return service{
		store: store.Namespace("gocron").Namespace(name),
		opts:  append([]inkanstore.LockOption{inkanstore.LockRenew()}, opts...),
	}
}

func (s service) check(ctx context.Context) error {
	if s.err != nil {
		return s.err
	}
	lease, err := s.store.Lock(ctx, "check", s.opts...)
	switch {
	case errors.Is(err, inkanstore.ErrLockTaken):
		return nil
	case err != nil:
		return fmt.Errorf("gocronlock: %w", err)
	}
	return lease.Unlock(ctx)
}

// logSkip reports a run that was skipped for a failure, as gocron does not.
func logSkip(ctx context.Context, err error, args ...any) {
	for _, ordinary := range []error{nil, ErrTickTaken, ErrNotLeader, inkanstore.ErrLockTaken, context.Canceled} {
		if errors.Is(err, ordinary) {
			return
		}
	}
	slog.WarnContext(ctx, "gocronlock: a run was skipped", append(args, "error", err)...)
}
