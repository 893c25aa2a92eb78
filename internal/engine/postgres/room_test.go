package postgres_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// The server keeps such a plan until the table is next analyzed, however much it grows.
func TestPlansForEmptyTablesSuitLargeOnes(t *testing.T) {
	db, _ := testdb.Open(t, testdb.With(testdb.Postgres(t), "plan_cache_mode=force_generic_plan"), inkanstore.WithSweepInterval(0))
	pool, err := db.DB()
	require.NoError(t, err)
	pool.SetMaxOpenConns(1) // the one that has the statements
	require.NoError(t, db.Exec("VACUUM ANALYZE inkan_store, inkan_locks, inkan_events").Error)

	ctx, store, plugin := t.Context(), inkanstore.From(db), core.Of(db)
	failure := func(_ any, err error) error { return err }
	events, c := plugin.Engine.Events("inkan_events"), plugin.Tables[core.EventsTable].Background()
	require.NoError(t, errors.Join(
		failure(store.Get(ctx, "a", new(int))),
		store.GetMany(ctx, []string{"a", "b"}, &map[string]int{}),
		failure(store.Replace(ctx, "a", 1, 0)),
		store.Delete(ctx, "a", "b"),
		store.WithWaitLock(ctx, "a", func(context.Context, *inkanstore.Lease) error { return nil }),
		failure(events.Heads(ctx, c, nil, 1, 10)),
		events.Bodies(ctx, c, []int64{1}, nil),
		failure(events.SweepBlock(ctx, c, engine.Block{})),
		failure(plugin.KV.Sweep(ctx, c, engine.MaxList)),
	))
	require.NoError(t, plugin.KV.Apply(ctx, c, []*engine.Op{{Kind: engine.Delete, Key: "a"}, {Kind: engine.Delete, Key: "b"}}))

	locks := plugin.Engine.Locks("inkan_locks")
	c = plugin.Tables[core.LocksTable].Background()
	require.NoError(t, errors.Join(
		locks.Apply(ctx, c, []*engine.LockOp{{Kind: engine.Renew, Name: "a"}, {Kind: engine.Renew, Name: "b"}}),
		failure(locks.Watch(ctx, c, []string{"a"})),
		locks.Withdraw(ctx, c, []string{"a"}, 1),
	))

	var statements []string
	require.NoError(t, db.Raw("SELECT format('EXPLAIN EXECUTE %I (%s)', name, rtrim(repeat('NULL,', cardinality(parameter_types)), ',')) "+
		"FROM pg_prepared_statements WHERE strpos(statement, current_schema() || '.') > 0 AND cardinality(parameter_types) > 0").Scan(&statements).Error)
	require.Greater(t, len(statements), 10)
	for _, explain := range statements {
		var lines []string
		require.NoError(t, db.Raw(explain).Scan(&lines).Error)
		plan := strings.Join(lines, "\n")
		require.NotContains(t, plan, "Seq Scan")
		require.NotRegexp(t, "(using|on) inkan_fence", plan) // it would be read whole, to find a name
	}
}

// A failure to make room is not reported, so only the size shows it.
func TestRoomIsMadeThroughEachDriver(t *testing.T) {
	for name, config := range map[string]func(testing.TB) postgres.Config{
		"pq": func(t testing.TB) postgres.Config {
			return postgres.Config{DriverName: "postgres", DSN: testdb.Postgres(t)}
		},
		"pgbouncer": func(t testing.TB) postgres.Config {
			return postgres.Config{DSN: testdb.PgBouncer(t), PreferSimpleProtocol: true}
		},
	} {
		t.Run(name, func(t *testing.T) {
			db, err := gorm.Open(postgres.New(config(t)), &gorm.Config{Logger: logger.Discard})
			require.NoError(t, err)
			pool, err := db.DB()
			require.NoError(t, err)
			defer pool.Close()
			plugin := inkanstore.New(inkanstore.WithSweepInterval(0))
			require.NoError(t, db.Use(plugin))
			defer plugin.Close()
			for _, table := range []string{"inkan_store", "inkan_locks", "inkan_events"} {
				var size, rows int
				require.NoError(t, pool.QueryRowContext(t.Context(), "SELECT pg_relation_size('"+table+"'), count(*) FROM "+table).Scan(&size, &rows))
				require.Equal(t, []int{512 << 10, 0}, []int{size, rows}, table)
			}
		})
	}
}
