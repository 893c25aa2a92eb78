package inkanstore_test

import (
	"database/sql"
	"os"
	"testing"

	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// A placement is the order in which an app registers dbresolver and the plugin.
type placement func(resolver, ours gorm.Plugin) []gorm.Plugin

func resolverFirst(resolver, ours gorm.Plugin) []gorm.Plugin { return []gorm.Plugin{resolver, ours} }
func resolverLast(resolver, ours gorm.Plugin) []gorm.Plugin  { return []gorm.Plugin{ours, resolver} }

// via names a database to dbresolver, with a pool that the test closes.
func (n *node) via(t testing.TB, dsn string) []gorm.Dialector {
	return []gorm.Dialector{driverFor(dsn).dialector(dsn, n.tap.pool(t, driverFor(dsn).name, dsn))}
}

// withReplica is a set-up whose replica never gets the plugin's tables, so that
// any statement which strays there fails.
func (s setup) withReplica(name string, place placement) setup {
	return setup{
		name: name,
		database: func(t testing.TB) string {
			dsn := s.empty(t)
			pauseReplica(t, dsn)
			return dsn
		},
		plugins: func(t testing.TB, dsn string, n *node) []gorm.Plugin {
			return place(dbresolver.Register(dbresolver.Config{Replicas: n.via(t, onReplica(t, dsn))}), n.plugin)
		},
	}
}

// withOwnDatabase is a set-up that keeps the plugin's tables apart from the app's.
func (s setup) withOwnDatabase(name string, place placement) setup {
	var own string
	return setup{
		name: name, postgres: s.postgres, lacks: []ability{appDatabase},
		database: func(t testing.TB) string {
			own = s.empty(t)
			return s.empty(t)
		},
		plugins: func(t testing.TB, _ string, n *node) []gorm.Plugin {
			return place(dbresolver.Register(dbresolver.Config{Sources: n.via(t, own)}, "inkan_store", "inkan_events", "inkan_locks", "inkan_jobs"), n.plugin)
		},
	}
}

func replicaServer(t testing.TB, dsn string) string {
	t.Helper()
	name := pick(testdb.IsPostgres(dsn), "INKAN_TEST_POSTGRES_REPLICA_DSN", "INKAN_TEST_REPLICA_DSN")
	server := os.Getenv(name)
	if server == "" {
		t.Skip(name + " is not set; make test-all starts a replica")
	}
	return server
}

func parseDSN(t testing.TB, dsn string) *driver.Config {
	t.Helper()
	config, err := driver.ParseDSN(dsn)
	require.NoError(t, err)
	return config
}

// onReplica returns the DSN of the replica's copy of a database.
func onReplica(t testing.TB, dsn string) string {
	if testdb.IsPostgres(dsn) {
		return testdb.With(replicaServer(t, dsn), "search_path="+schemaOf(t, dsn))
	}
	config := parseDSN(t, replicaServer(t, dsn))
	config.DBName = parseDSN(t, dsn).DBName
	return config.FormatDSN()
}

// pauseReplica lets the replica catch up with a database, then pauses it for the
// rest of the test. Tests that call it must not be parallel.
func pauseReplica(t testing.TB, dsn string) {
	t.Helper()
	replica := plainPool(t, replicaServer(t, dsn))
	if testdb.IsPostgres(dsn) {
		pauseStandby(t, plainPool(t, dsn), replica)
		return
	}
	if replicating(t, replica) {
		t.Cleanup(func() { execAll(t, replica, "START REPLICA SQL_THREAD") })
	}
	execAll(t, replica, "START REPLICA")
	defer execAll(t, replica, "STOP REPLICA SQL_THREAD")
	execAll(t, plainPool(t, dsn), "CREATE TABLE caught_up (id INT PRIMARY KEY)")
	// It may have all of an earlier run to apply, so only standing still is a failure.
	commits := func() (n int) {
		require.NoError(t, replica.QueryRow("SHOW GLOBAL STATUS LIKE 'Com_commit'").Scan(new(string), &n))
		return n
	}
	for caughtUp := false; !caughtUp; {
		before := commits()
		pollUntil(t, "the replica moves", func() bool {
			const query = "SELECT 1 FROM information_schema.tables WHERE table_schema = ? AND table_name = 'caught_up'"
			caughtUp = len(column[int](t, replica, query, parseDSN(t, dsn).DBName)) > 0
			return caughtUp || commits() > before+100
		})
	}
}

func pauseStandby(t testing.TB, primary, standby *sql.DB) {
	written := column[string](t, primary, "SELECT pg_current_wal_lsn()::text")[0]
	pollUntil(t, "the standby catches up", func() bool {
		return column[bool](t, standby, "SELECT pg_last_wal_replay_lsn() >= ?::pg_lsn", written)[0]
	})
	execAll(t, standby, "SELECT pg_wal_replay_pause()")
	t.Cleanup(func() { execAll(t, standby, "SELECT pg_wal_replay_resume()") })
	pollUntil(t, "the standby pauses", func() bool {
		return column[string](t, standby, "SELECT pg_get_wal_replay_pause_state()")[0] == "paused"
	})
}

// replicating reports whether the thread that applies changes runs. One that does
// not is left so, or the replica would repeat the work of every other test.
func replicating(t testing.TB, replica *sql.DB) bool {
	const query = "SELECT 1 FROM information_schema.processlist WHERE user = 'system user' AND state NOT LIKE '%to send event%'"
	return len(column[int](t, replica, query)) > 0
}

func TestReportedDeleteThenGetMissesBesideALaggingReplica(t *testing.T) {
	for _, s := range servers {
		t.Run(s.name, func(t *testing.T) { deleteThenGetMisses(s.start(t).fixture(t, "inkan:")) })
	}
}

func deleteThenGetMisses(f *fixture) {
	f.set("key", "stale", 0)
	lease := f.lock(f.store, "name")
	pauseReplica(f.t, f.site.dsn)
	f.NoError(f.db.Use(dbresolver.Register(dbresolver.Config{Replicas: f.via(f.t, onReplica(f.t, f.site.dsn))})))

	f.NoError(f.store.Delete(f.ctx, "key"))
	f.NoError(lease.Unlock(f.ctx))
	f.Equal(1, f.found(f.db.Table("inkan_store")), "the app's own reads go to the replica, which lags")
	f.no(f.store.Get(f.ctx, "key", nil))
	f.no(inkanstore.From(f.db.Clauses(dbresolver.Read)).Get(f.ctx, "key", nil))
	f.no(f.store.IsLocked(f.ctx, "name"))
	f.Zero(f.found(f.db.Model(&inkanstore.StoreEntry{})))

	onReplica := f.db.Clauses(dbresolver.Read).Begin()
	defer onReplica.Rollback()
	f.ErrorContains(f.store.WithTx(onReplica).Set(f.ctx, "key", 1, 0), "another database")
}

func transactionOnAnotherDatabaseIsRefused(f *fixture) {
	f = f.site.withOwnDatabase("", resolverFirst).start(f.t).fixture(f.t, "inkan:")
	f.ErrorContains(f.db.Transaction(func(tx *gorm.DB) error {
		return inkanstore.From(tx).Set(f.ctx, "key", 1, 0)
	}), "another database")
	f.ErrorContains(f.store.LockedTransaction(f.ctx, "name", func(*gorm.DB) error { return errApp }), "another database")
	f.misses("key")
	f.no(f.peer.IsLocked(f.ctx, "name"))
	f.NotContains(column[string](f.t, f.pool, f.dialect().tables), "inkan_store")
}

func backgroundPoolOnAnotherDatabaseIsRefused(f *fixture) {
	f.ErrorContains(f.use(inkanstore.WithBackgroundPool(plainPool(f.t, f.site.empty(f.t)))), "another database")
}
