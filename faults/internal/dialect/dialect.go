// Package dialect has all that the fault suite must know of an engine and its driver.
package dialect

import (
	"bytes"
	"database/sql"
	"encoding/hex"
	"errors"
	"net/url"
	"regexp"
	"strings"
	"testing"

	driver "github.com/go-sql-driver/mysql"
	_ "github.com/lib/pq" // registers the driver
	"gorm.io/driver/mysql"
	pg "gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/faults/internal/mysqld"
	"github.com/inkanstore/inkanstore/faults/internal/postgres"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// Server is a private one, which lasts as long as the test.
type Server interface {
	// Database returns the DSN of a new, empty one.
	Database(t testing.TB) string
	Kill()
	Restart(t testing.TB)
	KillConnections(t testing.TB)
	ReadOnly(t testing.TB, on bool)
}

// Dialect is an engine, reached through one driver.
type Dialect struct {
	Name, Driver string
	Dialector    func(*sql.DB) gorm.Dialector
	// Database returns the DSN of a new, empty one on the shared server.
	Database func(testing.TB) string
	// Start starts a server with these flags. Roomy is the flags for a soak.
	Start func(t testing.TB, flags ...string) Server
	Roomy []string
	// Redirect returns dsn with another address, and the one that it had.
	Redirect func(dsn, address string) (_, was string, _ error)

	// OneStatement says that a batch of the common writes needs no transaction.
	OneStatement bool
	// Elements returns the texts in an argument, which may be a list.
	Elements func(arg string) []string
	// OnlyPrepares reports whether a reply is to a statement that has yet to run.
	OnlyPrepares func(reply []byte) bool
	// IsReadOnly reports whether err is from a server that takes no writes.
	IsReadOnly func(err error) bool
	// IsHeld reports whether a transaction has written a row, and is still open.
	IsHeld func(db *gorm.DB, table, column, row string) (bool, error)

	// These are SQL: the type of a key, the seconds since the time %s, and a query
	// whose second column is the number of prepared statements.
	KeyType, SecondsSince, Statements string
}

// MySQL is also MariaDB, if the shared server is one.
var MySQL = Dialect{
	Name: "mysql", Driver: "mysql",
	Dialector: func(pool *sql.DB) gorm.Dialector { return mysql.New(mysql.Config{Conn: pool}) },
	Database:  testdb.MySQL,
	Start:     func(t testing.TB, flags ...string) Server { return mysqld.Start(t, flags...) },
	Roomy:     []string{"--innodb-buffer-pool-size=512M", "--innodb-redo-log-capacity=512M"},
	Redirect: func(dsn, address string) (_, was string, _ error) {
		config, err := driver.ParseDSN(dsn)
		if err != nil {
			return "", "", err
		}
		was, config.Addr = config.Addr, address
		return config.FormatDSN(), was, nil
	},
	Elements:     func(arg string) []string { return []string{arg} },
	OnlyPrepares: func([]byte) bool { return false }, // the plugin keeps its statements
	IsReadOnly:   func(err error) bool { return errors.Is(err, &driver.MySQLError{Number: 1290}) },
	IsHeld: func(db *gorm.DB, table, column, row string) (bool, error) {
		err := db.Exec("SELECT * FROM "+table+" WHERE "+column+" = ? FOR UPDATE NOWAIT", row).Error
		// The second is MariaDB's.
		if errors.Is(err, &driver.MySQLError{Number: 3572}) || errors.Is(err, &driver.MySQLError{Number: 1205}) {
			return true, nil
		}
		return false, err
	},
	KeyType:      "BINARY",
	SecondsSince: "TIMESTAMPDIFF(MICROSECOND, %s, UTC_TIMESTAMP(6)) / 1e6",
	Statements:   "SHOW GLOBAL STATUS LIKE 'Prepared_stmt_count'",
}

// Postgres is PostgreSQL through pgx.
var Postgres = Dialect{
	Name: "postgres", Driver: "pgx",
	Dialector: func(pool *sql.DB) gorm.Dialector { return pg.New(pg.Config{Conn: pool}) },
	Database:  testdb.Postgres,
	Start:     func(t testing.TB, flags ...string) Server { return postgres.Start(t, flags...) },
	Roomy:     []string{"--shared_buffers=512MB"},
	Redirect: func(dsn, address string) (_, was string, _ error) {
		u, err := url.Parse(dsn)
		if err != nil {
			return "", "", err
		}
		was, u.Host = u.Host, address
		return u.String(), was, nil
	},
	OneStatement: true,
	Elements:     arrayElements,
	// ParseComplete, and then ParameterDescription.
	OnlyPrepares: func(reply []byte) bool { return bytes.HasPrefix(reply, []byte("1\x00\x00\x00\x04t")) },
	IsReadOnly: func(err error) bool {
		var server interface{ SQLState() string }
		return errors.As(err, &server) && server.SQLState() == "25006"
	},
	// No read finds a row that is new, so the second half looks for its writer.
	IsHeld: func(db *gorm.DB, table, column, row string) (held bool, _ error) {
		err := db.Raw("SELECT NOT EXISTS (SELECT FROM "+table+" WHERE "+column+" = ? FOR UPDATE SKIP LOCKED) AND "+
			"EXISTS (SELECT FROM pg_locks WHERE relation = '"+table+"'::regclass AND mode = 'RowExclusiveLock')", row).Row().Scan(&held)
		return held, err
	},
	KeyType:      "bytea",
	SecondsSince: "date_part('epoch', now() AT TIME ZONE 'UTC' - %s)",
	Statements:   "SELECT 'on this connection', count(*) FROM pg_prepared_statements",
}

// LibPQ is PostgreSQL through lib/pq, which returns driver.ErrBadConn even for
// a statement that it has sent.
var LibPQ = func() Dialect {
	d := Postgres
	d.Name, d.Driver = "libpq", "postgres"
	d.Database = func(t testing.TB) string { return ViaLibPQ(testdb.Postgres(t)) }
	return d
}()

// libPQScheme marks a DSN as lib/pq's, also to a child process. Both drivers take it.
const libPQScheme = "postgresql:"

// ViaLibPQ returns a PostgreSQL DSN for which Of is LibPQ.
func ViaLibPQ(dsn string) string { return strings.Replace(dsn, "postgres:", libPQScheme, 1) }

// Of returns the dialect of a DSN.
func Of(dsn string) Dialect {
	switch {
	case strings.HasPrefix(dsn, libPQScheme):
		return LibPQ
	case testdb.IsPostgres(dsn):
		return Postgres
	}
	return MySQL
}

// element is a key or a text without escapes, in an array's text form.
var element = regexp.MustCompile(`[{,](?:\\\\x([0-9a-f]+)|"([^"\\]*)")`)

func arrayElements(arg string) []string {
	texts := []string{arg}
	for _, match := range element.FindAllStringSubmatch(arg, -1) {
		key, _ := hex.DecodeString(match[1]) // the pattern has checked it
		texts = append(texts, string(key)+match[2])
	}
	return texts
}
