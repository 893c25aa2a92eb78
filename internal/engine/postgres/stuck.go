package postgres

import (
	"maps"
	"sync"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// stuckMemory is how long a key counts as stuck after its insert last timed out.
const stuckMemory = 5 * time.Second

type call interface{ Result() *engine.Outcome }

func setErr[T call](calls []T, err error) {
	for _, call := range calls {
		call.Result().Err = err
	}
}

// split applies a batch, given as the calls for each key. If an insert times out
// behind an open transaction, nothing says whose it was. So the batch is halved,
// with hardly any wait, until that key is alone.
func split[T call](c run.Conn, groups [][]T, apply func(groups [][]T, wait any) error) error {
	var halve func([][]T, error)
	halve = func(groups [][]T, err error) {
		if half := len(groups) / 2; isHeld(err) && half > 0 {
			halve(groups[:half], apply(groups[:half], glance))
			halve(groups[half:], apply(groups[half:], glance))
		} else if err != nil {
			for _, calls := range groups {
				setErr(calls, err)
			}
		}
	}
	err := apply(groups, waitOf(c))
	if !isHeld(err) || c.MayWait() {
		return err
	}
	halve(groups, err)
	return nil
}

// stuck is the missing keys that open transactions are known to have inserted.
// Batches leave them out, since each try costs a wait and a line in the server's
// log. A commit shows as a row. A rollback is found by the call that may wait.
type stuck struct {
	mu    sync.Mutex
	since map[string]time.Time
	next  time.Time // when to drop those that have lapsed
}

// blocks reports whether inserting a key would wait, when c must not.
func (s *stuck) blocks(c run.Conn, key string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	since, ok := s.since[key]
	return ok && !c.MayWait() && time.Since(since) < stuckMemory
}

// tried is told how a write to that key alone has ended.
func (s *stuck) tried(key string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, was := s.since[key]; was && err == nil {
		s.since = nil // that transaction has ended, and may have had the others too
	} else if isHeld(err) {
		now := time.Now()
		if s.since == nil {
			s.since = map[string]time.Time{}
		} else if now.After(s.next) {
			maps.DeleteFunc(s.since, func(_ string, since time.Time) bool { return now.Sub(since) > stuckMemory })
			s.next = now.Add(stuckMemory)
		}
		s.since[key] = now
	}
}
