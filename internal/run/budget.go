package run

import (
	"container/list"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// MaxConnections is the most connections of a pool that the plugin uses,
// outside its callers' transactions.
const MaxConnections = 8

// Use is what a connection is wanted for. The uses take turns, and those that
// can last long are limited, so that none of them starves another.
type Use int

const (
	// Read is a read that is not batched.
	Read Use = iota
	// ReadBatch is a batch of reads.
	ReadBatch
	// Renewal is a batch of renewals, or other upkeep of locks.
	Renewal
	// WriteBatch is a batch of writes. It does not wait for held rows.
	WriteBatch
	// Solo is a write that is too large to batch. It does not wait for held rows.
	Solo
	// Again is a Solo that has met a held row, and looks whether that is free by now.
	// However many do that, they stand in one line and take one connection.
	Again
	// Direct is a lone write as one statement. It waits for a held row for as long
	// as the server lets it.
	Direct
	// Patient is a write that has met a held row, and now waits a second for it.
	Patient
	// Hold is a transaction that stays open while the app's function runs.
	Hold
	// Nested is a Hold inside another's function, which must not wait for that one.
	Nested
	// Deeper is one inside a Nested, which takes any connection that there is.
	Deeper
	// Guest is a job's transaction. That is the app's, and no part of the plugin's share.
	// But the plugin starts them, and they must leave room to renew their lease.
	Guest
	useCount
)

// budget hands out a pool's connections.
type budget struct {
	maxOpen   func() int // the pool's limit, which the app may change at any time
	oneWriter bool

	mu        sync.Mutex // guards all below
	inUse     [useCount]int
	total     int
	waiting   [useCount]list.List // of chan struct{}
	waiters   int
	leftUntil [useCount][]time.Time // see abandon
	strays    int                   // see stray
	turns     int64                 // how many have been served from waiting
	lastTurn  [useCount]int64
}

// limitFor leaves the app a quarter of its pool, and at least one connection of three.
func limitFor(maxOpen int) int {
	switch {
	case maxOpen <= 0:
		return MaxConnections
	case maxOpen <= 2:
		return maxOpen
	}
	return min(MaxConnections, notTheApps(maxOpen))
}

func notTheApps(maxOpen int) int { return maxOpen - max(1, maxOpen/4) }

// limit is the plugin's share, less what strays and guests have taken of it.
func (b *budget) limit(maxOpen int) int {
	if maxOpen <= 2 {
		return limitFor(maxOpen)
	}
	return min(MaxConnections, min(notTheApps(maxOpen), maxOpen-b.inUse[Guest])-b.strays)
}

// own is how many connections of its share the plugin has.
func (b *budget) own() int { return b.total - b.inUse[Guest] }

func (b *budget) allows(use Use, maxOpen int) bool {
	limit, own, n := b.limit(maxOpen), b.own(), &b.inUse
	slow := n[Direct] + n[Patient] + n[Hold]
	if use == Guest {
		// Guests leave two connections, and one that is not slow.
		room := n[Guest] < notTheApps(maxOpen) && n[Guest]+b.strays+max(1, slow) < maxOpen-1
		return n[Guest] == 0 || (!b.oneWriter && (room || maxOpen <= 0))
	}
	if own >= limit {
		return false
	}
	share := max(1, limit/2-1)
	if limit >= 5 && use != Renewal {
		if limit--; own-n[Renewal] >= limit { // one is kept for renewals
			return false
		}
	}
	if b.oneWriter && use >= Renewal {
		return own == n[Read]+n[ReadBatch]
	}
	// Slow uses leave one connection for the rest, and two if there are four.
	slowRoom := slow < max(1, limit-1-min(1, limit/4))
	switch use {
	case Read:
		return n[Read] <= share
	case WriteBatch, Solo, Again, Nested:
		// These can stall, so only the first write, and the first Nested, takes the last connection.
		writes := n[WriteBatch] + n[Solo] + n[Again]
		first := n[use] == 0 && (use == Nested || writes == 0)
		return first || (n[use] <= share && (use != Again || n[use] == 0) && slow+writes+n[Nested] < limit-1)
	case Direct:
		// Of two, one stuck here and one Hold would leave none for the Hold's function.
		return (limit > 2 || limit == maxOpen) && slowRoom && n[Direct]+b.abandoned(Direct) < share
	case Patient:
		holdNeedsRoom := b.waiting[Hold].Len() > 0 && n[Hold] < share
		return slowRoom && n[Patient]+b.abandoned(Patient) < 2 && !holdNeedsRoom
	case Hold:
		return slowRoom && n[Hold] < share
	default:
		return true
	}
}

// abandon notes a statement that was cancelled, and may go on waiting in the
// server for up to d. InnoDB does not notice that its client has gone.
func (b *budget) abandon(use Use, d time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.leftUntil[use] = append(b.leftUntil[use], time.Now().Add(d))
}

func (b *budget) abandoned(use Use) int {
	b.leftUntil[use] = slices.DeleteFunc(b.leftUntil[use], func(end time.Time) bool { return time.Until(end) <= 0 })
	return len(b.leftUntil[use])
}

// stray counts a connection that a deaf driver still uses after its caller has left,
// or with -1 ends that. Strays never take the app's part of the pool. They are not held to
// MaxConnections, or a few links that have died in silence would stop the plugin for minutes.
func (b *budget) stray(n int) {
	maxOpen := b.maxOpen()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.strays += n
	b.serve(maxOpen)
}

// take returns a slot if one is free now, and else nil. With queue set, it then
// also returns a place in line.
func (b *budget) take(use Use, queue bool) (*slot, *list.Element) {
	maxOpen := b.maxOpen()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.serve(maxOpen) // the pool may have grown
	if b.waiting[use].Len() == 0 && b.allows(use, maxOpen) {
		b.inUse[use]++
		b.total++
		return &slot{budget: b, use: use}, nil
	}
	if !queue {
		return nil, nil
	}
	b.waiters++
	return nil, b.waiting[use].PushBack(make(chan struct{}))
}

func (b *budget) wait(ctx context.Context, use Use, place *list.Element) (other *slot, _ error) {
	served, s := place.Value.(chan struct{}), &slot{budget: b, use: use} //nolint:forcetypeassert // Nothing else is stored.
	var now <-chan time.Time
	if use == Hold {
		// The functions that have all the places may be waiting for this call, which one
		// of them has handed to another goroutine. So now and then it looks elsewhere.
		ticker := time.NewTicker(time.Second)
		defer ticker.Stop()
		now = ticker.C
	}
	for other == nil && ctx.Err() == nil {
		select {
		case <-served:
			return s, nil
		case <-now:
			other, _ = b.take(Patient, false)
		case <-ctx.Done():
		}
	}
	b.mu.Lock()
	select {
	case <-served:
		defer s.release()
	default:
		b.waiting[use].Remove(place)
		b.waiters--
	}
	b.mu.Unlock()
	if other == nil {
		return nil, ctx.Err()
	}
	return other, nil
}

// serve gives free connections to those in line, first to the use whose last turn is longest ago.
func (b *budget) serve(maxOpen int) {
	for b.waiters > 0 {
		next := useCount
		for use := range useCount {
			if b.waiting[use].Len() > 0 && (next == useCount || b.lastTurn[use] < b.lastTurn[next]) && b.allows(use, maxOpen) {
				next = use
			}
		}
		if next == useCount {
			return
		}
		line := &b.waiting[next]
		close(line.Remove(line.Front()).(chan struct{})) //nolint:forcetypeassert // Nothing else is stored.
		b.inUse[next]++
		b.total++
		b.waiters--
		b.turns++
		b.lastTurn[next] = b.turns
	}
}

// spare is how many connections may sit idle in sessions.
func (b *budget) spare() int {
	maxOpen := b.maxOpen()
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.limit(maxOpen) - b.own()
}

// slot is the right to use one connection.
type slot struct {
	budget   *budget
	use      Use
	released atomic.Bool
}

func (s *slot) release() {
	if s.released.Swap(true) {
		return
	}
	b := s.budget
	maxOpen := b.maxOpen()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inUse[s.use]--
	b.total--
	b.serve(maxOpen)
}
