package faults

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/faults/internal/dialect"
	"github.com/inkanstore/inkanstore/faults/internal/history"
	"github.com/inkanstore/inkanstore/faults/internal/link"
	"github.com/inkanstore/inkanstore/faults/internal/load"
	"github.com/inkanstore/inkanstore/faults/internal/local"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

var severings = map[string]func(*link.Link){"with an error": (*link.Link).Cut, "in silence": (*link.Link).Stall}

// pair is two quiet apps on one database: one behind a link, and one beside the server.
type pair struct {
	link      *link.Link
	db        *gorm.DB // far's
	far, near *inkanstore.Store
}

func newPair(t *testing.T, d dialect.Dialect, opts ...inkanstore.Option) pair {
	t.Helper()
	dsn := d.Database(t)
	l := link.New(t, dsn)
	opts = append(opts, inkanstore.WithSweepInterval(0))
	far := load.Open(t, l.DSN, new(testdb.Wire), opts...)
	// A call that has run once is then prepared, and its next reply is its write's.
	far.Pool.SetMaxOpenConns(1)
	t.Cleanup(l.Mend)
	return pair{l, far.DB, inkanstore.From(far.DB), testdb.Store(t, dsn, opts...)}
}

func TestHolderWhoseLinkIsCutKnowsFirst(t *testing.T) {
	onDrivers(t, testHolderWhoseLinkIsCutKnowsFirst)
}

func testHolderWhoseLinkIsCutKnowsFirst(t *testing.T, d dialect.Dialect) {
	const ttl = 3 * time.Second
	for name, sever := range severings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPair(t, d)
			lease, err := p.far.Lock(t.Context(), "job", inkanstore.LockTTL(ttl), inkanstore.LockRenew())
			require.NoError(t, err)
			alive := make(chan history.Time, 1)
			go func() { alive <- load.LastAlive(lease.Context(), 0) }()
			time.Sleep(ttl / 2) // past a renewal

			sever(p.link)
			next, err := p.near.WaitLock(t.Context(), "job", inkanstore.LockTimeout(local.Patience))
			acquired := history.Now()
			require.NoError(t, err)
			require.Less(t, receive(t, alive, "the holder's context to end"), acquired)
			require.ErrorIs(t, context.Cause(lease.Context()), inkanstore.ErrLockLost)
			require.Greater(t, next.Token(), lease.Token())

			// Neither its renewals that were held back nor its Unlock touch the successor.
			p.link.Mend()
			require.ErrorIs(t, lease.Unlock(t.Context()), inkanstore.ErrLockLost)
			require.NoError(t, next.Unlock(t.Context()))
		})
	}
}

func TestReplyLostAfterTheWrite(t *testing.T) { onDrivers(t, testReplyLostAfterTheWrite) }

func testReplyLostAfterTheWrite(t *testing.T, d dialect.Dialect) {
	ctx, hour := t.Context(), inkanstore.LockTTL(time.Hour)
	// lock returns a lease of far's, after a round that has prepared the statements.
	lock := func(t *testing.T, p pair) (lease *inkanstore.Lease) {
		for round := range 3 {
			var err error
			lease, err = p.far.Lock(ctx, "job", hour)
			require.NoError(t, err)
			if round < 2 {
				require.NoError(t, lease.Unlock(ctx))
			}
		}
		return lease
	}
	// takeOver fails unless the lock comes free long before its TTL.
	takeOver := func(t *testing.T, p pair) *inkanstore.Lease {
		require.EqualValues(t, 1, p.link.Harmed())
		lease, err := p.near.WaitLock(ctx, "job", inkanstore.LockTimeout(local.Patience))
		require.NoError(t, err)
		return lease
	}

	t.Run("increment counts once", func(t *testing.T) {
		p := newPair(t, d)
		_, err := p.far.Increment(ctx, "n", 1, 0)
		require.NoError(t, err)
		p.link.LoseNextReply()
		_, err = p.far.Increment(ctx, "n", 10, 0)
		require.ErrorIs(t, err, inkanstore.ErrOutcomeUnknown)
		sum, err := p.far.Increment(ctx, "n", 100, 0)
		require.NoError(t, err)
		require.EqualValues(t, 111, sum)
	})

	t.Run("unlock still works", func(t *testing.T) {
		p := newPair(t, d)
		lease := lock(t, p)
		p.link.LoseNextReply()
		require.NoError(t, lease.Unlock(ctx))
		next := takeOver(t, p)
		require.NoError(t, lease.Unlock(ctx))
		require.NoError(t, next.Unlock(ctx))
	})

	t.Run("unlock works after a renewal", func(t *testing.T) {
		p := newPair(t, d)
		lease := lock(t, p)
		require.NoError(t, lease.Extend(ctx, time.Hour))
		p.link.LoseNextReply()
		require.ErrorIs(t, lease.Extend(ctx, 3*time.Hour), inkanstore.ErrOutcomeUnknown)
		info, _, err := p.near.InspectLock(ctx, "job")
		require.NoError(t, err)
		require.Greater(t, info.TTL, 2*time.Hour)
		require.NoError(t, lease.Unlock(ctx))
		takeOver(t, p)
	})

	t.Run("a lock that nobody heard of is freed", func(t *testing.T) {
		p := newPair(t, d)
		require.NoError(t, lock(t, p).Unlock(ctx))
		p.link.LoseNextReply()
		_, err := p.far.Lock(ctx, "job", hour, inkanstore.LockDescription("unheard"))
		require.ErrorIs(t, err, inkanstore.ErrOutcomeUnknown)
		var row inkanstore.Lock
		require.NoError(t, p.db.Unscoped().Take(&row, "lock_name = 'inkan:job'").Error)
		require.EqualValues(t, "unheard", row.Description)
		takeOver(t, p)
	})

	t.Run("a commit is not repeated", func(t *testing.T) {
		p := newPair(t, d)
		err := p.far.LockedTransaction(ctx, "job", func(tx *gorm.DB) error {
			defer p.link.LoseNextReply()
			return tx.Exec("INSERT INTO inkan_store (k, v) VALUES ('inkan:paid', '1')").Error
		}, hour)
		require.ErrorIs(t, err, inkanstore.ErrOutcomeUnknown)
		takeOver(t, p)
		paid, err := p.near.Get(ctx, "paid", nil)
		require.NoError(t, err)
		require.True(t, paid)
	})
}

func TestOutagePastTheRetentionIsNotSilent(t *testing.T) {
	onDrivers(t, testOutagePastTheRetentionIsNotSilent)
}

func testOutagePastTheRetentionIsNotSilent(t *testing.T, d dialect.Dialect) {
	for name, sever := range severings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, p := t.Context(), newPair(t, d, inkanstore.WithRetention(5*time.Second))
			sub, err := p.far.Subscribe(ctx, "news")
			require.NoError(t, err)
			sever(p.link)
			require.NoError(t, p.near.Publish(ctx, "news", "missed"))
			local.Await(t, "the sweep", func() error {
				deleted, err := p.near.Sweep(ctx)
				if deleted == 0 {
					return errors.Join(err, errors.New("the message is still there"))
				}
				return nil
			})
			p.link.Mend()
			requireLoss(t, sub)

			sub, err = p.far.Subscribe(ctx, "news")
			require.NoError(t, err)
			require.NoError(t, p.near.Publish(ctx, "news", "next"))
			requireMessage(t, sub, "next")
		})
	}
}

func requireMessage(t *testing.T, sub *inkanstore.Subscription, want string) {
	t.Helper()
	var got string
	require.NoError(t, receive(t, sub.Messages(), "a message").Decode(&got), sub.Err())
	require.Equal(t, want, got)
}

// requireLoss checks that the next thing a subscription does is to report a loss.
func requireLoss(t *testing.T, sub *inkanstore.Subscription) {
	t.Helper()
	require.Zero(t, receive(t, sub.Messages(), "the subscription to end"))
	require.ErrorIs(t, sub.Err(), inkanstore.ErrMessagesLost)
}
