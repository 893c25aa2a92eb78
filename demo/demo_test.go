//go:build unix

package main

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/testdb"
)

// faultVariable makes the test binary the demo, with that task broken.
const faultVariable = "INKAN_DEMO_FAULT"

// faults are tasks as a broken store would do them.
var faults = map[string]func(*worker, context.Context) ([]int64, error){
	"count": func(w *worker, ctx context.Context) ([]int64, error) { // one counts twice
		if _, err := w.store.Increment(ctx, "count", 1, keyTTL); err != nil {
			return nil, err
		}
		return w.count(ctx)
	},
	"race": func(w *worker, ctx context.Context) ([]int64, error) { // all win
		return []int64{w.id}, w.store.Set(ctx, "winner", w.id, keyTTL)
	},
	"chat": func(w *worker, ctx context.Context) ([]int64, error) { // one arrives twice
		if err := w.store.Publish(ctx, "chat", 1); err != nil {
			return nil, err
		}
		return w.chat(ctx)
	},
	"turns": func(w *worker, ctx context.Context) ([]int64, error) { // one is lost
		if w.id == workers {
			return nil, nil
		}
		return w.takeTurns(ctx)
	},
}

func TestMain(m *testing.M) {
	fault, isDemo := os.LookupEnv(faultVariable)
	if !isDemo {
		os.Exit(m.Run())
	}
	if fault != "" {
		tasks[fault] = faults[fault]
	}
	main()
}

// runDemo runs the demo as a process, and checks that it leaves nothing behind.
// started, if set, is called once the workers run.
func runDemo(t *testing.T, fault, dsn string, started func(*os.Process), args ...string) (output string, status int) {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	temp := t.TempDir()
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Env = append(os.Environ(), faultVariable+"="+fault, "INKAN_TEST_DSN="+dsn, "TMPDIR="+temp, "GORACE=atexit_sleep_ms=0")
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())

	lines := bufio.NewReader(pipe)
	first, _ := lines.ReadString('\n')
	if started != nil {
		started(cmd.Process)
	}
	rest, err := io.ReadAll(lines)
	require.NoError(t, err)
	_ = cmd.Wait() // the status is returned

	_, pids, _ := strings.Cut(first, "pids")
	for _, digits := range regexp.MustCompile(`\d+`).FindAllString(pids, -1) {
		pid, _ := strconv.Atoi(digits)
		require.ErrorIs(t, syscall.Kill(pid, 0), syscall.ESRCH, "a worker is left") // signal 0 only asks
	}
	left, err := os.ReadDir(temp)
	require.NoError(t, err)
	require.Empty(t, left)
	return first + string(rest), cmd.ProcessState.ExitCode()
}

func requireRight(t *testing.T, engine, dsn string, args ...string) {
	t.Helper()
	output, status := runDemo(t, "", dsn, nil, args...)
	require.Zero(t, status, output)
	for _, want := range []string{engine + " database: pids", "the count is 400", "1 won", "4 of 4 got all 100", "has 30 entries", "All totals are right"} {
		require.Contains(t, output, want)
	}
}

func TestOnSQLite(t *testing.T) {
	t.Parallel()
	requireRight(t, "SQLite", "")
}

func TestTwiceOnOneMySQLDatabase(t *testing.T) {
	t.Parallel()
	dsn := testdb.MySQL(t)
	requireRight(t, "MySQL", dsn)
	requireRight(t, "MySQL", "", "-dsn", dsn)
}

func TestOnPostgres(t *testing.T) {
	t.Parallel()
	requireRight(t, "PostgreSQL", "", "-dsn", testdb.Postgres(t))
}

func TestWrongTotalsFail(t *testing.T) {
	t.Parallel()
	for fault, want := range map[string]string{"count": "a count of 400", "race": "one winner", "chat": "every message", "turns": "30 entries"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			output, status := runDemo(t, fault, "", nil)
			require.Equal(t, 1, status, output)
			require.Contains(t, output, "wrong total: wanted "+want)
			require.NotContains(t, output, "All totals are right")
		})
	}
}

func TestAnInterruptLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	output, status := runDemo(t, "", "", func(p *os.Process) { require.NoError(t, p.Signal(os.Interrupt)) })
	require.Equal(t, 1, status, output)
	require.Contains(t, output, "interrupt")
}

func TestABadDSNIsNamed(t *testing.T) {
	t.Parallel()
	output, status := runDemo(t, "", "", nil, "-dsn", "no slash")
	require.Equal(t, 1, status)
	require.Contains(t, output, "connecting to MySQL: invalid DSN")
	output, _ = runDemo(t, "", "", nil, "-dsn", "port=none")
	require.Contains(t, output, "connecting to PostgreSQL: cannot parse")
}
