// Package testdb gives this project's tests an empty database each.
package testdb

import (
	"crypto/rand"
	"database/sql"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/glebarez/sqlite"
	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/inkanstore/inkanstore"
)

// MySQL creates a database on the server in INKAN_TEST_DSN, and returns its
// DSN. It skips the test if that is not set.
func MySQL(t testing.TB) string {
	t.Helper()
	server := os.Getenv("INKAN_TEST_DSN")
	if server == "" {
		t.Skip("INKAN_TEST_DSN is not set; make test starts a server")
	}
	return On(t, server)
}

// On creates a database on a server for as long as the test lasts, and returns its DSN.
func On(t testing.TB, server string) string {
	t.Helper()
	config, err := driver.ParseDSN(server)
	require.NoError(t, err)
	config.DBName = newName()
	admin := With(server, "lock_wait_timeout=20")
	execOn(t, "mysql", admin, "CREATE DATABASE "+config.DBName)
	t.Cleanup(func() { execOn(t, "mysql", admin, "DROP DATABASE "+config.DBName) })
	return config.FormatDSN()
}

func newName() string { return "inkan_test_" + strings.ToLower(rand.Text()[:12]) }

// execOn runs one statement on a connection of its own.
func execOn(t testing.TB, driverName, dsn, query string) {
	t.Helper()
	admin, err := sql.Open(driverName, dsn)
	require.NoError(t, err)
	_, err = admin.Exec(query) //nolint:noctx,gosec // It also runs after the test's context has ended.
	require.NoError(t, admin.Close())
	require.NoError(t, err)
}

// With returns a DSN with more parameters, such as "charset=gbk&parseTime=true".
// Each takes the place of one that has its name.
func With(dsn, params string) string {
	if params == "" {
		return dsn
	}
	if base, old, ok := strings.Cut(dsn, "?"); ok && IsPostgres(dsn) { // its drivers differ in which of two counts
		kept := slices.DeleteFunc(strings.Split(old, "&"), func(param string) bool {
			name, _, _ := strings.Cut(param, "=")
			return strings.Contains("&"+params, "&"+name+"=")
		})
		return base + "?" + strings.Join(append(kept, params), "&")
	}
	if strings.Contains(dsn[strings.LastIndex(dsn, "/")+1:], "?") {
		return dsn + "&" + params
	}
	return dsn + "?" + params
}

// SQLite returns the DSN of a new SQLite file, which several processes can share.
func SQLite(t testing.TB) string { return "file:" + filepath.Join(t.TempDir(), "test.db") }

// IsSQLite reports whether a DSN is SQLite's.
func IsSQLite(dsn string) bool { return strings.HasPrefix(dsn, "file:") }

// Each runs test as three subtests: on MySQL, on PostgreSQL, and on a SQLite file.
func Each(t *testing.T, test func(t *testing.T, dsn string)) {
	t.Helper()
	t.Run("mysql", func(t *testing.T) { test(t, MySQL(t)) })
	t.Run("postgres", func(t *testing.T) { test(t, Postgres(t)) })
	t.Run("sqlite", func(t *testing.T) { test(t, SQLite(t)) })
}

// Dialector returns the GORM dialector for a DSN from this package.
func Dialector(dsn string) gorm.Dialector {
	if IsSQLite(dsn) {
		return sqlite.Open(dsn)
	} else if IsPostgres(dsn) {
		return postgres.Open(dsn)
	}
	return mysql.Open(dsn)
}

// Connect opens a database with the plugin on it, outside a test.
func Connect(dsn string, opts ...inkanstore.Option) (*gorm.DB, *inkanstore.Plugin, error) {
	db, err := gorm.Open(Dialector(dsn), &gorm.Config{Logger: logger.Discard})
	if err != nil {
		return nil, nil, err
	}
	plugin := inkanstore.New(opts...)
	return db, plugin, db.Use(plugin)
}

// Open is Connect for as long as the test lasts. Each call has a pool and a
// plugin of its own, as another process would.
func Open(t testing.TB, dsn string, opts ...inkanstore.Option) (*gorm.DB, *inkanstore.Plugin) {
	t.Helper()
	db, plugin, err := Connect(dsn, opts...)
	require.NoError(t, err)
	pool, err := db.DB()
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, plugin.Close())
		_ = pool.Close() // it fails if the test broke an idle connection
	})
	return db, plugin
}

// Store is Open for a test that needs only the Store.
func Store(t testing.TB, dsn string, opts ...inkanstore.Option) *inkanstore.Store {
	t.Helper()
	db, _ := Open(t, dsn, opts...)
	return inkanstore.From(db)
}
