package inkanstore_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/jobs"
)

var schemaBehaviours = []behaviour{
	perEngine(ddlMakesTheSameTables),
	perEngine(autoMigrateAltersNothing),
	perEngine(missingTablesAreNamed),
	perEngine(missingColumnsAreNamed),
	perEngine(unknownColumnsAreLeftAlone),
	perEngine(wrongShapesAreNamed, aServer),
	perEngine(theAppsAutoIncrementIsRefused, mysqlServer),
	perEngine(missingGrantsAreNamed, aServer),
}

var ourModels = []any{&inkanstore.StoreEntry{}, &inkanstore.Event{}, &inkanstore.Lock{}}

// use returns what db.Use says of a database, and closes it again.
func use(t testing.TB, dsn string, opts ...inkanstore.Option) error {
	t.Helper()
	db, plugin, refusal := testdb.Connect(dsn, opts...)
	require.NotNil(t, db, refusal)
	pool, err := db.DB()
	require.NoError(t, err)
	require.NoError(t, plugin.Close())
	require.NoError(t, pool.Close())
	return refusal
}

// use is the same with the fixture's own driver.
func (f *fixture) use(opts ...inkanstore.Option) error {
	plugin := inkanstore.New(opts...)
	defer plugin.Close()
	return f.site.connect(f.t).db.Use(plugin)
}

func (f *fixture) refusesSchema(err error, naming ...string) {
	f.t.Helper()
	f.ErrorIs(err, inkanstore.ErrSchema)
	for _, word := range naming {
		f.ErrorContains(err, word)
	}
}

// layout describes the plugin's tables as the database has them.
func (f *fixture) layout() (definitions []string) {
	if !f.onMySQL() {
		return column[string](f.t, f.tables, f.dialect().layout)
	}
	for _, table := range column[string](f.t, f.tables, "SHOW TABLES LIKE 'inkan%'") {
		var definition string
		f.NoError(f.tables.QueryRow("SHOW CREATE TABLE "+table).Scan(&table, &definition))
		definitions = append(definitions, definition)
	}
	return definitions
}

func (f *fixture) dropTables() {
	f.NoError(f.plugin.Close())
	execAll(f.t, f.tables, "DROP TABLE inkan_store", "DROP TABLE inkan_events", "DROP TABLE inkan_locks")
}

func ddlMakesTheSameTables(f *fixture) {
	made := f.layout()
	f.dropTables()
	statements, err := inkanstore.DDL(f.db.Name())
	f.NoError(err)
	execAll(f.t, f.tables, statements...)
	f.Equal(made, f.layout())
	f.NoError(f.use(inkanstore.WithAutoMigrate(false)))
}

func TestDDLTakesOptionsAndNeedsNoDatabase(t *testing.T) {
	statements, err := inkanstore.DDL("mysql", inkanstore.WithTable("cache"))
	require.NoError(t, err)
	require.Len(t, statements, 3)
	require.Contains(t, statements[0], "`cache`")
	require.Contains(t, statements[0], "`v` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL")
	require.ErrorContains(t, errOf(inkanstore.DDL("sqlserver")), "not supported")
	require.ErrorContains(t, errOf(inkanstore.DDL("mysql", inkanstore.WithTable("a`b"))), "WithTable")
}

// madeFromDDL makes the tables as a migration in SQL would.
func (s setup) madeFromDDL(t testing.TB) string {
	dsn := s.empty(t)
	statements, err := inkanstore.DDL(testdb.Dialector(dsn).Name())
	require.NoError(t, err)
	execAll(t, plainPool(t, dsn), statements...)
	return dsn
}

// beforeAnotherSchema has two schemas on its search path, each with our tables.
// Those in the second refuse every row.
func beforeAnotherSchema(t testing.TB) string {
	second, first := plainPostgres.madeFromDDL(t), plainPostgres.madeFromDDL(t)
	pool := plainPool(t, second)
	for _, table := range column[string](t, pool, postgresDialect.tables) {
		execAll(t, pool, "ALTER TABLE "+table+" ADD CHECK (false)")
	}
	return testdb.With(first, "search_path="+schemaOf(t, first)+","+schemaOf(t, second))
}

// migratedByTheApp makes the tables with GORM's own migrator.
func migratedByTheApp(database func(testing.TB) string) func(testing.TB) string {
	return func(t testing.TB) string {
		dsn := database(t)
		n := (&site{dsn: dsn}).connect(t)
		require.NoError(t, n.db.AutoMigrate(ourModels...))
		require.NoError(t, n.pool.Close())
		return dsn
	}
}

func autoMigrateAltersNothing(f *fixture) {
	migrate := func() (changes int) {
		f.spy.reset()
		f.NoError(f.db.AutoMigrate(ourModels...))
		return f.spy.count("^(ALTER|CREATE|DROP)")
	}
	f.Zero(migrate(), "on the plugin's tables: %v", f.spy)
	f.dropTables()
	f.Positive(migrate())
	f.Zero(migrate(), "on its own tables: %v", f.spy)
	f.NoError(f.use(inkanstore.WithAutoMigrate(false)))
}

func missingTablesAreNamed(f *fixture) {
	f.set("key", 1, 0)
	f.exec("DROP TABLE inkan_events")
	before := f.layout()
	f.refusesSchema(f.use(inkanstore.WithAutoMigrate(false)), "inkan_events", "missing", "inkanstore.DDL")
	f.Equal(before, f.layout())
	f.NoError(f.use())
	f.publish(f.store, "channel", "works")
	f.holds("key", 1)
}

func missingColumnsAreNamed(f *fixture) {
	f.exec("ALTER TABLE inkan_locks DROP COLUMN metadata")
	before := f.layout()
	f.refusesSchema(f.use(), "inkan_locks", pick(f.onPostgres(), `add "metadata"`, "add `metadata`"))
	f.Equal(before, f.layout())
}

func unknownColumnsAreLeftAlone(f *fixture) {
	f.exec("ALTER TABLE inkan_store ADD COLUMN note TEXT")
	before := f.layout()
	f.NoError(f.open().store.Set(f.ctx, "key", 1, 0))
	f.Equal(before, f.layout())
}

// wrongShapes has changes to the table of keys, and what the error says of each.
var wrongShapes = map[*dialect]map[string]string{
	postgresDialect: {
		"ALTER k TYPE text":                                        `change it to "k" bytea`,
		"ALTER v TYPE varchar(100)":                                `change it to "v" text`,
		"ALTER v TYPE jsonb USING v::jsonb":                        `change it to "v" text`,
		"ALTER e TYPE timestamp(0)":                                `change it to "e" timestamp`,
		"ALTER e TYPE timestamptz":                                 `change it to "e" timestamp`,
		"ALTER e SET NOT NULL":                                     `change it to "e" timestamp`,
		"ADD required int NOT NULL":                                "required",
		"DROP CONSTRAINT odd_pkey":                                 "PRIMARY KEY (k)",
		"DROP CONSTRAINT odd_pkey, ADD PRIMARY KEY (k) DEFERRABLE": "PRIMARY KEY (k)",
		"DROP e, ADD e timestamp(3)":                               "CREATE INDEX ON",
		"SET UNLOGGED":                                             "SET LOGGED",
	},
	mysqlDialect: {
		"MODIFY k VARCHAR(255) NOT NULL":                  "change it to `k` varbinary(255)",
		"MODIFY k VARBINARY(100) NOT NULL":                "change it to `k` varbinary(255)",
		"MODIFY v TEXT NOT NULL":                          "change it to `v` longtext",
		"MODIFY v LONGTEXT CHARACTER SET latin1 NOT NULL": "change it to `v` longtext CHARACTER SET utf8mb4",
		"MODIFY e DATETIME":                               "change it to `e` datetime(3)",
		"MODIFY e TIMESTAMP(3) NULL":                      "change it to `e` datetime(3)",
		"ADD required INT NOT NULL":                       "required",
		"DROP PRIMARY KEY":                                "PRIMARY KEY (k)",
		"DROP INDEX inkan_e":                              "inkan_e",
		"ENGINE=MyISAM":                                   "ENGINE=InnoDB",
	},
}

func wrongShapesAreNamed(f *fixture) {
	for change, naming := range wrongShapes[f.dialect()] {
		execAll(f.t, f.tables, fmt.Sprintf(f.dialect().copyTable, "inkan_store"), "ALTER TABLE odd "+change)
		f.refusesSchema(f.use(inkanstore.WithTable("odd")), "table odd", naming)
		f.exec("DROP TABLE odd")
	}
}

// It would displace the LAST_INSERT_ID that carries counts and tokens.
func theAppsAutoIncrementIsRefused(f *fixture) {
	for table, option := range map[string]func(string) inkanstore.Option{"inkan_store": inkanstore.WithTable, "inkan_locks": inkanstore.WithLocksTable} {
		execAll(f.t, f.tables, "CREATE TABLE odd LIKE "+table, "ALTER TABLE odd ADD row_no BIGINT NOT NULL AUTO_INCREMENT UNIQUE")
		f.refusesSchema(f.use(option("odd")), "AUTO_INCREMENT", "row_no")
		f.exec("DROP TABLE odd")
	}
}

var fourGrants = []string{"SELECT", "INSERT", "UPDATE", "DELETE"}

// asUserWith returns the DSN of a new user who has those grants on each table.
func asUserWith(t testing.TB, dsn string, grants []string) string {
	t.Helper()
	admin := plainPool(t, dsn)
	user, theirs := newUser(t, admin, dsn)
	for _, table := range column[string](t, admin, dialectOf(dsn).tables) {
		execAll(t, admin, fmt.Sprintf("GRANT %s ON %s TO %s", strings.Join(grants, ", "), table, user))
	}
	return theirs
}

// withFourGrants is a user who cannot create tables, and finds the jobs' too.
func (s setup) withFourGrants(t testing.TB) string {
	dsn := s.start(t).dsn
	statements, err := jobs.DDL(testdb.Dialector(dsn).Name())
	require.NoError(t, err)
	execAll(t, plainPool(t, dsn), statements...)
	return asUserWith(t, dsn, fourGrants)
}

func missingGrantsAreNamed(f *fixture) {
	for i, missing := range fourGrants {
		others := append(fourGrants[:i:i], fourGrants[i+1:]...) //nolint:gocritic // A copy.
		f.refusesSchema(use(f.t, asUserWith(f.t, f.site.dsn, others)), "GRANT "+missing+" ON ", "inkan_store")
	}
	f.refusesSchema(use(f.t, asUserWith(f.t, f.site.dsn, fourGrants), inkanstore.WithTable("other")), "other", "CREATE")
}

// unsupported is a working dialector under another name.
type unsupported struct{ gorm.Dialector }

func (unsupported) Name() string { return "sqlserver" }

func withBinlog(t testing.TB) string {
	dsn := testdb.MySQL(t)
	if !column[bool](t, plainPool(t, dsn), "SELECT @@log_bin")[0] {
		t.Skip("the server keeps no binary log")
	}
	return dsn
}

func TestSetupsThatCannotWorkNameTheFix(t *testing.T) {
	t.Parallel()
	other := &sqlDriver{pureGo.name, func(dsn string, pool gorm.ConnPool) gorm.Dialector { return unsupported{pureGo.dialector(dsn, pool)} }}
	for fix, s := range map[string]setup{
		"autocommit=1":       {database: testdb.MySQL, params: "autocommit=0"},
		"READ COMMITTED":     {database: isolated("READ-UNCOMMITTED")},
		"completion_type=0":  {database: testdb.MySQL, params: variable("completion_type", "CHAIN")},
		"ROW or MIXED":       {database: withBinlog, params: variable("binlog_format", "STATEMENT")},
		"sql_safe_updates=0": {database: only(mariaDB), params: "sql_safe_updates=1"},
		"sql_select_limit=":  {database: testdb.MySQL, params: "sql_select_limit=1000"},
		"cache=shared":       {database: named(":memory:"), driver: pureGo},
		"SetMaxOpenConns(1)": {database: named(":memory:"), driver: withCgo},
		"postgres or sqlite": {database: testdb.SQLite, driver: other},
	} {
		t.Run(fix, func(t *testing.T) {
			db := (&site{setup: s, dsn: testdb.With(s.database(t), s.params)}).connect(t).db
			require.ErrorContains(t, db.Use(inkanstore.New()), fix)
			require.ErrorIs(t, inkanstore.From(db).Set(t.Context(), "key", 1, 0), inkanstore.ErrNotRegistered)
		})
	}
}
