package gocronlock_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/jobs/gocronlock"
)

func TestALeaderLeadsUntilItResigns(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		const ttl = 3 * time.Second
		first := gocronlock.NewElector(testdb.Store(t, dsn), "shop", inkanstore.LockTTL(ttl))
		second := gocronlock.NewElector(testdb.Store(t, dsn), "shop")
		require.NoError(t, first.IsLeader(t.Context()))
		time.Sleep(ttl + ttl/10)
		require.ErrorIs(t, second.IsLeader(t.Context()), gocronlock.ErrNotLeader)

		ticked := time.Now()
		require.NoError(t, first.IsLeader(t.Context()))
		require.NoError(t, first.Resign(t.Context()))
		assert.GreaterOrEqual(t, time.Since(ticked), 500*time.Millisecond, "it kept the tick")
		require.ErrorIs(t, first.IsLeader(t.Context()), gocronlock.ErrNotLeader)
		require.NoError(t, second.IsLeader(t.Context()))
		assert.NoError(t, first.Resign(t.Context()))
	})
}

func TestEachServiceHasALeader(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		for _, service := range []string{"shop", "billing"} {
			require.NoError(t, gocronlock.NewElector(testdb.Store(t, dsn), service).IsLeader(t.Context()))
			require.ErrorIs(t, gocronlock.NewElector(testdb.Store(t, dsn), service).IsLeader(t.Context()), gocronlock.ErrNotLeader)
		}
	})
}

func TestNobodyLeadsWithoutAStoreAndAName(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		db, plugin := testdb.Open(t, dsn)
		require.ErrorContains(t, gocronlock.NewElector(nil, "shop").IsLeader(t.Context()), "store is nil")
		require.ErrorContains(t, gocronlock.NewElector(inkanstore.From(db), "").IsLeader(t.Context()), "name is empty")

		elector := gocronlock.NewElector(inkanstore.From(db), "shop")
		require.NoError(t, elector.IsLeader(t.Context()))
		require.NoError(t, plugin.Close())
		require.ErrorIs(t, elector.IsLeader(t.Context()), inkanstore.ErrClosed)
	})
}
