package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/faults/internal/dialect"
	"github.com/inkanstore/inkanstore/faults/internal/load"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/internal/testproc"
)

const (
	batchCallers = 16
	// rowPrefix begins the stored name of each of the batcher's keys and locks.
	rowPrefix = "inkan:row"
	// step is too large to be added in SQL, so that a batch takes a transaction on every engine.
	step = 1 << 50
	// thaw is how soon a stopped process's rows must come free. The server takes
	// three seconds, and the rest is for a busy machine.
	thaw = 3*time.Second + load.Slack
)

// batchCalls is a call that writes one row, for each table.
var batchCalls = map[string]func(ctx context.Context, s load.Store, name string) error{
	"inkan_store": func(ctx context.Context, s load.Store, name string) error {
		_, err := s.Increment(ctx, name, step, 0)
		return err
	},
	"inkan_locks": func(ctx context.Context, s load.Store, name string) error {
		lease, err := s.WaitLock(ctx, name, inkanstore.LockTTL(load.TTL))
		if err != nil {
			return err
		}
		if err := lease.Unlock(ctx); !errors.Is(err, inkanstore.ErrLockLost) {
			return err
		}
		return nil
	},
}

// batcher is a process whose callers each write a row of the table in args[1].
// When a transaction has written several, it prints their names and waits for a
// line before it commits. At the end it prints how many calls of each succeeded.
func batcher(args []string) error {
	var written sync.Map // by connection, the rows of its last statement
	var paused atomic.Bool
	app, err := load.Connect(args[0], &testdb.Wire{Before: func(_ context.Context, st testdb.Statement) error {
		rows := slices.DeleteFunc(load.Texts(dialect.Of(args[0]), st), func(text string) bool {
			return !strings.HasPrefix(text, rowPrefix) || strings.HasPrefix(st.SQL, "SELECT")
		})
		last, _ := written.Swap(st.Conn, rows)
		if rows, _ = last.([]string); st.SQL == "COMMIT" && len(rows) > 1 && !paused.Swap(true) {
			fmt.Println(strings.Join(rows, " "))
			testproc.Next()
		}
		return nil
	}}, inkanstore.WithSweepInterval(0))
	if err != nil {
		return err
	}
	var successes [batchCallers]int
	var callers sync.WaitGroup
	for i := range successes {
		callers.Go(func() {
			// Each goes on until a call that it began after the pause has succeeded.
			for recovered := false; !recovered; {
				late := paused.Load()
				if batchCalls[args[1]](context.Background(), app.Store, "row"+strconv.Itoa(i)) == nil {
					successes[i], recovered = successes[i]+1, late
				}
			}
		})
	}
	callers.Wait()
	return json.NewEncoder(os.Stdout).Encode(successes)
}

func TestProcessStoppedInABatch(t *testing.T) { onEngines(t, testProcessStoppedInABatch) }

func testProcessStoppedInABatch(t *testing.T, d dialect.Dialect) {
	for table, column := range map[string]string{"inkan_store": "k", "inkan_locks": "lock_name"} {
		t.Run(table, func(t *testing.T) {
			t.Parallel()
			dsn := d.Database(t)
			db, _ := testdb.Open(t, dsn, inkanstore.WithSweepInterval(0))
			store, call := inkanstore.From(db), batchCalls[table]
			child := testproc.Start(t, "batcher", dsn, table)
			rows := strings.Fields(child.Line())
			child.Signal(syscall.SIGSTOP)
			ctx, cancel := context.WithTimeout(t.Context(), thaw)
			defer cancel()

			require.NoError(t, call(ctx, store, "another"))
			for _, row := range rows {
				held, err := d.IsHeld(db, table, column, row)
				require.NoError(t, err)
				require.True(t, held, "%s is not held, or another row had to wait for it", row)
			}
			for _, row := range rows {
				require.NoError(t, call(ctx, store, strings.TrimPrefix(row, "inkan:")))
			}

			child.Send("go on")
			child.Signal(syscall.SIGCONT)
			var successes []int
			require.NoError(t, json.Unmarshal([]byte(child.Line()), &successes))
			child.Wait()
			if table != "inkan_store" {
				return
			}
			// The batch was rolled back, so none of its calls may have been told otherwise.
			for i, n := range successes {
				if slices.Contains(rows, rowPrefix+strconv.Itoa(i)) {
					var count int
					_, err := store.Get(t.Context(), "row"+strconv.Itoa(i), &count)
					require.NoError(t, err)
					require.Equal(t, (n+1)*step, count, "row %d", i)
				}
			}
		})
	}
}
