package sched

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/inkanstore/inkanstore/internal/group"
)

// Callers is what a queue tells another that has the same callers.
type Callers struct {
	crowdSeen atomic.Pointer[time.Time] // when it last served more than a few at once
	waking    waking
}

// crowded reports whether the queue has just served a crowd.
func (c *Callers) crowded() bool {
	seen := c.crowdSeen.Load()
	return seen != nil && time.Since(*seen) < minPatience
}

// waking counts the callers who have their results, and have yet to run again.
// The first of a batch to come back with a read would otherwise send it alone.
type waking struct {
	count atomic.Int64
	over  chan struct{}
}

func (w *waking) add() { w.count.Add(1) }

func (w *waking) done() {
	if w.count.Add(-1) == 0 {
		group.Nudge(w.over)
	}
}

// wait returns when all have run, or after limit.
func (w *waking) wait(ctx context.Context, limit time.Duration) {
	select {
	case <-w.over: // that was of earlier callers
	default:
	}
	if w.count.Load() > 0 {
		if group.Sleep(ctx, limit, w.over); w.count.Load() == 0 {
			group.Nudge(w.over) // another queue may be waiting too
		}
	}
}
