package faults

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/faults/internal/link"
	"github.com/inkanstore/inkanstore/faults/internal/local"
	"github.com/inkanstore/inkanstore/faults/internal/mysqld"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

func TestGroupReplication(t *testing.T) {
	skipIfShort(t)
	cluster := mysqld.StartCluster(t)

	t.Run("the primary is killed under load", func(t *testing.T) {
		old := cluster.Primary(t)
		underLoad(t, old.Database(t), func(r rig) {
			r.AwaitTurns()
			old.Kill()
			next := cluster.Primary(t)
			r.eachLink(func(l *link.Link) { l.Point(next.Address) })
			awaitError(t, r.Apps, isBrokenLink)
			r.AwaitTurns()
		})
		// Once the load has stopped: on a small machine it would never catch up.
		old.Restart(t)
		cluster.Join(t, old)
	})

	t.Run("EVENTUAL reads stale values from a new primary", func(t *testing.T) {
		ctx, old := t.Context(), cluster.Primary(t)
		dsn := old.Database(t)
		router := link.New(t, dsn)
		fenced := testdb.Store(t, router.DSN)
		eventual := testdb.Store(t, testdb.With(router.DSN, "group_replication_consistency='EVENTUAL'"))
		// AFTER returns when every member has the write.
		require.NoError(t, testdb.Store(t, testdb.With(dsn, "group_replication_consistency='AFTER'")).Set(ctx, "key", "old", 0))

		// A locked table keeps the next write in the backlog of whoever is elected.
		for _, member := range cluster {
			if member != old {
				member.Exec(t, "LOCK TABLES "+databaseOf(dsn)+".inkan_store READ")
			}
		}
		require.NoError(t, fenced.Set(ctx, "key", "new", 0))
		old.Kill()
		next := cluster.Primary(t)
		router.Point(next.Address)
		requireValue(t, eventual, "old")

		brief, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err := fenced.Get(brief, "key", nil)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		for _, member := range cluster {
			member.Disconnect() // UNLOCK TABLES would wait for the backlog too
		}
		requireValue(t, fenced, "new")
	})
}

// TestAsynchronousFailover shows what promoting a replica that is behind costs,
// and what holds all the same.
func TestAsynchronousFailover(t *testing.T) {
	skipIfShort(t)
	ctx, primary, replica := t.Context(), mysqld.Start(t), mysqld.Start(t)
	replica.Follow(t, primary)
	dsn := primary.Database(t)
	router := link.New(t, dsn)
	db, _ := testdb.Open(t, router.DSN)
	store := inkanstore.From(db)
	require.NoError(t, store.Set(ctx, "key", "old", 0))
	local.Await(t, "the replica", func() error {
		return replica.Admin.QueryRow("SELECT 1 FROM " + databaseOf(dsn) + ".inkan_store").Scan(new(int))
	})
	replica.Exec(t, "STOP REPLICA")

	require.NoError(t, store.Set(ctx, "key", "new", 0))
	first, err := store.Lock(ctx, "job", inkanstore.LockTTL(time.Hour))
	require.NoError(t, err)
	sub, err := store.Subscribe(ctx, "news")
	require.NoError(t, err)
	require.NoError(t, store.Publish(ctx, "news", "before"))
	requireMessage(t, sub, "before")
	primary.Kill()
	router.Point(replica.Address)

	other := testdb.Store(t, router.DSN)
	requireValue(t, other, "old")
	second, err := other.Lock(ctx, "job")
	require.NoError(t, err)
	require.NoError(t, first.Context().Err(), "both believe that they hold the lock")

	require.Greater(t, second.Token(), first.Token())
	require.ErrorIs(t, db.Transaction(func(tx *gorm.DB) error { return first.Guard(tx) }), inkanstore.ErrLockLost)
	// This message gets an id that the subscriber has passed.
	require.NoError(t, other.Publish(ctx, "news", "after"))
	requireLoss(t, sub)
}

func databaseOf(dsn string) string { return dsn[strings.LastIndex(dsn, "/")+1:] }

func requireValue(t *testing.T, store *inkanstore.Store, want string) {
	t.Helper()
	var got string
	_, err := store.Get(t.Context(), "key", &got)
	require.NoError(t, err)
	require.Equal(t, want, got)
}
