package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/mem"

	"github.com/inkanstore/inkanstore"
)

// lab is the servers of a run.
type lab struct {
	*options
	// postgres and redis are nil unless they were named.
	mysql, postgres, sqlite, redis *server
	// admin is a pool on MySQL that no contender uses.
	admin    *sql.DB
	versions []string
}

func openLab(ctx context.Context, o *options, open *closers) (*lab, error) {
	// scripts/with-mysql has its data there too, so they all write to one disk.
	dir, err := os.MkdirTemp("", "inkanstore-bench")
	if err != nil {
		return nil, err
	}
	open.onClose(func() error { return os.RemoveAll(dir) })
	l := &lab{options: o}
	if err := l.openMySQL(ctx, open); err != nil {
		return nil, fmt.Errorf("the server in INKAN_TEST_DSN: %w", err)
	}
	if o.postgresServer != "" {
		if err := l.openPostgres(ctx, open); err != nil {
			return nil, fmt.Errorf("the server in INKAN_TEST_POSTGRES_DSN: %w", err)
		}
	}
	if err := l.openSQLite(ctx, dir, open); err != nil {
		return nil, fmt.Errorf("SQLite: %w", err)
	}
	if o.redisServer != "" {
		if err := l.startRedis(ctx, dir, open); err != nil {
			return nil, fmt.Errorf("starting Redis: %w", err)
		}
	}
	return l, nil
}

func (l *lab) openMySQL(ctx context.Context, open *closers) error {
	config, err := driver.ParseDSN(l.server)
	if err != nil {
		return err
	}
	root, err := openPool(l.server, 1, open)
	if err != nil {
		return err
	}
	config.DBName = "inkan_bench_" + strings.ToLower(rand.Text()[:12])
	if err := execAll(ctx, root, "CREATE DATABASE "+config.DBName); err != nil {
		return err
	}
	open.onClose(func() error { return execAll(context.WithoutCancel(ctx), root, "DROP DATABASE "+config.DBName) })
	if l.admin, err = openPool(config.FormatDSN(), 2, open); err != nil {
		return err
	}
	l.mysql = sqlServer(config.FormatDSN(), l.admin, "TRUNCATE")
	return createTables(ctx, l.admin, "mysql", plainTables...)
}

func (l *lab) openPostgres(ctx context.Context, open *closers) error {
	address, err := url.Parse(l.postgresServer)
	if err != nil {
		return err
	}
	root, err := openPool(l.postgresServer, 1, open)
	if err != nil {
		return err
	}
	address.Path = "inkan_bench_" + strings.ToLower(rand.Text()[:12])
	if err := execAll(ctx, root, "CREATE DATABASE "+address.Path); err != nil {
		return err
	}
	open.onClose(func() error {
		return execAll(context.WithoutCancel(ctx), root, "DROP DATABASE "+address.Path+" WITH (FORCE)")
	})
	pool, err := openPool(address.String(), 2, open)
	if err != nil {
		return err
	}
	var version string
	if err := pool.QueryRowContext(ctx, `SELECT format('PostgreSQL %s (synchronous_commit=%s, fsync=%s, shared_buffers=%s)', current_setting('server_version'),
		current_setting('synchronous_commit'), current_setting('fsync'), current_setting('shared_buffers'))`).Scan(&version); err != nil {
		return err
	}
	l.postgres, l.versions = sqlServer(address.String(), pool, "TRUNCATE"), append(l.versions, version)
	return createTables(ctx, pool, onPostgres, plainPostgresTable)
}

func (l *lab) openSQLite(ctx context.Context, dir string, open *closers) error {
	dsn := "file:" + filepath.Join(dir, "bench.db") + "?_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)"
	pool, err := openPool(dsn, 1, open)
	if err != nil {
		return err
	}
	var version string
	if err := pool.QueryRowContext(ctx, "SELECT sqlite_version()").Scan(&version); err != nil {
		return err
	}
	l.sqlite, l.versions = sqlServer(dsn, pool, "DELETE FROM"), append(l.versions, "SQLite "+version)
	return createTables(ctx, pool, "sqlite")
}

func createTables(ctx context.Context, pool *sql.DB, dialect string, more ...string) error {
	ddl, err := inkanstore.DDL(dialect)
	if err != nil {
		return err
	}
	return execAll(ctx, pool, append(ddl, more...)...)
}

// startRedis listens on a port that was free a moment ago, and waits until its log says that it has it.
func (l *lab) startRedis(ctx context.Context, dir string, open *closers) error {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	address := free.Addr().String()
	if err := free.Close(); err != nil {
		return err
	}
	host, port, _ := strings.Cut(address, ":")
	log := filepath.Join(dir, "redis.log")
	cmd := exec.Command(l.redisServer, "--bind", host, "--port", port, "--dir", dir, "--logfile", log,
		"--appendonly", "yes", "--appendfsync", "always", "--save", "",
		// A rewrite would run on into other contenders' rounds.
		"--auto-aof-rewrite-percentage", "0")
	if err := cmd.Start(); err != nil {
		return err
	}
	open.onClose(func() error {
		err := cmd.Process.Kill()
		_ = cmd.Wait() // reports the kill
		return err
	})
	var text []byte
	for deadline := time.Now().Add(30 * time.Second); !strings.Contains(string(text), "Ready to accept connections"); {
		if time.Now().After(deadline) || ctx.Err() != nil {
			return fmt.Errorf("it did not get ready:\n%s", text)
		}
		time.Sleep(10 * time.Millisecond)
		text, _ = os.ReadFile(log) // missing at first
	}
	db := openRedis(address, 1, open).db
	info := db.InfoMap(ctx, "server")
	l.redis, l.versions = redisServer(db), append(l.versions, "Redis "+info.Item("Server", "redis_version"))
	return info.Err()
}

// The SQL engines, by GORM's names. An experiment that names none is on MySQL.
const (
	onPostgres = "postgres"
	onSQLite   = "sqlite"
)

func (l *lab) serverOf(contender, engine string) *server {
	switch {
	case contender == byRedis:
		return l.redis
	case engine == onPostgres:
		return l.postgres
	case engine == onSQLite:
		return l.sqlite
	}
	return l.mysql
}

// scaled is n in a real run, and a few in the test.
func (l *lab) scaled(n int) int { return min(n, max(n/l.shrink, 2)) }

// MySQL's counters, which cover all its clients.
const (
	statementsRun = "Questions"
	selectsRun    = "Com_select"
	pagesRead     = "Innodb_buffer_pool_read_requests"
)

// count returns how much one of MySQL's counters grew while fn ran.
func (l *lab) count(ctx context.Context, counter string, fn func() error) (float64, error) {
	var before, after float64
	read := func(into *float64) error {
		return l.admin.QueryRowContext(ctx, "SHOW GLOBAL STATUS LIKE '"+counter+"'").Scan(new(string), into)
	}
	if err := read(&before); err != nil {
		return 0, err
	}
	if err := fn(); err != nil {
		return 0, err
	}
	err := read(&after)
	if counter == statementsRun {
		after-- // the second read counts itself
	}
	return after - before, err
}

// describe returns what a reader needs to know of a run. It leaves out hardware that the system will not tell.
func (l *lab) describe(ctx context.Context) (map[string]string, error) {
	hardware := fmt.Sprint(runtime.NumCPU(), " logical CPUs")
	if cpus, err := cpu.InfoWithContext(ctx); err == nil && len(cpus) > 0 {
		hardware += " (" + cpus[0].ModelName + ")"
	}
	if memory, err := mem.VirtualMemoryWithContext(ctx); err == nil {
		hardware += ", " + size(memory.Total) + " of memory"
	}
	var mysql string
	err := l.admin.QueryRowContext(ctx, `SELECT CONCAT(VERSION(), ' (innodb_flush_log_at_trx_commit=', @@innodb_flush_log_at_trx_commit,
		', log_bin=', @@log_bin, ', sync_binlog=', @@sync_binlog, ', a buffer pool of ', @@innodb_buffer_pool_size DIV 1048576, ' MiB)')`).Scan(&mysql)
	return map[string]string{
		"Date": time.Now().UTC().Format(time.DateOnly), "Hardware": hardware + ", " + runtime.GOOS + "/" + runtime.GOARCH,
		"MySQL": mysql, "Software": strings.Join(append(l.versions, runtime.Version()), ", "),
		"HeadlinePace": headlinePace.String(), "UsualPace": usualPace.String(),
	}, err
}
