package sched

import (
	"slices"
	"time"

	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
)

// pause is how long to wait before looking at a held row again. It is an eighth
// of the time waited so far: 10 ms after 80 ms.
func pause(waited time.Duration) time.Duration {
	return min(max(waited/8, 2*time.Millisecond), 250*time.Millisecond)
}

// parking is the keys whose rows are held. New calls for such a key join its
// bundle, and so hold up no batch.
//
// One bundle at a time waits in the server, where it gets its turn even at a row
// that is never free for long. The rest are tried now and then, without waiting.
type parking[T Item] struct {
	parked           []*bundle[T]
	patient, probing bool // whether each of the two goroutines runs
}

// park sets a bundle aside. Unless it is fresh, it is waiting or parked already.
func (q *Queue[T]) park(b *bundle[T], fresh bool) {
	if !b.since.IsZero() {
		return
	}
	if !fresh {
		q.waiting = slices.DeleteFunc(q.waiting, func(other *bundle[T]) bool { return other == b })
	}
	b.since = time.Now()
	q.parked = append(q.parked, b)
	q.waitInServer()
	if !q.probing {
		q.probing = q.group.Go(q.probe)
	}
}

// waitInServer sends the bundle whose last turn at this is longest ago, if a
// connection can be spared.
func (q *Queue[T]) waitInServer() {
	if q.patient {
		return
	}
	var first *bundle[T]
	for _, b := range slices.Backward(q.parked) {
		if !b.busy && len(b.calls) > 0 && (first == nil || b.turn.Before(first.turn)) {
			first = b
		}
	}
	if first == nil {
		return
	}
	conn, ok := first.calls[0].conn.TryReserve(run.Patient)
	if !ok {
		return
	}
	first.busy, first.turn = true, time.Now()
	if q.patient = q.group.Go(func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.retry(conn, []*bundle[T]{first})
		q.patient = false
		q.waitInServer()
	}); !q.patient {
		conn.Release()
	}
}

// probe tries the parked bundles that are due, for as long as there are any.
func (q *Queue[T]) probe() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for took := time.Duration(0); len(q.parked) > 0 && !q.group.Closed(); {
		// At least as long as the last round took, so that many keys cannot hog a connection.
		wait := max(took, min(pause(time.Since(q.parked[len(q.parked)-1].since)), minPatience))
		q.mu.Unlock()
		group.Sleep(q.group.Context(), wait, nil)
		q.mu.Lock()
		q.waitInServer()
		began := time.Now()
		due := slices.DeleteFunc(slices.Clone(q.parked), func(b *bundle[T]) bool {
			return b.busy || began.Sub(b.tried) < pause(began.Sub(b.since))
		})
		for _, b := range due {
			b.busy = true
		}
		for len(due) > 0 {
			n := 1
			for n < min(len(due), q.MaxKeys) && due[n].key.pool == due[0].key.pool {
				n++
			}
			if conn, ok := q.reserve(due[0].calls[0].conn, q.Use); ok {
				q.retry(conn, due[:n])
			}
			due = due[n:]
		}
		took = min(time.Since(began), time.Second)
	}
	q.probing = false
}

// retry sends parked bundles. Those that met no held row go back to waiting.
func (q *Queue[T]) retry(conn run.Conn, bundles []*bundle[T]) {
	var b batch[T]
	for _, parked := range bundles {
		q.load(&b, conn, parked)
	}
	q.fly(conn, &flight{}, slices.Clone(b.calls))
	held := map[key]bool{}
	for _, c := range b.calls {
		held[c.key] = held[c.key] || !c.over
	}
	for _, parked := range bundles {
		if parked.busy, parked.tried = false, time.Now(); held[parked.key] {
			continue
		}
		if parked.since = (time.Time{}); len(parked.calls) > 0 {
			q.waiting = append(q.waiting, parked)
		} else {
			delete(q.bundles, parked.key)
		}
	}
	q.parked = slices.DeleteFunc(q.parked, func(b *bundle[T]) bool { return b.since.IsZero() })
	q.dispatch()
}
