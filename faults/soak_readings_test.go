package faults

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// maxSweepLag is how long a row may stay once it could go.
const maxSweepLag = 15 * time.Second

// reading is the soak's state at one time.
type reading struct {
	HeapKiB, Goroutines, Statements                  int64
	Keys, Messages, Locks                            backlog
	Written, Published, Received, HandedOver, Locked int64
}

// backlog is a table's rows that the sweep has yet to delete.
type backlog struct {
	Rows   int64
	Oldest time.Duration
}

func (s *soak) read() reading {
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	table := func(name, since, where string) (b backlog) {
		var seconds float64
		age := fmt.Sprintf(s.dialect.SecondsSince, "MIN("+since+")")
		require.NoError(s.t, s.db.Raw("SELECT COUNT(*), COALESCE("+age+", 0) FROM "+name+" WHERE "+where).Row().Scan(&b.Rows, &seconds))
		return backlog{b.Rows, time.Duration(seconds) * time.Second}
	}
	for range soakPool { // a server may count them for each connection
		var n int64
		require.NoError(s.t, s.db.Raw(s.dialect.Statements).Row().Scan(new(string), &n))
		s.statements = max(s.statements, n)
	}
	return reading{
		HeapKiB: int64(memory.HeapAlloc >> 10), Goroutines: int64(runtime.NumGoroutine()), Statements: s.statements,
		Keys:     table("inkan_store", "e", "e IS NOT NULL"),
		Messages: table("inkan_events", "at", "TRUE"),
		Locks:    table("inkan_locks", "expires", "lock_name LIKE 'inkan:brief%'"),
		Written:  s.written.Load(), Published: s.published.Load(), Received: s.received.Load(),
		HandedOver: s.handedOver.Load(), Locked: s.locked.Load(),
	}
}

// checkReadings compares the last third of the readings with the middle one.
// Steady growth from nothing would make it two thirds higher.
func checkReadings(t *testing.T, all []reading) {
	third := len(all) / 3
	middle, last := all[third:2*third], all[2*third:]
	level := func(name string, allowance float64, measure func(reading) int64) {
		assert.LessOrEqual(t, median(last, measure), allowance*median(middle, measure), "%s did not level off", name)
	}
	level("memory", 1.15, func(r reading) int64 { return r.HeapKiB })
	level("goroutines", 1.01, func(r reading) int64 { return r.Goroutines })
	level("prepared statements", 1.25, func(r reading) int64 { return r.Statements })

	// A table's size follows the writers' speed, which varies. It is level at any
	// one speed if no row outstays its time.
	for _, r := range all {
		assert.LessOrEqual(t, r.Keys.Oldest, maxSweepLag, "the sweep of keys is behind")
		assert.LessOrEqual(t, r.Locks.Oldest, maxSweepLag, "the sweep of locks is behind")
		// A message waits up to a retention to be noted, and one more to be deleted:
		// two, if a neighbour committed in between.
		assert.LessOrEqual(t, r.Messages.Oldest, 3*soakRetention+maxSweepLag, "the sweep of messages is behind")
	}

	from, to := last[0], last[len(last)-1]
	for name, n := range map[string]int64{
		"written": to.Written - from.Written, "received": to.Received - from.Received,
		"handed over": to.HandedOver - from.HandedOver, "locked": to.Locked - from.Locked,
	} {
		assert.Positive(t, n, "nothing was %s in the last third", name)
	}
}

func median[T any](readings []T, measure func(T) int64) float64 {
	values := make([]int64, len(readings))
	for i, r := range readings {
		values[i] = measure(r)
	}
	slices.Sort(values)
	return float64(values[len(values)/2])
}
