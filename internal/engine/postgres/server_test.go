package postgres_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// register returns the error of db.Use.
func register(t *testing.T, dsn string) error {
	t.Helper()
	db, err := gorm.Open(postgres.Open(dsn), &gorm.Config{Logger: logger.Discard})
	require.NoError(t, err)
	pool, err := db.DB()
	require.NoError(t, err)
	defer pool.Close()
	plugin := inkanstore.New()
	defer plugin.Close()
	return db.Use(plugin)
}

func TestSessionsThatCannotWorkAreRefused(t *testing.T) {
	dsn := testdb.Postgres(t)
	require.ErrorContains(t, register(t, testdb.With(dsn, "client_encoding=LATIN1")), "client_encoding=UTF8")
	require.ErrorContains(t, register(t, testdb.With(dsn, "bytea_output=escape&default_query_exec_mode=exec")), "bytea_output")
	require.NoError(t, register(t, testdb.With(dsn, "bytea_output=escape")))
}

func TestAStandbyIsRefused(t *testing.T) {
	dsn := os.Getenv("INKAN_TEST_POSTGRES_REPLICA_DSN")
	if dsn == "" {
		t.Skip("INKAN_TEST_POSTGRES_REPLICA_DSN is not set; see scripts/with-postgres")
	}
	require.ErrorContains(t, register(t, dsn), "is a standby")
}

func TestEachMissingGrantIsNamed(t *testing.T) {
	dsn := testdb.Postgres(t)
	admin, _ := testdb.Open(t, dsn, inkanstore.WithSweepInterval(0))
	var home string
	require.NoError(t, admin.Raw("SELECT current_schema()").Scan(&home).Error)
	const user = "pg_monitor" // any role will do that has no rights to the schema
	refused := func(naming string) {
		t.Helper()
		err := register(t, testdb.With(dsn, "role="+user))
		require.ErrorIs(t, err, inkanstore.ErrSchema)
		require.ErrorContains(t, err, naming)
	}
	refused("search_path (" + home + "), and grant USAGE")
	require.NoError(t, admin.Exec("GRANT USAGE ON SCHEMA "+home+" TO "+user).Error)
	refused(`"inkan_store" TO ` + user)
	require.NoError(t, admin.Exec("DROP TABLE inkan_store").Error)
	refused("in schema " + home + "; grant CREATE there, or put another schema first on the search_path")
}
