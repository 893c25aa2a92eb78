package run

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func budgetOf(maxOpen int) *budget { return &budget{maxOpen: func() int { return maxOpen }} }

// fill takes all that those uses can have, one after another.
func (b *budget) fill(uses ...Use) (taken []*slot) {
	for _, use := range uses {
		for s, _ := b.take(use, false); s != nil && len(taken) < 100; s, _ = b.take(use, false) {
			taken = append(taken, s)
		}
	}
	return taken
}

func (b *budget) has(use Use) bool {
	s, _ := b.take(use, false)
	if s != nil {
		s.release()
	}
	return s != nil
}

// queue starts a wait, and returns once it can get no further.
func (b *budget) queue(ctx context.Context, use Use, served chan<- *slot) {
	go func() {
		s, _ := (&pool{budget: b}).reserve(ctx, use)
		served <- s
	}()
	synctest.Wait()
}

var poolSizes = []int{0, 3, 4, 5, 6, 7, 8, 9, 10, 11, 25, 1000}

func TestTheAppAlwaysKeepsAConnection(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range poolSizes {
		for range 200 {
			var uses []Use
			for _, use := range random.Perm(int(Guest)) {
				uses = append(uses, Use(use))
			}
			taken := len(budgetOf(size).fill(uses...))
			require.LessOrEqual(t, taken, 8)
			require.True(t, taken < size || size == 0, "%d of %d", taken, size)
		}
	}
}

func TestEachUseButDirectGetsAConnectionOfAnIdlePool(t *testing.T) {
	for _, size := range append([]int{1, 2}, poolSizes...) {
		for use := range useCount {
			assert.True(t, use == Direct || budgetOf(size).has(use), "use %d of a pool of %d", use, size)
		}
	}
}

func TestSlowUsesLeaveRoomForTheRest(t *testing.T) {
	for _, size := range poolSizes {
		for _, slow := range [][]Use{{Direct, Patient, Hold}, {Patient, Hold, Direct}, {Hold, Direct, Patient}} {
			b := budgetOf(size)
			require.NotEmpty(t, b.fill(slow...))
			for _, use := range []Use{Read, ReadBatch, Renewal, WriteBatch, Solo, Again, Nested} {
				assert.True(t, b.has(use), "use %d of a pool of %d, after %v", use, size, slow)
			}
		}
	}
}

func TestGuestsAndSlowUsesLeaveAConnectionForRenewals(t *testing.T) {
	for _, size := range poolSizes[1 : len(poolSizes)-1] {
		for _, uses := range [][]Use{{Guest, Direct, Patient, Hold}, {Direct, Patient, Hold, Guest}} {
			b := budgetOf(size)
			b.fill(uses...)
			assert.Positive(t, b.inUse[Guest])
			assert.Less(t, b.total, size, "after %v", uses)
			assert.True(t, b.has(Renewal), "a pool of %d, after %v", size, uses)
		}
	}
}

func TestStraysAndSlowUsesLeaveAConnectionForRenewals(t *testing.T) {
	for _, size := range poolSizes[1:] {
		b := budgetOf(size)
		b.stray(notTheApps(size) - 2)
		b.fill(Direct, Patient, Hold)
		assert.True(t, b.has(Renewal), "a pool of %d", size)
	}
}

// Such a write stays in the server for as long as the row is held.
func TestStuckWritesLeaveRoomForUpdate(t *testing.T) {
	for _, size := range poolSizes {
		b := budgetOf(size)
		b.fill(Direct)
		assert.True(t, b.has(Hold), "a pool of %d", size)
	}
}

func TestALargePoolKeepsAConnectionForRenewals(t *testing.T) {
	for _, size := range []int{0, 10, 25} {
		b := budgetOf(size)
		b.fill(Direct, Patient, Hold, Nested, Solo, WriteBatch, Read, ReadBatch)
		assert.True(t, b.has(Renewal), "a pool of %d", size)
	}
}

// The server keeps a thread for each, though its connection has left the pool.
func TestCancelledWaitsCountUntilTheServerEndsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, use := range []Use{Direct, Patient} {
			b := budgetOf(0)
			for _, s := range b.fill(use) {
				b.abandon(use, time.Minute)
				s.release()
			}
			require.False(t, b.has(use))
			time.Sleep(time.Minute)
			require.True(t, b.has(use))
		}
	})
}

func TestOneWriterAtATime(t *testing.T) {
	b := budgetOf(0)
	b.oneWriter = true
	require.Len(t, b.fill(WriteBatch, Renewal, Solo, Direct, Patient, Hold, Nested), 1)
	require.True(t, b.has(Read) && b.has(ReadBatch))
	require.Len(t, b.fill(Guest), 1)
}

func TestUsesTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, served := budgetOf(1), make(chan *slot)
		last := b.fill(Read)[0]
		waiting := append(slices.Repeat([]Use{Read, Solo}, 10), Renewal, Hold)
		for _, use := range waiting {
			b.queue(t.Context(), use, served)
		}
		var order []Use
		for range waiting {
			last.release()
			last = <-served
			order = append(order, last.use)
		}
		require.ElementsMatch(t, []Use{Read, Solo, Renewal, Hold}, order[:4])
	})
}

// Of two connections, writes can have only one.
func TestReadsDoNotCostAWriteItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, reads, writes := budgetOf(3), make(chan *slot, 1), make(chan *slot, 2)
		write, read := b.fill(Solo)[0], b.fill(Read)[0]
		b.queue(t.Context(), Again, writes)
		for i := 0; write.use != Again; i++ {
			require.Less(t, i, 2)
			b.queue(t.Context(), Solo, writes)
			b.queue(t.Context(), Read, reads)
			read.release()
			read = <-reads
			write.release()
			write = <-writes
		}
	})
}

func TestAWaitThatEndsTakesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, served := budgetOf(1), make(chan *slot)
		// The release comes either side of the waiter's noticing.
		for range 100 {
			held := b.fill(Read)
			require.Len(t, held, 1)
			ctx, cancel := context.WithCancel(t.Context())
			b.queue(ctx, Solo, served)
			cancel()
			held[0].release()
			held[0].release() // counts once
			if s := <-served; s != nil {
				s.release()
			}
		}
		require.Zero(t, b.waiters)
	})
}

func TestTheBudgetFollowsThePoolsLimit(t *testing.T) {
	size := 1
	b := &budget{maxOpen: func() int { return size }}
	require.Len(t, b.fill(ReadBatch), 1)
	size = 100
	grown := b.fill(ReadBatch, Renewal)
	require.Len(t, grown, MaxConnections-1)
	size = 3
	for _, s := range grown[1:] {
		s.release()
	}
	require.False(t, b.has(Renewal))
}
