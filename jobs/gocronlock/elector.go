package gocronlock

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/inkanstore/inkanstore"
)

// ErrNotLeader means that another process leads, or that this one has resigned.
var ErrNotLeader = errors.New("gocronlock: this process is not the leader")

// Elector is a gocron.Elector: the first process to ask leads, and runs every
// job, until it resigns or dies. Give each scheduler its own.
type Elector struct {
	service

	mu       sync.Mutex // guards the rest
	lease    *inkanstore.Lease
	lastTick time.Time
	resigned bool
}

var _ gocron.Elector = (*Elector)(nil)

// NewElector returns an Elector for the service with that name. Each name has a
// leader of its own. The options are those of the leader's lock. If the leader
// dies, no job runs until its [inkanstore.LockTTL] has passed.
func NewElector(store *inkanstore.Store, name string, opts ...inkanstore.LockOption) *Elector {
	return &Elector{service: newService(store, name, opts)}
}

// IsLeader returns nil if this process leads, which it does from now on if
// nobody did. Otherwise it returns [ErrNotLeader], or an error of the store or of
// NewElector's arguments, which it also logs.
func (e *Elector) IsLeader(ctx context.Context) error {
	err := e.err
	if err == nil {
		err = e.lead(ctx)
	}
	logSkip(ctx, err)
	return err
}

func (e *Elector) lead(ctx context.Context) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.resigned {
		return ErrNotLeader
	}
	if e.lease == nil || e.lease.Context().Err() != nil {
		lease, err := e.store.Lock(ctx, "leader", e.opts...)
		if errors.Is(err, inkanstore.ErrLockTaken) {
			return ErrNotLeader
		}
		if err != nil {
			return err
		}
		e.lease = lease
	}
	e.lastTick = time.Now()
	return nil
}

// Resign gives up the lead for good, so that another process takes over at its
// next tick. Call it after the scheduler's Shutdown. It first waits until half a
// second after the last tick, or a process that is a little behind would run
// that tick again.
func (e *Elector) Resign(ctx context.Context) error {
	e.mu.Lock()
	lease, pause := e.lease, splay-time.Since(e.lastTick)
	e.lease, e.resigned = nil, true
	e.mu.Unlock()
	if lease == nil {
		return nil
	}
	time.Sleep(pause)
	if err := lease.Unlock(ctx); !errors.Is(err, inkanstore.ErrLockLost) {
		return err
	}
	return nil
}
