// Package postgres runs private PostgreSQL servers, which a test may kill and reconfigure.
package postgres

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // registers the driver
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/faults/internal/local"
)

// password is one for all servers, so that a DSN outlasts a failover.
var password = rand.Text()

// crash sends SIGKILL to each process that has a connection or writes data. Their
// parent, which only starts them, is stopped meanwhile, so it starts no more and
// their ids are not reused. It then quits, which frees the shared memory.
const crash = `kill -s STOP $$; kill -s KILL $(pgrep -P $$); kill -s QUIT $$; kill -s CONT $$`

// Server is a PostgreSQL on loopback, with the default settings for commits and autovacuum.
type Server struct {
	local.Daemon
	// Address is its host and port, which a restart keeps.
	Address string
	// Admin is a superuser's.
	Admin *sql.DB

	dir, bin string
	runner   []string // what comes before a program
}

// Start starts an empty server for as long as the test lasts. Flags override ours.
func Start(t testing.TB, flags ...string) *Server {
	t.Helper()
	s := prepare(t, flags)
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "password"), []byte(password), 0o644)) // the folder is private
	s.run(t, "initdb", "-D", "data", "-U", "inkan", "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync")
	s.Restart(t)
	return s
}

// Standby starts a copy of s, and returns once s acknowledges no commit that the copy lacks.
func (s *Server) Standby(t testing.TB) *Server {
	t.Helper()
	standby := prepare(t, nil)
	standby.run(t, "pg_basebackup", "-d", s.DSN(), "-D", "data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	standby.Restart(t)
	s.set(t, "synchronous_standby_names", "*")
	local.Await(t, "the standby to be synchronous", func() error {
		return s.Admin.QueryRow("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'").Scan(new(int))
	})
	return standby
}

// Promote makes a standby a primary, and returns when it takes writes.
func (s *Server) Promote(t testing.TB) {
	t.Helper()
	s.Exec(t, "SELECT pg_promote()")
}

// prepare returns a server that lacks only its data.
func prepare(t testing.TB, flags []string) *Server {
	t.Helper()
	s := &Server{Address: local.Address(t), dir: local.TempDir(t), bin: filepath.Dir(local.Program(t, "postgres-18"))}
	if os.Geteuid() == 0 { // which PostgreSQL refuses
		nobody, err := user.Lookup("nobody")
		require.NoError(t, err)
		require.NoError(t, exec.Command("chown", nobody.Uid, s.dir).Run())
		s.runner = []string{"setpriv", "--reuid=" + nobody.Uid, "--regid=" + nobody.Gid, "--clear-groups"}
	}
	host, port, _ := net.SplitHostPort(s.Address)
	s.Daemon = local.Daemon{
		Command: s.command("postgres", append([]string{"-D", filepath.Join(s.dir, "data"), "-h", host, "-p", port, "-k", "", "--max_connections=200"}, flags...)),
		Crash:   crash, Log: filepath.Join(s.dir, "log"), Ready: "ready to accept",
	}
	var err error
	s.Admin, err = sql.Open("pgx", s.DSN())
	require.NoError(t, err)
	s.Admin.SetMaxIdleConns(0) // none is left dead by a crash
	t.Cleanup(func() {
		s.Kill()
		require.NoError(t, s.Admin.Close())
	})
	return s
}

func (s *Server) command(program string, args []string) []string {
	return slices.Concat(s.runner, []string{filepath.Join(s.bin, program)}, args)
}

func (s *Server) run(t testing.TB, program string, args ...string) {
	t.Helper()
	command := s.command(program, args)
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir = s.dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

// DSN names no schema.
func (s *Server) DSN() string {
	return "postgres://inkan:" + password + "@" + s.Address + "/postgres?sslmode=disable"
}

// Restart starts a server that was killed, and returns when it takes connections.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	s.Start(t, s.Admin.Ping)
}

// Exec runs a statement that must succeed.
func (s *Server) Exec(t testing.TB, statement string) {
	t.Helper()
	if _, err := s.Admin.Exec(statement); err != nil {
		require.NoError(t, err, s.Output())
	}
}

// set changes a setting for the whole server, open sessions included.
func (s *Server) set(t testing.TB, name string, value any) {
	t.Helper()
	s.Exec(t, fmt.Sprintf("ALTER SYSTEM SET %s = '%v'", name, value))
	s.Exec(t, "SELECT pg_reload_conf()")
}

// ReadOnly makes the server refuse writes, or take them again.
func (s *Server) ReadOnly(t testing.TB, on bool) {
	t.Helper()
	s.set(t, "default_transaction_read_only", on)
}

// KillConnections ends every connection of the apps.
func (s *Server) KillConnections(t testing.TB) {
	t.Helper()
	s.Exec(t, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()")
}

// Database creates a schema that goes with the server, and returns its DSN.
func (s *Server) Database(t testing.TB) string {
	t.Helper()
	name := "inkan_" + strings.ToLower(rand.Text()[:8])
	s.Exec(t, "CREATE SCHEMA "+name)
	return s.DSN() + "&search_path=" + name
}
