// Package sched decides when a call is sent, and with which others.
//
// While few callers are about, each sends its own statement. In a crowd, the
// calls that queue up behind a batch go together as the next one. A call whose
// row is held steps aside, and waits in the process.
package sched

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
)

const (
	// MaxItem is the most bytes of a call that may share a batch.
	MaxItem = 32 << 10
	// maxBytes and maxCalls bound a batch.
	maxBytes = 512 << 10
	maxCalls = 1024
	// Up to fewCallers at once each go alone, which takes fewer round trips.
	fewCallers = 3
	// closeGrace lets a batch that was sent learn its outcome during Close.
	closeGrace = time.Second
)

// Item is a call's arguments and results.
type Item interface{ Result() *engine.Outcome }

// Config says how to send one kind of call.
type Config[T Item] struct {
	// Send runs a batch; see [engine.Outcome].
	Send func(context.Context, run.Conn, []T) error
	// SQL is what logs and traces show for a call.
	SQL func(T) string
	// Use is what a batch reserves its connection for.
	Use run.Use
	// MaxKeys is the most keys in a batch, and MaxPerKey the most calls for one
	// key, or 0 for no limit.
	MaxKeys, MaxPerKey int
	// Beside is a queue that shares its callers with this one, or nil.
	Beside *Callers
}

// Queue schedules one kind of call.
type Queue[T Item] struct {
	Config[T]
	Callers Callers
	group   *group.Group
	ctx     context.Context // for batches
	waking  *waking         // Beside's, if there is one

	mu      sync.Mutex // guards all below, and every bundle, call and flight
	bundles map[key]*bundle[T]
	waiting []*bundle[T]
	flights []*flight // lone calls and batches that were sent from waiting
	senders int       // goroutines that send batches
	next    bool      // one of them is about to take the next batch
	callers int
	crowd   int           // the recent peak of callers
	usual   time.Duration // how long a flight has lately taken
	timer   *time.Timer
	armed   bool
	gathering
	parking[T]
}

type key struct {
	pool *sql.DB
	name string
}

// bundle is the calls for one key, in order of arrival. It is either waiting or parked.
type bundle[T Item] struct {
	key   key
	calls []*call[T]
	// For a parked one:
	since, tried time.Time
	turn         time.Time // when it last waited in the server
	busy         bool      // some of its calls are in flight
}

type call[T Item] struct {
	ctx    context.Context
	conn   run.Conn
	key    key
	item   T
	size   int
	began  time.Time
	done   chan struct{}
	err    error
	misses int     // how often its row was held
	flight *flight // nil while it is queued
	over   bool    // it has its result, or its caller has gone
}

// New returns a Queue whose goroutines belong to g.
func New[T Item](g *group.Group, config Config[T]) *Queue[T] {
	q := &Queue[T]{Config: config, group: g, bundles: map[key]*bundle[T]{}}
	q.Callers.waking.over = make(chan struct{}, 1)
	q.waking = &cmp.Or(config.Beside, &q.Callers).waking
	q.ctx, _ = group.Trailing(context.Background(), g.Context(), closeGrace)
	context.AfterFunc(g.Context(), func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		for _, b := range q.bundles {
			for _, c := range b.calls {
				q.finish(c, fault.ErrClosed)
			}
		}
	})
	return q
}

func (q *Queue[T]) writes() bool { return q.Use != run.ReadBatch }

// Do sends a call for a key, with size bytes, alone or with others. GORM's
// callbacks run once, around it all and on this goroutine. If it fails, item may
// still be in use, and its results must not be read.
func (q *Queue[T]) Do(ctx context.Context, c run.Conn, name string, size int, item T) error {
	if c.InTx() || size > min(MaxItem, c.MaxPacket/4) {
		return q.Solo(ctx, c, item)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return c.Traced(ctx, run.Stmt{SQL: q.SQL(item)}, func(ctx context.Context, c run.Conn) (int64, error) {
		if err := c.CheckNesting(q.writes()); err != nil {
			return 0, err
		}
		const unknownRows = -1
		return unknownRows, q.schedule(ctx, c, key{c.Pool(), name}, size, item)
	})
}

// Solo sends a call by itself. It works after Close too.
func (q *Queue[T]) Solo(ctx context.Context, c run.Conn, item T) error {
	if !q.writes() {
		return q.sendOne(ctx, c, item)
	}
	return Alone(ctx, c, run.Solo, func(ctx context.Context, c run.Conn) error { return q.sendOne(ctx, c, item) })
}

func (q *Queue[T]) sendOne(ctx context.Context, c run.Conn, item T) error {
	item.Result().Err = nil
	if err := q.Send(ctx, c, []T{item}); err != nil {
		return err
	}
	return item.Result().Err
}

func (q *Queue[T]) schedule(ctx context.Context, conn run.Conn, k key, size int, item T) error {
	began := time.Now()
	if sent, err := q.tryDirect(ctx, conn, k, item, began); sent && !mayRetry(conn, err, began) {
		return err
	}
	c := &call[T]{ctx: ctx, conn: conn, key: k, item: item, size: size, began: began, done: make(chan struct{})}
	q.mu.Lock()
	q.callers++
	q.crowd = max(q.crowd, q.callers)
	if b, fresh := q.enqueue(c); fresh {
		q.waiting = append(q.waiting, b)
	}
	q.arrived()
	q.dispatch()
	q.mu.Unlock()
	defer q.waking.done()
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
		return q.leave(c)
	}
}

// tryDirect sends a call on its caller's goroutine, if few others are about.
func (q *Queue[T]) tryDirect(ctx context.Context, c run.Conn, k key, item T, now time.Time) (sent bool, _ error) {
	use := run.Read
	if q.writes() {
		use = run.Direct
	}
	few := fewCallers
	if q.Beside != nil && q.Beside.crowded() {
		few = 1 // that queue's callers are about to come here, all at once
	}
	q.mu.Lock()
	// Writes to one key would wait for each other in the server, where they cannot be merged.
	inTheWay := func(f *flight) bool { return (f.cancel != nil && q.young(f, now)) || (f.key == k && q.writes()) }
	if max(q.crowd, q.callers+1) <= few && len(q.waiting) == 0 && q.bundles[k] == nil && !slices.ContainsFunc(q.flights, inTheWay) {
		c, sent = c.TryReserve(use)
	}
	if !sent {
		q.mu.Unlock()
		return false, nil
	}
	f := &flight{began: now, key: k}
	q.flights = append(q.flights, f)
	q.callers++
	q.mu.Unlock()
	defer func() {
		c.Release()
		q.mu.Lock()
		defer q.mu.Unlock()
		q.callers--
		q.land(f)
		q.dispatch()
	}()
	return true, q.sendOne(ctx, c, item)
}

// enqueue puts a call in its key's bundle. A fresh one is for the caller to
// make wait, or to park.
func (q *Queue[T]) enqueue(c *call[T]) (b *bundle[T], fresh bool) {
	if q.group.Closed() {
		q.finish(c, fault.ErrClosed)
		return nil, false
	}
	if b = q.bundles[c.key]; b == nil {
		b, fresh = &bundle[T]{key: c.key}, true
		q.bundles[c.key] = b
	}
	b.calls = append(b.calls, c)
	return b, fresh
}

func (q *Queue[T]) finish(c *call[T], err error) {
	if !c.over {
		c.err, c.over = err, true
		q.callers--
		q.waking.add()
		close(c.done)
	}
}

// leave is for a caller whose context has ended.
func (q *Queue[T]) leave(c *call[T]) error {
	ended := c.ctx.Err()
	q.mu.Lock()
	switch f := c.flight; {
	case c.over:
	case f == nil:
		q.finish(c, ended)
	case f.callers > 1:
		if f.callers--; q.writes() {
			ended = fault.Unknown(ended)
		}
		q.finish(c, ended)
	default:
		// The last one cancels the batch, and so learns how far that had got.
		f.cancel()
	}
	q.mu.Unlock()
	<-c.done
	if c.err == nil || errors.Is(c.err, ended) {
		return c.err
	} else if errors.Is(c.err, fault.ErrOutcomeUnknown) {
		return fault.Unknown(ended)
	}
	return ended
}

// mayRetry reports whether a call failed on a held row, and has not yet waited
// for as long as the server would let it.
func mayRetry(c run.Conn, err error, began time.Time) bool {
	return err != nil && c.Class(err) == fault.Held && time.Since(began) < c.LockWait
}
