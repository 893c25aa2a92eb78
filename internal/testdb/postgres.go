package testdb

import (
	"net/url"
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
	server := postgresServer(t, "INKAN_TEST_POSTGRES_DSN")
	name := createOnPostgres(t, "SCHEMA", "", "CASCADE")
	return With(server, "search_path="+name+"&application_name="+name)
}

// PgBouncer creates a database, since a pooler drops search_path, and returns its
// DSN at the pooler in INKAN_TEST_PGBOUNCER_DSN. It skips the test if that is not set.
func PgBouncer(t testing.TB) string {
	t.Helper()
	pooler, err := url.Parse(postgresServer(t, "INKAN_TEST_PGBOUNCER_DSN"))
	require.NoError(t, err)
	pooler.Path = createOnPostgres(t, "DATABASE", "", "WITH (FORCE)")
	return pooler.String()
}

// PostgresIn is [Postgres] with a database of its own, in an encoding.
func PostgresIn(t testing.TB, encoding string) string {
	t.Helper()
	server, err := url.Parse(postgresServer(t, "INKAN_TEST_POSTGRES_DSN"))
	require.NoError(t, err)
	server.Path = createOnPostgres(t, "DATABASE", "TEMPLATE template0 LOCALE 'C' ENCODING "+encoding, "WITH (FORCE)")
	return server.String()
}

func postgresServer(t testing.TB, variable string) string {
	t.Helper()
	server := os.Getenv(variable)
	if server == "" {
		t.Skip(variable + " is not set; see scripts/with-postgres")
	}
	return server
}

// createOnPostgres makes a schema or a database for as long as the test lasts, and returns its name.
func createOnPostgres(t testing.TB, kind, options, dropOptions string) string {
	t.Helper()
	name := newName()
	admin := With(postgresServer(t, "INKAN_TEST_POSTGRES_DSN"), "lock_timeout=20s")
	execOn(t, "pgx", admin, "CREATE "+kind+" "+name+" "+options)
	t.Cleanup(func() { execOn(t, "pgx", admin, "DROP "+kind+" "+name+" "+dropOptions) })
	return name
}

// IsPostgres reports whether a DSN is PostgreSQL's.
func IsPostgres(dsn string) bool {
	return strings.HasPrefix(dsn, "postgres://") || strings.HasPrefix(dsn, "postgresql://")
}
