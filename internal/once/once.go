// Package once has one caller at a time, in any process, do the work for a key,
// while the others wait for its result. A run of RunOnce is guarded by a lock,
// and a load of a value, for Remember or a cache, by a claim in the value's row.
package once

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/keys"
	"github.com/inkanstore/inkanstore/internal/kv"
	"github.com/inkanstore/inkanstore/internal/locks"
	"github.com/inkanstore/inkanstore/internal/run"
)

// recordTimeout bounds the write that records finished work, which is made even
// if the caller's context has ended.
const recordTimeout = 10 * time.Second

// Manager is one plugin's calls.
type Manager struct {
	KV    *kv.Store
	Table *run.Table // KV's
	Locks *locks.Manager
	Group *group.Group
	// Poll is the longest pause between two looks at a key that is being loaded elsewhere.
	Poll time.Duration

	lines   group.Lines[board]
	flights flights
}

// Call is what a caller asks for.
type Call struct {
	Space keys.Space
	Key   string // which is valid
	TTL   time.Duration
	// Lock lacks only its name. Timeout, unless it is 0, bounds the wait for it.
	Lock    locks.Request
	Timeout time.Duration
	// Locks returns the route to the table of locks.
	Locks func() (run.Conn, error)
}

// Result is how a call went.
type Result struct {
	Ran    bool
	Waited time.Duration
}

// Stored returns the form that a valid key has in a space.
func Stored(space keys.Space, key string) string {
	stored, _ := space.Encode("key", key)
	return stored
}

// board is where the caller whose turn it is posts what it has found in the
// store, or put there, so that the rest of its line can all leave at once.
type board struct {
	mu      sync.Mutex
	tickets int
	post    *post // the next one
}

// post is for the callers whose tickets are up to upTo: those who had come
// before the statement was sent. For a later one the value may be out of date.
type post struct {
	made  chan struct{}
	value []byte
	upTo  int
}

func (b *board) next(join bool) (_ *post, tickets int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.post == nil {
		b.post = &post{made: make(chan struct{})}
	}
	if join {
		b.tickets++
	}
	return b.post, b.tickets
}

// share runs a statement, and posts the value that it returns, unless that is nil.
func (b *board) share(statement func() ([]byte, error)) (shared bool, _ error) {
	_, upTo := b.next(false)
	value, err := statement()
	if err != nil || value == nil {
		return false, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.post.value, b.post.upTo = value, upTo
	close(b.post.made)
	b.post = nil
	return true, nil
}

// task is a call that has missed.
type task struct {
	Call
	// accept says whether a value that another caller has found will do.
	accept func([]byte) bool
	// look returns the result if it is there by now, and else nil.
	look func(context.Context) ([]byte, error)
	// work runs under the lock.
	work func(context.Context, *board) error
}

// do waits until the task is done, by this caller or another.
func (m *Manager) do(ctx context.Context, t task, result *Result) error {
	began := time.Now()
	t.Lock.Name, t.Lock.Renew = Stored(t.Space.Private("run_once"), "."+t.Key), true
	line, leave := m.lines.Join(t.Lock.Name)
	defer leave()
	mine, err := m.awaitTurn(ctx, t, line)
	if result.Waited = time.Since(began); !mine {
		return err
	}
	defer func() { <-line.Turn }()

	c, err := t.Locks()
	if err != nil {
		return err
	}
	if t.Timeout > 0 {
		t.Timeout = max(t.Timeout-result.Waited, 1)
	}
	// The waiters of other processes read the result without taking the lock in turn.
	t.Lock.Needless = func(ctx context.Context) (bool, error) {
		return line.Value.share(func() ([]byte, error) { return t.look(ctx) })
	}
	lease, err := m.Locks.Wait(ctx, c, t.Lock, t.Timeout)
	if result.Waited = time.Since(began); lease == nil {
		return err
	}
	return lease.Run(ctx, lease.Unlock, func(ctx context.Context) error {
		if done, err := t.Lock.Needless(ctx); done || err != nil {
			return err
		}
		return t.work(ctx, &line.Value)
	})
}

// awaitTurn returns false and no error if another caller has found the result.
func (m *Manager) awaitTurn(ctx context.Context, t task, line *group.Line[board]) (mine bool, _ error) {
	p, ticket := line.Value.next(true)
	select {
	case line.Turn <- struct{}{}:
		return true, nil
	default:
	}
	if t.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, t.Timeout)
		defer cancel()
	}
	for {
		select {
		case line.Turn <- struct{}{}:
			return true, nil
		case <-p.made:
			if ticket <= p.upTo && t.accept(p.value) {
				return false, nil
			}
			p, _ = line.Value.next(false)
		case <-m.Group.Context().Done():
			return false, fault.ErrClosed
		case <-ctx.Done():
			return false, waitEnded(ctx)
		}
	}
}

// waitEnded is the error of a wait whose context has ended.
func waitEnded(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", fault.ErrTimeout, ctx.Err())
	}
	return ctx.Err()
}

func recording(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), recordTimeout)
}
