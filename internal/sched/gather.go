package sched

import (
	"math"
	"time"

	"github.com/inkanstore/inkanstore/internal/group"
)

const (
	// enoughCallers is how many make a batch that is not worth holding back.
	enoughCallers = 64
	// Up to smallCrowd callers are waited for as long as a batch takes. The wait for
	// more is shorter: about a third of that for twice as many.
	smallCrowd = 8
)

// gathering holds back a batch of writes for the callers of the last one, who
// often come straight back. Without it a crowd settles into two halves that take
// turns, and pays for twice the commits. A few callers never meet the wait.
type gathering struct {
	wanted   int // the callers to wait for, or 0
	gathered chan struct{}
}

// expect is told how many calls a batch has just served.
func (q *Queue[T]) expect(served int) {
	if q.wanted = 0; q.writes() && q.callers+served > fewCallers {
		q.wanted = min(q.callers+served, enoughCallers)
	}
}

func (q *Queue[T]) expectsMore(sent bool) bool {
	return (q.wanted > q.callers || (sent && !q.writes())) && !q.next && len(q.flights) == 0
}

func (q *Queue[T]) arrived() {
	if q.wanted > 0 && q.callers >= q.wanted {
		q.wanted = 0
		group.Nudge(q.gathered)
	}
}

func (q *Queue[T]) gather() {
	if !q.writes() {
		// A read is too quick to wait for anybody, but callers that have just been woken can still join.
		limit := q.usual
		q.mu.Unlock()
		q.waking.wait(q.group.Context(), limit)
		q.mu.Lock()
	} else if q.wanted > q.callers {
		share := math.Pow(min(smallCrowd/float64(q.wanted), 1), 1.5)
		wait, gathered := time.Duration(float64(q.usual)*share), make(chan struct{}, 1)
		q.gathered = gathered
		q.mu.Unlock()
		group.Sleep(q.group.Context(), wait, gathered)
		q.mu.Lock()
	}
	q.wanted = 0
}
