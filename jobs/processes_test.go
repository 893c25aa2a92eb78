//go:build unix

package jobs_test

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/internal/testproc"
	"github.com/inkanstore/inkanstore/jobs"
)

// startElsewhere returns once another process runs "export" and has reported.
func startElsewhere(t *testing.T, dsn, whenStopped string) (*testproc.Child, *jobs.Manager) {
	t.Helper()
	m := manager(t, testdb.Store(t, dsn))
	worker := testproc.Start(t, "worker", dsn, whenStopped)
	require.Equal(t, "ready", worker.Line())
	worker.Send("start")
	require.Equal(t, "<nil>", worker.Line())
	require.Equal(t, jobs.Running, watchUntil(t, m, "export", hasProgress).State)
	return worker, m
}

func TestCancelFromAnotherProcess(t *testing.T) {
	for whenStopped, want := range map[string]jobs.State{"fail": jobs.Canceled, "succeed": jobs.Succeeded} {
		t.Run(whenStopped, func(t *testing.T) {
			eachDSN(t, func(t *testing.T, dsn string) {
				worker, m := startElsewhere(t, dsn, whenStopped)
				require.ErrorIs(t, m.Start(t.Context(), "export", returning(1, nil)), jobs.ErrExists)
				require.NoError(t, m.Cancel(t.Context(), "export"))
				assert.Equal(t, jobs.ErrCanceled.Error(), worker.Line())
				assert.Equal(t, want, end(t, m, "export").State)
				worker.Send("exit")
				worker.Wait()
			})
		})
	}
}

func TestAKilledJobHasFailedWithinItsLease(t *testing.T) {
	eachDSN(t, func(t *testing.T, dsn string) {
		worker, m := startElsewhere(t, dsn, "fail")
		worker.Kill()
		time.Sleep(shortLease + shortLease/10) // a renewal may have been on its way
		status := get(t, m, "export")
		assert.Equal(t, jobs.Failed, status.State)
		assert.Contains(t, status.Error, "process stopped")
		assert.Equal(t, jobs.Progress{Done: 1, Total: 2}, status.Progress)
	})
}

func TestAWatcherLearnsOfAKill(t *testing.T) {
	eachDSN(t, func(t *testing.T, dsn string) {
		worker, m := startElsewhere(t, dsn, "fail")
		last := watchUntil(t, m, "export", func(status jobs.Status) bool {
			if status.State == jobs.Running {
				worker.Kill()
			}
			return false
		})
		assert.Equal(t, jobs.Failed, last.State)
	})
}

// On MySQL alone: a process that is paused inside a write blocks all of SQLite.
func TestAPausedJobCannotUndoItsFailure(t *testing.T) {
	t.Parallel()
	worker, m := startElsewhere(t, testdb.MySQL(t), "succeed")
	worker.Signal(syscall.SIGSTOP)
	verdict := end(t, m, "export")
	require.Equal(t, jobs.Failed, verdict.State)

	worker.Signal(syscall.SIGCONT)
	assert.Equal(t, inkanstore.ErrLockLost.Error(), worker.Line())
	time.Sleep(time.Second) // for it to try to record its success
	assert.Equal(t, verdict, get(t, m, "export"))
}

func TestAJobThatKillsItsProcessSpendsOnlyItsOwnAttempts(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		const attempts = 3
		kind := jobs.Define[string](a.Manager, "poison", nil, jobs.MaxAttempts(attempts))
		neighbours := []string{a.enqueue(kind, "before")}
		poison := a.enqueue(kind, "poison")
		neighbours = append(neighbours, a.enqueue(kind, "after"))
		for range attempts {
			worker := testproc.Start(t, "queue", a.dsn)
			require.Equal(t, "dying", worker.Line())
			a.advance(time.Minute)
		}
		testproc.Start(t, "queue", a.dsn)
		assert.Equal(t, jobs.Failed, end(t, a.Manager, poison).State)
		assert.Len(t, a.info(poison).Errors, attempts)
		for _, id := range neighbours {
			assert.Equal(t, jobs.Succeeded, end(t, a.Manager, id).State)
		}
	})
}

func TestAWorkerThatWasPausedPastItsLeaseCommitsNothing(t *testing.T) {
	eachServer(t, func(t *testing.T, a *app) {
		require.NoError(t, a.db.AutoMigrate(&effect{}))
		id := a.enqueue(a.define("effect", func(ctx context.Context, job *task) error {
			return job.Transaction(ctx, func(tx *gorm.DB) error { return tx.Create(&effect{Note: "heir"}).Error })
		}), "x")
		worker := testproc.Start(t, "queue", a.dsn)
		require.Equal(t, "attempt 1", worker.Line())
		worker.Signal(syscall.SIGSTOP)
		a.advance(time.Minute)
		assert.Equal(t, "x", a.drain())

		worker.Signal(syscall.SIGCONT)
		worker.Send("go on")
		assert.Equal(t, "lost: true", worker.Line())
		var effects []effect
		require.NoError(t, a.db.Find(&effects).Error)
		assert.Equal(t, []effect{{ID: 1, Note: "heir"}}, effects)
		info := a.info(id)
		assert.Equal(t, []any{jobs.Succeeded, 2}, []any{info.State, info.Attempts})
	})
}
