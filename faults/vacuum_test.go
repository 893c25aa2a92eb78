package faults

import (
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/faults/internal/postgres"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// steady is a soak at a fixed rate, since a table's size follows the rate.
var steady = scale{keys: 10_000, subscribers: 200, waiters: 200, pace: 50 * time.Millisecond}

// PostgreSQL keeps a deleted row until autovacuum, which comes once a minute. An
// index can use its pages again a round or two later.
func TestTablesLevelOffUnderAutovacuum(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	// The second shows that the load would make them grow, and that the check sees it.
	var soaks [2]*soak
	for i, flag := range []string{"--autovacuum=on", "--autovacuum=off"} {
		soaks[i] = startSoak(t, postgres.Start(t, flag).Database(t), steady)
	}
	sizes := sample(soaks[0], 7, time.Minute, func() [2]map[string]int64 { return [2]map[string]int64{soaks[0].sizes(), soaks[1].sizes()} })
	// Steady growth from nothing would make each three quarters larger.
	growing := func(soak int) (names []string) {
		for name, kib := range sizes[6][soak] {
			if kib > sizes[3][soak][name]*5/4+64 {
				names = append(names, name)
			}
		}
		return names
	}
	assert.Empty(t, growing(0))
	assert.Subset(t, growing(1), []string{"inkan_store", "inkan_store_pkey", "inkan_events", "inkan_events_pkey"})
}

// sizes returns the KiB of each table and index.
func (s *soak) sizes() map[string]int64 {
	var relations []struct {
		Name string
		Size int64
	}
	require.NoError(s.t, s.db.Raw("SELECT relname AS name, pg_relation_size(oid) / 1024 AS size FROM pg_class "+
		"WHERE relnamespace = current_schema()::regnamespace AND relkind IN ('r', 'i')").Scan(&relations).Error)
	sizes := map[string]int64{}
	for _, r := range relations {
		sizes[r.Name] = r.Size
	}
	return sizes
}

// While a transaction is open, PostgreSQL keeps every row that was deleted since
// it began. This one has also published, so polls must go on looking for that.
func TestALongTransactionDoesNotMakePollsGrow(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	server := postgres.Start(t, "--shared_preload_libraries=pg_stat_statements")
	server.Exec(t, "CREATE EXTENSION pg_stat_statements")
	dsn := server.Database(t)
	s := startSoak(t, dsn, steady)
	sub, err := s.listener.Subscribe(t.Context(), "late")
	require.NoError(t, err)

	// cost is the pages read since the last reading, for each hundred statements.
	type cost struct{ Polls, FromTheStart int64 }
	read := func() (c cost) {
		require.NoError(t, s.db.Exec("SELECT id AS oldest FROM inkan_events ORDER BY id LIMIT 1").Error)
		for pattern, pages := range map[string]*int64{`SELECT h.* %`: &c.Polls, "SELECT id AS oldest %": &c.FromTheStart} {
			require.NoError(t, server.Admin.QueryRow("SELECT (100 * sum(shared_blks_hit + shared_blks_read) / sum(calls))::bigint "+
				"FROM pg_stat_statements WHERE query LIKE $1", pattern).Scan(pages))
		}
		server.Exec(t, "SELECT pg_stat_statements_reset()")
		return c
	}
	before := sample(s, 5, 5*time.Second, read)

	other, _ := testdb.Open(t, dsn, inkanstore.WithSweepInterval(0))
	tx := other.Begin(&sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	defer tx.Rollback()
	require.NoError(t, inkanstore.From(tx).Publish(t.Context(), "late", "at last"))
	after := sample(s, 24, 5*time.Second, read)[19:]

	growth := func(measure func(cost) int64) float64 { return median(after, measure) / median(before, measure) }
	// Looking for the open transaction's message is a second descent of the index.
	assert.Less(t, growth(func(c cost) int64 { return c.Polls }), 3.0)
	assert.Greater(t, growth(func(c cost) int64 { return c.FromTheStart }), 10.0, "a poll that passed the deleted rows would grow")
	require.NoError(t, tx.Commit().Error)
	requireMessage(t, sub, "at last")
}
