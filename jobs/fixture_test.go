package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/internal/testproc"
	"github.com/inkanstore/inkanstore/jobs"
)

const (
	patience = time.Minute
	// shortLease is as short as an overloaded machine can keep renewed.
	shortLease = 3 * time.Second
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	testproc.Dispatch(map[string]testproc.Role{"worker": workerRole, "queue": queueRole})
	goleak.VerifyTestMain(m)
}

// workerRole starts the job "export" when told to, and prints Start's error.
// The job prints why its context ended, and succeeds if told to.
func workerRole(args []string) error {
	db, plugin, err := testdb.Connect(args[0])
	if err != nil {
		return err
	}
	m, err := jobs.New(inkanstore.From(db), jobs.WithLease(shortLease))
	if err != nil {
		return err
	}
	fmt.Println("ready")
	testproc.Next()
	fmt.Println(m.Start(context.Background(), "export", func(ctx context.Context, report func(jobs.Progress)) (any, error) {
		report(jobs.Progress{Done: 1, Total: 2})
		<-ctx.Done()
		fmt.Println(context.Cause(ctx))
		if args[1] == "succeed" {
			return "done", nil
		}
		return nil, ctx.Err()
	}))
	testproc.Next()
	return plugin.Shutdown(context.Background())
}

// each runs a test on every engine. Its two managers are as in two processes.
func each(t *testing.T, test func(t *testing.T, here, there *jobs.Manager), opts ...jobs.Option) {
	eachDSN(t, func(t *testing.T, dsn string) {
		test(t, manager(t, testdb.Store(t, dsn), opts...), manager(t, testdb.Store(t, dsn), opts...))
	})
}

func eachDSN(t *testing.T, test func(t *testing.T, dsn string)) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, dsn string) {
		t.Parallel()
		test(t, dsn)
	})
}

func manager(t *testing.T, store *inkanstore.Store, opts ...jobs.Option) *jobs.Manager {
	t.Helper()
	m, err := jobs.New(store, opts...)
	require.NoError(t, err)
	return m
}

func returning(result any, err error) jobs.Func {
	return func(context.Context, func(jobs.Progress)) (any, error) { return result, err }
}

// stepping reports what it is sent, and succeeds when steps is closed.
func stepping(steps <-chan jobs.Progress) jobs.Func {
	return func(ctx context.Context, report func(jobs.Progress)) (any, error) {
		for {
			select {
			case step, more := <-steps:
				if !more {
					return "done", nil
				}
				report(step)
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
	}
}

func get(t *testing.T, m *jobs.Manager, id string) jobs.Status {
	t.Helper()
	status, err := m.Get(t.Context(), id)
	require.NoError(t, err)
	return status
}

// watchUntil returns the first status that is wanted, or else the last.
func watchUntil(t *testing.T, m *jobs.Manager, id string, wanted func(jobs.Status) bool) (last jobs.Status) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for status, err := range m.Watch(ctx, id) {
		require.NoError(t, err)
		if last = status; wanted(status) {
			break
		}
	}
	return last
}

func end(t *testing.T, m *jobs.Manager, id string) jobs.Status {
	t.Helper()
	return watchUntil(t, m, id, func(jobs.Status) bool { return false })
}

func hasProgress(status jobs.Status) bool { return status.Progress.Done > 0 }

// mockApp is testdb.MockApp whose stop waits for jobs, which still write after a
// watcher has seen their end.
func mockApp() (*gorm.DB, func()) {
	db, stop := testdb.MockApp()
	return db, func() {
		defer stop()
		plugin := db.Plugins[inkanstore.New().Name()].(*inkanstore.Plugin)
		if err := plugin.Shutdown(context.Background()); err != nil {
			panic(err)
		}
	}
}

// queueRole works two kinds, until it is killed. A "poison" job kills the process
// once its neighbours have begun. An "effect" job prints its attempt, and
// waits for a line before it commits a row with its success.
func queueRole(args []string) error {
	db, _, err := testdb.Connect(args[0])
	if err != nil {
		return err
	}
	m, err := jobs.New(inkanstore.From(db))
	if err != nil {
		return err
	}
	jobs.Define(m, "poison", func(_ context.Context, job *task) error {
		if job.Args == "poison" {
			fmt.Println("dying")
			os.Exit(9)
		}
		if job.Attempt < job.MaxAttempts {
			select {} // it would finish, but not before the poison does its work
		}
		return nil
	})
	jobs.Define(m, "effect", func(ctx context.Context, job *task) error {
		fmt.Println("attempt", job.Attempt)
		testproc.Next()
		err := job.Transaction(context.WithoutCancel(ctx), func(tx *gorm.DB) error { return tx.Create(&effect{Note: "paused"}).Error })
		fmt.Println("lost:", errors.Is(err, inkanstore.ErrLockLost))
		return nil
	})
	return m.Work(context.Background())
}

// effect is a row of the app's.
type effect struct {
	ID   int
	Note string
}
