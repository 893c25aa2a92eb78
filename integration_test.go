package inkanstore_test

import (
	"flag"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	_ "time/tzdata" // for loc in DSNs

	puresqlite "github.com/glebarez/sqlite"
	"go.uber.org/goleak"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	cgosqlite "gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/internal/testproc"
)

func TestMain(m *testing.M) {
	testproc.Dispatch(roles)
	// Most tests wait for a server or a clock. The command line overrides this.
	if err := flag.Set("test.parallel", "8"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction(gormStatementCache))
}

// gormStatementCache is the goroutine that PrepareStmt starts and never ends.
const gormStatementCache = "gorm.io/gorm/internal/lru.NewLRU[...].func1"

// behaviours is the whole suite. The servers are whichever INKAN_TEST_DSN and
// INKAN_TEST_POSTGRES_DSN name.
func behaviours() []behaviour {
	return slices.Concat(
		// First, while the table has one page: a split beside a held row locks a gap.
		transactionBehaviours,
		storeBehaviours, keyBehaviours, rememberBehaviours,
		typedBehaviours, countBehaviours,
		batchBehaviours, callbackBehaviours, neighbourBehaviours, growthBehaviours,
		lockBehaviours, guardBehaviours, waitingBehaviours,
		eventBehaviours, sweepBehaviours, hookBehaviours, secretBehaviours,
		schemaBehaviours, handleBehaviours, inkanBehaviours, lifecycleBehaviours, processBehaviours,
		postgresBehaviours, packageBehaviours,
	)
}

// TestOncePerEngine runs the slow behaviours, each on a database of its own.
func TestOncePerEngine(t *testing.T) {
	t.Parallel()
	for _, engine := range []setup{plainMySQL, plainPostgres, libPQ, cgoSQLite} {
		t.Run(engine.name, func(t *testing.T) {
			t.Parallel()
			for _, b := range behaviours() {
				if b.once {
					t.Run(b.name(), func(t *testing.T) {
						t.Parallel()
						b.skipUnlessKept(t, engine)
						b.run(engine.start(t).fixture(t, "inkan:"))
					})
				}
			}
		})
	}
}

// TestEverySetup runs the other behaviours on each set-up.
func TestEverySetup(t *testing.T) {
	// There is one replica to pause, so these go one by one, before all else.
	for _, s := range replicaSetups {
		t.Run(s.name, s.test)
	}
	t.Parallel()
	for _, s := range setups() {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			s.test(t)
		})
	}
}

// test runs the behaviours in turn on one database, under a prefix each.
func (s setup) test(t *testing.T) {
	site := s.start(t)
	for _, b := range behaviours() {
		if !b.once {
			t.Run(b.name(), func(t *testing.T) {
				b.skipUnlessKept(t, s)
				b.run(site.fixture(t, b.name()+":"))
			})
		}
	}
}

var (
	plainMySQL    = setup{name: "mysql"}
	plainPostgres = setup{name: "postgres", postgres: true, lacks: []ability{snapshots}}
	libPQ         = onPostgres(setup{name: "pq", driver: withPQ})
	servers       = []setup{plainMySQL, plainPostgres}
	// The race detector slows the pure Go driver too much for the slow behaviours.
	// Their child processes use it.
	cgoSQLite     = onSQLite("sqlite-cgo", withCgo, testdb.SQLite)
	replicaSetups = onEachServer(func(server setup) []setup {
		return []setup{server.withReplica("resolver-first-replica", resolverFirst), server.withReplica("resolver-last-replica", resolverLast)}
	})
)

// setups has every row of docs/compatibility.md but those with a replica. Only
// the three plain ones have no "-" in their names, which is how make test picks them.
func setups() []setup {
	return append(onEachServer(gormSetups), []setup{
		plainMySQL,
		plainPostgres,

		{name: "dsn-far-time-zone", params: "parseTime=true&loc=Pacific%2FHonolulu&" + variable("time_zone", "+13:00")},
		{name: "dsn-found-rows", params: "clientFoundRows=true"},
		{name: "dsn-interpolate", params: "interpolateParams=true"},
		{name: "dsn-utf8", params: "charset=utf8"},
		{name: "dsn-latin1", params: "charset=latin1"},
		{name: "dsn-gbk", params: "charset=gbk"},
		{name: "dsn-mode-empty", params: variable("sql_mode", "")},
		{name: "dsn-mode-ansi", params: variable("sql_mode", "ANSI")},
		{name: "dsn-mode-no-backslash", params: variable("sql_mode", "NO_BACKSLASH_ESCAPES")},
		{name: "dsn-read-committed", database: isolated("READ-COMMITTED"), lacks: []ability{snapshots}},
		{name: "dsn-serializable", database: isolated("SERIALIZABLE"), lacks: []ability{snapshots, lockFreeReads}},
		{name: "dsn-id-step-7", params: "auto_increment_increment=7"},
		{name: "dsn-safe-updates", database: only(notMariaDB), params: "sql_safe_updates=1"},
		snapshotIsolation,
		{name: "tables-by-inkan", database: madeByInkan, lacks: []ability{exactJSON}},

		libPQ,
		onPostgres(setup{name: "simple-protocol", params: simpleProtocol}),
		onPostgres(setup{name: "pgbouncer", database: testdb.PgBouncer, params: simpleProtocol}),
		onPostgres(setup{name: "pgbouncer-exec", database: testdb.PgBouncer, params: "default_query_exec_mode=exec"}),
		onPostgres(setup{name: "latin1", database: func(t testing.TB) string { return testdb.PostgresIn(t, "LATIN1") }, params: "client_encoding=UTF8"}),
		onPostgres(setup{name: "far-time-zone", params: "timezone=Pacific/Kiritimati"}),
		onPostgres(setup{name: "two-schemas", database: beforeAnotherSchema}),
		repeatableRead,
		postgresAt("postgres-serializable", "serializable"),

		onSQLite("sqlite", pureGo, testdb.SQLite),
		onSQLite("sqlite-shared-cache", pureGo, named("file::memory:?cache=shared")),
		inMemory("sqlite-memory", pureGo),
		cgoSQLite,
		onSQLite("sqlite-cgo-wal", withCgo, func(t testing.TB) string { return testdb.SQLite(t) + "?_journal_mode=WAL" }),
		onSQLite("sqlite-cgo-auto-migrate", withCgo, migratedByTheApp(testdb.SQLite)),
		onSQLite("sqlite-cgo-shared-cache", withCgo, named("file::memory:?cache=shared")),
		inMemory("sqlite-cgo-memory", withCgo),
	}...)
}

// gormSetups are the same on MySQL and PostgreSQL.
func gormSetups(server setup) []setup {
	return []setup{
		{name: "gorm-prepare-stmt", config: gorm.Config{PrepareStmt: true}},
		{name: "gorm-translate-error", config: gorm.Config{TranslateError: true}},
		{name: "gorm-skip-transaction", config: gorm.Config{SkipDefaultTransaction: true}},
		{name: "gorm-naming", config: gorm.Config{NamingStrategy: schema.NamingStrategy{TablePrefix: "app_", SingularTable: true, NoLowerCase: true}}},
		{name: "gorm-debug", debug: true},
		{name: "gorm-timeouts", config: gorm.Config{DefaultContextTimeout: patience, DefaultTransactionTimeout: patience}},
		{name: "gorm-one-connection", pool: 1, lacks: []ability{secondConnection}},
		{name: "gorm-one-connection-prepared", pool: 1, config: gorm.Config{PrepareStmt: true}, lacks: []ability{secondConnection}},

		server.withOwnDatabase("resolver-first-own-database", resolverFirst),
		server.withOwnDatabase("resolver-last-own-database", resolverLast),

		{name: "tables-by-ddl", database: server.madeFromDDL},
		{name: "tables-by-auto-migrate", database: migratedByTheApp(server.empty)},
		{name: "tables-four-grants", database: server.withFourGrants},
	}
}

func onEachServer(rows func(server setup) []setup) []setup {
	all := rows(plainMySQL)
	for _, s := range rows(plainPostgres) {
		all = append(all, onPostgres(s))
	}
	return all
}

// onPostgres moves a set-up to PostgreSQL, at its default of READ COMMITTED.
func onPostgres(s setup) setup {
	s.name, s.postgres, s.lacks = "postgres-"+s.name, true, append(s.lacks, snapshots)
	return s
}

func postgresAt(name, level string) setup {
	return setup{name: name, postgres: true, params: "default_transaction_isolation=" + level, lacks: []ability{latestRows}}
}

// simpleProtocol is what GORM's PreferSimpleProtocol sets on a pool that it opens.
const simpleProtocol = "default_query_exec_mode=simple_protocol"

var repeatableRead = postgresAt("postgres-repeatable-read", "repeatable%20read")

// variable is the DSN parameter that sets a session variable to some text.
func variable(name, value string) string { return name + "=" + url.QueryEscape("'"+value+"'") }

const mariaDB, notMariaDB = true, false

// only is an empty database on one family of servers. On the other, it skips the test.
func only(onMariaDB bool) func(testing.TB) string {
	return func(t testing.TB) string {
		dsn := testdb.MySQL(t)
		if isMariaDB(t, dsn) != onMariaDB {
			t.Skip("this is for " + pick(onMariaDB, "MariaDB", "MySQL"))
		}
		return dsn
	}
}

func isolated(level string) func(testing.TB) string {
	return func(t testing.TB) string {
		dsn, name := testdb.MySQL(t), "transaction_isolation"
		if isMariaDB(t, dsn) {
			name = "tx_isolation"
		}
		return testdb.With(dsn, variable(name, level))
	}
}

// A sqlDriver is a driver of database/sql's, and GORM's dialector for it.
type sqlDriver struct {
	name      string
	dialector func(dsn string, pool gorm.ConnPool) gorm.Dialector
}

var (
	overTCP = &sqlDriver{"mysql", func(dsn string, pool gorm.ConnPool) gorm.Dialector {
		return mysql.New(mysql.Config{DSN: dsn, Conn: pool})
	}}
	withPQ = &sqlDriver{"postgres", func(dsn string, pool gorm.ConnPool) gorm.Dialector {
		return postgres.New(postgres.Config{DriverName: "postgres", DSN: dsn, Conn: pool})
	}}
	pgx = &sqlDriver{"pgx", func(dsn string, pool gorm.ConnPool) gorm.Dialector {
		return postgres.New(postgres.Config{DSN: dsn, Conn: pool, PreferSimpleProtocol: strings.Contains(dsn, simpleProtocol)})
	}}
	pureGo = &sqlDriver{"sqlite", func(dsn string, pool gorm.ConnPool) gorm.Dialector {
		return &puresqlite.Dialector{DSN: dsn, Conn: pool}
	}}
	withCgo = &sqlDriver{"sqlite3", func(dsn string, pool gorm.ConnPool) gorm.Dialector {
		return &cgosqlite.Dialector{DSN: dsn, Conn: pool}
	}}
)

func onSQLite(name string, driver *sqlDriver, database func(testing.TB) string) setup {
	return setup{name: name, driver: driver, database: database, lacks: []ability{rowLocks, aServer}}
}

func inMemory(name string, driver *sqlDriver) setup {
	s := onSQLite(name, driver, named(":memory:"))
	s.pool, s.sharePool, s.lacks = 1, true, append(s.lacks, secondConnection)
	return s
}

func driverFor(dsn string) *sqlDriver {
	return pick(testdb.IsSQLite(dsn), pureGo, pick(testdb.IsPostgres(dsn), pgx, overTCP))
}

func named(dsn string) func(testing.TB) string { return func(testing.TB) string { return dsn } }

const (
	// patience is how long to wait for what must happen.
	patience = time.Minute
	// brief is a TTL that a test waits out, and long one that it never does.
	brief = 20 * time.Millisecond
	long  = time.Hour
)
