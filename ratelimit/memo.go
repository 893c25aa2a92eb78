package ratelimit

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// floodRefusals is how many refusals in one window make a flood. Short of
	// that the database decides every request, so a Reset shows at once.
	floodRefusals = 16
	// During a flood one request goes to the database each recheckAfter. The
	// others are refused here, on an answer no older than trustFor.
	recheckAfter = 250 * time.Millisecond
	trustFor     = 2 * recheckAfter
)

// window is what the database last said of a key.
type window struct {
	count counter
	// The window ends between these two, on this process's monotonic clock.
	earliest, latest time.Time
}

// endingIn returns the window that had left to run, by a statement that was
// sent then and has just been answered. The database's clock is cut to the
// millisecond.
func endingIn(left time.Duration, sent time.Time) window {
	return window{earliest: sent.Add(left - time.Millisecond), latest: time.Now().Add(left)}
}

// covers reports whether count, which was read after w, is from the same window.
func (w window) covers(count counter) bool {
	return time.Now().Before(w.earliest) && count.mark() == w.count.mark() && count >= w.count
}

// memo is what this process remembers of a key. It can refuse a request, but
// never allow one.
type memo struct {
	owed atomic.Int64 // refusals that were counted, and are yet to be refunded

	mu         sync.Mutex // guards the rest
	window     window
	refusals   int // in a row, in this window
	noted      time.Time
	rechecking bool
}

// recall returns the window as last seen, and whether to refuse cost unasked.
func (m *memo) recall(cost, limit int64) (w window, flood bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	w = m.window
	if m.refusals < floodRefusals || cost <= max(limit-w.count.used(), 0) {
		return w, false
	}
	switch age := time.Since(m.noted); {
	case age >= trustFor || !time.Now().Before(w.earliest):
		return w, false
	case age >= recheckAfter && !m.rechecking:
		m.rechecking = true
		return w, false
	}
	return w, true
}

// note records an answer, and whether it was another refusal in a known window.
func (m *memo) note(w window, refusedAgain bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.window, m.noted, m.rechecking = w, time.Now(), false
	if m.refusals = min(m.refusals+1, floodRefusals); !refusedAgain {
		m.refusals = 0
	}
}
