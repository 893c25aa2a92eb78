// Package mysqld runs private MySQL servers, which a test may kill and reconfigure.
package mysqld

import (
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/faults/internal/local"
)

// password is one for all servers, so that a DSN outlasts a failover.
var password = rand.Text()

// Server is a mysqld on loopback, with the default, durable commits.
type Server struct {
	local.Daemon
	// Address is its host and port, which a restart keeps.
	Address string
	// Admin has one connection, with every privilege.
	Admin *sql.DB

	dir string
}

// Start starts an empty server for as long as the test lasts. Flags override ours.
func Start(t testing.TB, flags ...string) *Server {
	t.Helper()
	mysqld, dir := local.Program(t, "mysql-8.4"), local.TempDir(t)
	s := &Server{Address: local.Address(t), dir: dir}
	s.Daemon = local.Daemon{Crash: "kill -s KILL $$", Log: s.path("log"), Ready: "ready for connections"}
	var err error
	s.Admin, err = sql.Open("mysql", s.DSN()+"?readTimeout="+local.Patience.String())
	require.NoError(t, err)
	s.Admin.SetMaxOpenConns(1)
	t.Cleanup(func() {
		s.Kill()
		require.NoError(t, s.Admin.Close())
	})

	base := []string{
		mysqld, "--no-defaults", "--datadir=" + s.path("data"), "--tmpdir=" + dir,
		"--innodb-buffer-pool-size=32M", "--innodb-log-buffer-size=8M", "--innodb-redo-log-capacity=32M",
	}
	if os.Geteuid() == 0 {
		base = append(base, "--user=root")
	}
	// A crash during this is of no interest, and it is much quicker without syncing.
	out, err := exec.CommandContext(t.Context(), mysqld, append(base[1:], "--initialize-insecure", "--innodb-flush-method=nosync")...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.NoError(t, os.WriteFile(s.path("init.sql"), fmt.Appendf(nil, `SET sql_log_bin = 0;
		ALTER USER root@localhost IDENTIFIED BY '%[1]s';
		CREATE USER IF NOT EXISTS inkan IDENTIFIED BY '%[1]s';
		GRANT ALL ON *.* TO inkan;`, password), 0o600))

	host, port, _ := net.SplitHostPort(s.Address)
	s.Command = append(append(base,
		"--bind-address="+host, "--report-host="+host, "--port="+port, "--server-id="+port, "--mysqlx=OFF",
		"--socket="+s.path("sock"), "--pid-file="+s.path("pid"), "--init-file="+s.path("init.sql"),
		"--relay-log=relay", "--max-connections=500", "--performance-schema=OFF", "--skip-name-resolve",
	), flags...)
	s.Restart(t)
	return s
}

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

// DSN names no database.
func (s *Server) DSN() string { return "inkan:" + password + "@tcp(" + s.Address + ")/" }

// Restart starts a server that was killed, and returns when it takes connections.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	s.Start(t, s.Admin.Ping)
}

// Exec runs statements that must succeed.
func (s *Server) Exec(t testing.TB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if _, err := s.Admin.Exec(statement); err != nil {
			require.NoError(t, err, s.Output())
		}
	}
}

// Disconnect ends the session of Admin, which then begins another.
func (s *Server) Disconnect() {
	s.Admin.SetMaxIdleConns(0)
	s.Admin.SetMaxIdleConns(1)
}

// ReadOnly makes the server refuse writes, or take them again.
func (s *Server) ReadOnly(t testing.TB, on bool) {
	t.Helper()
	s.Exec(t, fmt.Sprintf("SET GLOBAL super_read_only = %t, GLOBAL read_only = %[1]t", on))
}

// KillConnections ends every connection of the apps.
func (s *Server) KillConnections(t testing.TB) {
	t.Helper()
	var ids []int
	rows, err := s.Admin.Query("SELECT id FROM information_schema.processlist WHERE db IS NOT NULL")
	require.NoError(t, err)
	for rows.Next() {
		ids = append(ids, 0)
		require.NoError(t, rows.Scan(&ids[len(ids)-1]))
	}
	require.NoError(t, rows.Err())
	for _, id := range ids {
		// 1094 is a connection that has gone by itself.
		if _, err := s.Admin.Exec(fmt.Sprint("KILL ", id)); !errors.Is(err, &mysql.MySQLError{Number: 1094}) {
			require.NoError(t, err)
		}
	}
}

// Database creates a database that goes with the server, and returns its DSN.
func (s *Server) Database(t testing.TB) string {
	t.Helper()
	name := "inkan_" + strings.ToLower(rand.Text()[:8])
	s.Exec(t, "CREATE DATABASE "+name)
	return s.DSN() + name
}
