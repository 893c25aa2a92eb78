package sched

import (
	"os"
	"strconv"
	"time"

	"github.com/inkanstore/inkanstore/internal/group"
)

func env(n string, d int) int {
	if v, err := strconv.Atoi(os.Getenv(n)); err == nil {
		return v
	}
	return d
}

var share, waitPct = env("GS", 50), env("GW", 50)

// gathering lets a batch wait a moment for the callers of the last one.
type gathering struct {
	wanted   int // how many callers to wait for, or 0
	gathered chan struct{}
}

func (q *Queue[T]) expect(served int) {
	q.wanted = 0
	if q.writes() && q.callers+served > fewCallers && q.callers < q.MaxKeys {
		q.wanted = q.callers + served*share/100
	}
}

func (q *Queue[T]) expectsMore() bool { return q.wanted > q.callers && !q.next && len(q.flights) == 0 }

func (q *Queue[T]) arrived() {
	if q.wanted > 0 && q.callers >= q.wanted {
		q.wanted = 0
		group.Nudge(q.gathered)
	}
}

func (q *Queue[T]) gather() {
	if q.wanted > q.callers {
		wait := q.usual * time.Duration(waitPct) / 100
		select {
		case <-q.gathered:
		default:
		}
		q.mu.Unlock()
		group.Sleep(q.group.Context(), wait, q.gathered)
		q.mu.Lock()
	}
	q.wanted = 0
}
