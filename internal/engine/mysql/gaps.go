package mysql

import (
	"context"
	"database/sql"
	"slices"
	"sync"
	"time"

	"github.com/inkanstore/inkanstore/internal/run"
)

const (
	// gapMemory is how long a gap counts as locked after an insert last stalled there.
	gapMemory = 10 * time.Second
	// maxStalls is how many gaps one batch looks for, since each takes a second.
	maxStalls = 2
)

// gaps is the ranges of missing keys that some transaction is known to have
// locked. No read shows such a lock, and an insert cannot decline to wait for it.
// So the first stall finds the gap, and later batches leave out the new keys in it.
type gaps struct {
	mu     sync.Mutex
	locked []gap
}

// gap is the keys between two rows. An end that is not valid is open.
type gap struct {
	after, before sql.NullString
	found         time.Time
}

func (g gap) has(key string) bool {
	return (!g.after.Valid || key > g.after.String) && (!g.before.Valid || key < g.before.String)
}

func (g *gaps) covers(key string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.locked = slices.DeleteFunc(g.locked, func(g gap) bool { return time.Since(g.found) > gapMemory })
	return slices.ContainsFunc(g.locked, func(g gap) bool { return g.has(key) })
}

func (g *gaps) note(locked gap) {
	g.mu.Lock()
	defer g.mu.Unlock()
	locked.found = time.Now()
	g.locked = append(g.locked, locked)
}

// forget drops the gaps in which those keys are.
func (g *gaps) forget(keys []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.locked = slices.DeleteFunc(g.locked, func(g gap) bool { return slices.ContainsFunc(keys, g.has) })
}

// findGaps is told of new keys whose insert stalled, and tries each by itself.
// If that fails, the next stall will look again.
func (s *store) findGaps(ctx context.Context, c run.Conn, keys []string) {
	if known := slices.IndexFunc(keys, s.gaps.covers); known >= 0 { // that explains it, so try no other
		keys = keys[known : known+1]
	}
	s.gaps.forget(keys)
	neighbours := "SELECT (SELECT MAX(k) FROM " + s.name + " WHERE k < ?), (SELECT MIN(k) FROM " + s.name + " WHERE k > ?)"
	_ = briefly(ctx, c, func(ctx context.Context, c run.Conn) error {
		stalls := 0
		for _, key := range keys {
			if stalls == maxStalls || s.gaps.covers(key) {
				continue
			}
			if len(keys) > 1 {
				if err := s.reserve(ctx, c, key); err == nil {
					continue
				} else if !isHeld(err) {
					return err
				}
			}
			stalls++
			var locked gap
			if _, err := c.Row(ctx, run.SQL(neighbours, key, key), &locked.after, &locked.before); err != nil {
				return err
			}
			s.gaps.note(locked)
		}
		return nil
	})
}
