package inkanstore_test

import (
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/testdb"
)

// A dialect is how the tests look at one kind of server. SQLite has only some of it.
type dialect struct {
	// session selects the id of a connection, and kill ends the one with that id.
	session, kill string
	// blocked selects our sessions that wait, in a statement that is like a pattern.
	blocked string
	// tables selects the names of all tables.
	tables string
	// layout selects the definitions of the plugin's tables. On MySQL, SHOW has to.
	layout string
	// settings selects what the plugin changes for its own transactions, and unusual
	// is the DSN parameters that give those other values than their defaults.
	settings, unusual string
	// copyTable makes the table odd like another.
	copyTable string
	// uniqueValues makes the server refuse a value that another key has.
	uniqueValues string
	// These are the codes of errors.
	deadlock, duplicate string
}

var (
	mysqlDialect = &dialect{
		session: "SELECT CONNECTION_ID()", kill: "KILL %d",
		blocked:      "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND command = 'Execute' AND info LIKE ? AND time >= 1",
		tables:       "SHOW TABLES",
		settings:     "SELECT CONCAT_WS(' ', @@wait_timeout, @@innodb_lock_wait_timeout, @@autocommit + 0)",
		unusual:      "wait_timeout=1234&innodb_lock_wait_timeout=17",
		copyTable:    "CREATE TABLE odd LIKE %s",
		uniqueValues: "ALTER TABLE inkan_store ADD UNIQUE INDEX odd (v(100))",
		deadlock:     "1213", duplicate: "1062",
	}
	postgresDialect = &dialect{
		session: "SELECT pg_backend_pid()", kill: "SELECT pg_terminate_backend(%d, 60000)",
		blocked: "SELECT pid FROM pg_stat_activity WHERE application_name = current_setting('application_name') AND wait_event_type = 'Lock' AND query LIKE ?",
		tables:  "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()",
		layout: `SELECT concat_ws(' ', relname, relpersistence, reloptions, pg_get_indexdef(c.oid), attname, format_type(atttypid, atttypmod), attnotnull, atthasdef, attidentity)
			FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
			WHERE relnamespace = current_schema()::regnamespace AND relname LIKE 'inkan%' ORDER BY 1`,
		settings:     "SELECT current_setting('idle_in_transaction_session_timeout') || ' ' || current_setting('lock_timeout')",
		unusual:      "idle_in_transaction_session_timeout=1234s&lock_timeout=17s",
		copyTable:    "CREATE TABLE odd (LIKE %s INCLUDING ALL)",
		uniqueValues: "CREATE UNIQUE INDEX odd ON inkan_store (v)",
		deadlock:     "40P01", duplicate: "23505",
	}
	sqliteDialect = &dialect{layout: "SELECT sql FROM sqlite_master WHERE tbl_name LIKE 'inkan%' AND sql IS NOT NULL ORDER BY name"}
)

func dialectOf(dsn string) *dialect {
	return pick(testdb.IsSQLite(dsn), sqliteDialect, pick(testdb.IsPostgres(dsn), postgresDialect, mysqlDialect))
}

func (f *fixture) dialect() *dialect { return pick(f.onServer(), dialectOf(f.site.dsn), sqliteDialect) }
func (f *fixture) onServer() bool    { return f.site.has(aServer) }
func (f *fixture) onMySQL() bool     { return f.site.has(mysqlServer) }
func (f *fixture) onPostgres() bool  { return f.site.has(postgresServer) }

// bind turns each ? into the placeholder that a pool's driver takes.
func bind(pool *sql.DB, query string) string {
	switch pool.Driver().(type) {
	case *stdlib.Driver, *pq.Driver:
		for n := 1; strings.Contains(query, "?"); n++ {
			query = strings.Replace(query, "?", "$"+strconv.Itoa(n), 1)
		}
	}
	return query
}

// codeOf returns the number of MySQL's error, the SQLSTATE of PostgreSQL's, or "".
func codeOf(err error) string {
	var numbered *driver.MySQLError
	var stated interface{ SQLState() string }
	if errors.As(err, &numbered) {
		return fmt.Sprint(numbered.Number)
	} else if errors.As(err, &stated) {
		return stated.SQLState()
	}
	return ""
}

// inZone is the DSN parameters for a session that is some hours east of UTC, in an app in New York.
func (f *fixture) inZone(hours int) string {
	if f.onPostgres() {
		return fmt.Sprint("timezone=", hours)
	}
	return "parseTime=true&loc=America%2FNew_York&" + variable("time_zone", fmt.Sprintf("%+03d:00", hours))
}

// frozenAt is the DSN parameters that stop a connection's clock. PostgreSQL has no
// setting for that, so a function of ours comes before its own on the search path.
func (f *fixture) frozenAt(moment time.Time) string {
	if f.onMySQL() {
		return fmt.Sprintf("timestamp=%.3f", float64(moment.UnixMilli())/1000)
	}
	f.exec("CREATE OR REPLACE FUNCTION statement_timestamp() RETURNS timestamptz STABLE RETURN current_setting('test.clock')::timestamptz")
	return "search_path=" + schemaOf(f.t, f.site.dsn) + ",pg_catalog&test.clock=" + moment.Format(time.RFC3339Nano)
}

// rowsRead is how many rows of messages the server has read for a pool of one connection.
func (f *fixture) rowsRead(pool *sql.DB) int {
	if f.onMySQL() {
		return f.status(pool, "Handler_read_next") + f.status(pool, "Handler_read_prev")
	}
	f.kill(column[int](f.t, pool, postgresDialect.session)[0]) // a session hands in its counts when it ends
	return column[int](f.t, f.tables, "SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid)::bigint "+
		"FROM pg_stat_user_tables t WHERE relid = 'inkan_events'::regclass")[0]
}

func parseURL(t testing.TB, dsn string) *url.URL {
	t.Helper()
	parsed, err := url.Parse(dsn)
	require.NoError(t, err)
	return parsed
}

// schemaOf returns the schema in a DSN from [testdb.Postgres].
func schemaOf(t testing.TB, dsn string) string { return parseURL(t, dsn).Query().Get("search_path") }

// newUser makes a user who may do nothing but connect, for as long as the test lasts.
func newUser(t testing.TB, admin *sql.DB, dsn string) (name, theirDSN string) {
	name, password := "inkan_"+strings.ToLower(rand.Text()[:12]), rand.Text()
	t.Cleanup(func() { execAll(t, admin, "DROP USER "+name) })
	if testdb.IsPostgres(dsn) {
		execAll(t, admin, fmt.Sprintf("CREATE USER %s PASSWORD '%s'", name, password), "GRANT USAGE ON SCHEMA "+schemaOf(t, dsn)+" TO "+name,
			"GRANT USAGE ON SEQUENCE orders_id_seq TO "+name) // the app's own
		t.Cleanup(func() { execAll(t, admin, "DROP OWNED BY "+name) })
		theirs := parseURL(t, dsn)
		theirs.User = url.UserPassword(name, password)
		return name, theirs.String()
	}
	execAll(t, admin, fmt.Sprintf("CREATE USER %s IDENTIFIED BY '%s'", name, password))
	config := parseDSN(t, dsn)
	config.User, config.Passwd = name, password
	return name, config.FormatDSN()
}
