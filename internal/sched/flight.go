package sched

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/run"
)

const (
	// After minPatience, or a few times a flight's usual length, the next batch is
	// sent without waiting for this one, which keeps running.
	minPatience = 10 * time.Millisecond
	maxPatience = 200 * time.Millisecond
	// maxSenders is how many batches may so be running at once.
	maxSenders = 3
	// flightTimeout ends a batch on a link that went silent.
	flightTimeout = 30 * time.Second
	// quickMisses is how often a call whose row is held just joins the next batch.
	// Most rows are held by another process's batch, which is about to commit.
	quickMisses = 3
)

// flight is a lone call or a batch on its way.
type flight struct {
	began time.Time
	key   key // of a lone call
	// Of a batch:
	callers int
	cancel  context.CancelFunc
}

func (q *Queue[T]) patience() time.Duration { return min(max(minPatience, 4*q.usual), maxPatience) }

func (q *Queue[T]) young(f *flight, now time.Time) bool { return now.Sub(f.began) < q.patience() }

// due reports whether the next batch may go.
func (q *Queue[T]) due() bool {
	return len(q.waiting) > 0 && !q.next && (len(q.flights) == 0 || !q.young(q.flights[len(q.flights)-1], time.Now()))
}

// dispatch starts a sender if a batch is due. The timer is only for a flight that stalls.
func (q *Queue[T]) dispatch() {
	if q.senders < maxSenders && q.due() && q.group.Go(q.sendBatches) {
		q.next = true
		q.senders++
	}
	if len(q.waiting) == 0 || q.next || q.armed || q.group.Closed() {
		return
	}
	if q.armed = true; q.timer != nil {
		q.timer.Reset(q.patience() / 2)
		return
	}
	q.timer = time.AfterFunc(q.patience()/2, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.armed = false
		q.dispatch()
	})
}

// sendBatches runs on a goroutine of its own, so that any caller can leave.
func (q *Queue[T]) sendBatches() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for {
		q.gather()
		sent := len(q.waiting) > 0
		if sent {
			q.sendNext()
		} else {
			q.next = false
		}
		if q.group.Closed() || (!q.due() && !q.expectsMore(sent)) {
			q.senders--
			q.dispatch()
			return
		}
		q.next = true
	}
}

func (q *Queue[T]) sendNext() {
	// The connection comes first: until a call is taken, it can leave knowing that nothing was sent.
	conn, ok := q.reserve(q.waiting[0].calls[0].conn, q.Use)
	if q.next = false; !ok {
		return
	}
	var b batch[T]
	var unfinished []*bundle[T] // to the back, or a busy key would fill every batch
	for len(q.waiting) > 0 && q.waiting[0].key.pool == conn.Pool() && q.hasRoom(&b, conn) {
		next := q.waiting[0]
		q.waiting[0], q.waiting = nil, q.waiting[1:]
		if q.load(&b, conn, next); len(next.calls) > 0 {
			unfinished = append(unfinished, next)
		} else {
			delete(q.bundles, next.key)
		}
	}
	q.waiting = append(q.waiting, unfinished...)
	f := &flight{began: time.Now()}
	q.flights = append(q.flights, f)
	q.dispatch()
	if len(b.calls) > fewCallers {
		q.Callers.crowdSeen.Store(&f.began)
	}
	q.fly(conn, f, b.calls)
	q.land(f)
	q.expect(len(b.calls))
}

// reserve waits for a connection without q.mu. It fails only after Close.
func (q *Queue[T]) reserve(conn run.Conn, use run.Use) (run.Conn, bool) {
	q.mu.Unlock()
	defer q.mu.Lock()
	conn, err := conn.Reserve(q.group.Context(), use)
	return conn, err == nil
}

// batch is calls that go together.
type batch[T Item] struct {
	calls       []*call[T]
	keys, bytes int
}

func (q *Queue[T]) hasRoom(b *batch[T], conn run.Conn) bool {
	return b.keys < q.MaxKeys && len(b.calls) < maxCalls && b.bytes < min(maxBytes, conn.MaxPacket/4)
}

// load moves as many of a bundle's calls as fit into a batch.
func (q *Queue[T]) load(b *batch[T], conn run.Conn, from *bundle[T]) {
	before := len(b.calls)
	for ; len(from.calls) > 0 && q.hasRoom(b, conn) && (q.MaxPerKey == 0 || len(b.calls)-before < q.MaxPerKey); from.calls = from.calls[1:] {
		// One whose context has ended is about to leave, and is never sent.
		if c := from.calls[0]; !c.over && c.ctx.Err() == nil {
			b.calls, b.bytes = append(b.calls, c), b.bytes+c.size
		}
	}
	b.keys += min(1, len(b.calls)-before)
}

// fly sends calls, gives each its result, and releases conn. It lets go of q.mu meanwhile.
func (q *Queue[T]) fly(conn run.Conn, f *flight, calls []*call[T]) {
	defer conn.Release()
	ctx, cancel := context.WithTimeout(q.ctx, flightTimeout)
	defer cancel()
	f.callers, f.cancel = len(calls), cancel
	for _, c := range calls {
		c.flight = f
	}
	q.send(ctx, conn, calls)
}

func (q *Queue[T]) send(ctx context.Context, conn run.Conn, calls []*call[T]) {
	if calls = slices.DeleteFunc(calls, func(c *call[T]) bool { return c.over }); len(calls) == 0 {
		return
	}
	items := make([]T, len(calls))
	for i, c := range calls {
		items[i] = c.item
		c.item.Result().Err = nil
	}
	q.mu.Unlock()
	err := q.Send(ctx, conn, items)
	q.mu.Lock()

	if len(calls) > 1 && mayBlameOne(conn, err) {
		// Nothing was applied. Halving ends with the call that is to blame, alone.
		half := len(calls) / 2
		q.send(ctx, conn, calls[:half:half])
		q.send(ctx, conn, calls[half:])
		return
	}
	if err != nil && ctx.Err() != nil && q.group.Closed() {
		err = errors.Join(fault.ErrClosed, err)
	}
	// A row that all wanted is hot, and a batch that stalled as a whole would do so again.
	atOnce := err != nil || !slices.ContainsFunc(calls, func(c *call[T]) bool { return c.key != calls[0].key })
	q.waking.add() // or the first to wake would pass for the last
	defer q.waking.done()
	for _, c := range calls {
		failure := err
		if err == nil {
			failure = c.item.Result().Err
		}
		if !c.over {
			c.flight.callers--
		}
		if c.flight = nil; c.over || c.ctx.Err() != nil || !mayRetry(conn, failure, c.began) {
			q.finish(c, failure)
			continue
		}
		c.misses++
		if b, fresh := q.enqueue(c); fresh && c.misses <= quickMisses && !atOnce {
			q.waiting = slices.Insert(q.waiting, 0, b)
		} else if b != nil && (c.misses > quickMisses || atOnce) {
			q.park(b, fresh)
		}
	}
}

// mayBlameOne reports whether a batch's failure may be down to one of its calls.
func mayBlameOne(conn run.Conn, err error) bool {
	return err != nil && !errors.Is(err, fault.ErrOutcomeUnknown) && (conn.Class(err) == fault.Refused || conn.Class(err) == fault.Conflict)
}

// land notes that a flight has ended.
func (q *Queue[T]) land(f *flight) {
	q.flights = slices.DeleteFunc(q.flights, func(other *flight) bool { return other == f })
	q.usual += (min(time.Since(f.began), q.patience()) - q.usual) / 16
	// Slowly, because the callers of a batch all leave at once and come back.
	q.crowd = max(q.callers, q.crowd*15/16)
}
