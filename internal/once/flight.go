package once

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// flights has, for each key that callers in this process have missed, the one
// caller that goes to the database for them all.
type flights struct {
	// clock orders the starts of calls, reads and loads.
	clock atomic.Uint64

	mu    sync.Mutex // guards byKey, and each flight until it has landed
	byKey map[string]*flight
}

// flight is one caller's try at getting a key's value. That caller leads it, and
// others follow.
type flight struct {
	landed chan struct{}
	// since is when the load began, or the read that found the value, and else 0.
	since uint64
	// claim is the one under which it loads, if any.
	claim []byte
	// text is nil if it landed without a value.
	text []byte
}

// serves reports whether the flight's value is up to date for a caller that came
// at that time and then saw that in the key's row. Either the value is newer than
// the call, or the claim showed that nobody had invalidated it yet.
func (f *flight) serves(came uint64, seen []byte) bool {
	return f.since == 0 || came < f.since || (f.claim != nil && bytes.Equal(f.claim, seen))
}

func (fs *flights) has(key string) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.byKey[key] != nil
}

// board gives a flight to each want that has none: one that serves it, or its own.
func (fs *flights) board(wants []*want, came uint64) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.byKey == nil {
		fs.byKey = map[string]*flight{}
	}
	for _, w := range wants {
		if w.flight != nil {
			continue
		}
		w.flight = fs.byKey[w.key]
		if w.leads = w.flight == nil || !w.flight.serves(came, w.seen.Value); w.leads {
			w.flight = &flight{landed: make(chan struct{})}
			fs.byKey[w.key] = w.flight
		}
	}
}

// takeOff notes that the loads for wants, which lead, are about to begin.
func (fs *flights) takeOff(wants []*want) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, w := range wants {
		w.flight.since, w.flight.claim = fs.clock.Add(1), w.claim
	}
}

// land ends a flight, unless it has ended. Read is when the read that found
// text began, or 0 if it was loaded.
func (fs *flights) land(key string, f *flight, text []byte, read uint64) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	select {
	case <-f.landed:
		return
	default:
	}
	if f.text = text; read != 0 {
		f.since = read
	}
	if close(f.landed); fs.byKey[key] == f {
		delete(fs.byKey, key)
	}
}

// Drain returns once the loads that are under way have ended, so that no other
// process has to wait for their claims to lapse.
func (m *Manager) Drain(ctx context.Context) error {
	m.flights.mu.Lock()
	loading := slices.DeleteFunc(slices.Collect(maps.Values(m.flights.byKey)), func(f *flight) bool { return f.claim == nil })
	m.flights.mu.Unlock()
	for _, f := range loading {
		select {
		case <-f.landed:
		case <-m.Group.Context().Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
