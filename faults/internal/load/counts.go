package load

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
)

// digits is how many increments share a key.
const digits = 30

// counts is crowds that increment one key, which the plugin sums in one
// commit. Each call adds a power of four of its own, so that the digits of a
// count say how often each call was applied.
type counts struct {
	mu    sync.Mutex
	calls []*count
}

type count struct {
	key     string
	digit   int
	sum     int64
	outcome outcome
}

func (c *count) timesIn(sum int64) int { return int(sum >> (2 * c.digit) & 3) }

func (cs *counts) turn(app *App, _ *rand.Rand) {
	together(func(int) {
		c := cs.next()
		c.outcome = outcomeOf(app.callOn(stored(c.key), opHotKey, func(ctx context.Context) (err error) {
			c.sum, err = app.Store.Increment(ctx, c.key, 1<<(2*c.digit), 0)
			return err
		}))
	})
}

func (cs *counts) next() *count {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := &count{key: "count " + strconv.Itoa(len(cs.calls)/digits), digit: len(cs.calls) % digits}
	cs.calls = append(cs.calls, c)
	return c
}

func (cs *counts) check(t testing.TB, db *gorm.DB) error {
	var keys []string
	for i := 0; i < len(cs.calls); i += digits {
		keys = append(keys, cs.calls[i].key)
	}
	var totals map[string]int64
	require.NoError(t, inkanstore.From(db).GetMany(t.Context(), keys, &totals))
	for i, c := range cs.calls {
		if n := c.timesIn(totals[c.key]); !c.outcome.allows(n) {
			return fmt.Errorf("%s: an increment that was %s counted %d times", c.key, c.outcome, n)
		}
		if c.outcome != applied {
			continue
		}
		if c.timesIn(c.sum) != 1 || c.sum&^totals[c.key] != 0 {
			return fmt.Errorf("%s: increment %d returned %#x, and the count ended as %#x", c.key, c.digit, c.sum, totals[c.key])
		}
		for _, other := range cs.calls[i-c.digit : i] {
			if other.outcome == applied && c.timesIn(other.sum)+other.timesIn(c.sum) != 1 {
				return fmt.Errorf("%s: neither of the sums %#x and %#x came first", c.key, other.sum, c.sum)
			}
		}
	}
	return nil
}
