package testdb

import (
	"crypto/rand"
	"database/sql"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Postgres creates a schema on the server in INKAN_TEST_POSTGRES_DSN, which is
// much quicker than a database, and returns a DSN that has it as its search_path
// and its application_name. It skips the test if that is not set.
func Postgres(t testing.TB) string {
	t.Helper()
	server := os.Getenv("INKAN_TEST_POSTGRES_DSN")
	if server == "" {
		t.Skip("INKAN_TEST_POSTGRES_DSN is not set; make test starts a server")
	}
	name := "inkan_test_" + strings.ToLower(rand.Text()[:12])
	exec := func(query string) {
		admin, err := sql.Open("pgx", With(server, "lock_timeout=20s"))
		require.NoError(t, err)
		_, err = admin.Exec(query) //nolint:noctx,gosec // It also runs after the test's context has ended.
		require.NoError(t, admin.Close())
		require.NoError(t, err)
	}
	exec("CREATE SCHEMA " + name)
	t.Cleanup(func() { exec("DROP SCHEMA " + name + " CASCADE") })
	return With(server, "search_path="+name+"&application_name="+name)
}

// IsPostgres reports whether a DSN is PostgreSQL's.
func IsPostgres(dsn string) bool {
	return strings.HasPrefix(dsn, "postgres://") || strings.HasPrefix(dsn, "postgresql://")
}
