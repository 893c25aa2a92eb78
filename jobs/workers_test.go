package jobs_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/jobs"
)

// enqueueMany enqueues from enough goroutines to share commits.
func (a *app) enqueueMany(kind *jobs.Kind[string], n int) {
	var callers sync.WaitGroup
	for i := range n {
		callers.Go(func() { a.enqueue(kind, fmt.Sprint(i)) })
	}
	callers.Wait()
}

// multiply doubles some jobs so many times. The copies have no id.
func (a *app) multiply(where string, times int) {
	const columns = "scope, state, line, turn, gate, limit_count, priority, attempts, max_attempts, " +
		"created, due, started, finished, retention, queue, kind, unique_key, limit_key, args"
	for range times {
		require.NoError(a.t, a.db.Exec("INSERT INTO inkan_jobs ("+columns+") SELECT "+columns+" FROM inkan_jobs WHERE id IS NULL OR "+where).Error)
	}
}

func (a *app) figures() jobs.QueueStats {
	stats, err := a.Stats(a.t.Context())
	require.NoError(a.t, err)
	stats[0].Queue, stats[0].OldestWait = "", 0
	return stats[0]
}

// blocking signals when an attempt begins, and runs until its context ends.
func blocking(begun chan<- struct{}) func(context.Context, *task) error {
	return func(ctx context.Context, _ *task) error {
		begun <- struct{}{}
		<-ctx.Done()
		return ctx.Err()
	}
}

func TestThreeProcessesClaimFinishAndEnqueueAtOnce(t *testing.T) {
	eachServer(t, func(t *testing.T, first *app) {
		const each = 30
		log, done := make(logged, 100), make(chan struct{}, 6*each)
		var apps []*app
		var kinds []*jobs.Kind[string]
		for range 3 {
			a := newApp(t, first.dsn, log.option())
			child := a.define("child", func(context.Context, *task) error { done <- struct{}{}; return nil })
			kinds = append(kinds, a.define("parent", func(ctx context.Context, job *task) error {
				if job.Attempt == 1 {
					return errBoom
				}
				err := job.Transaction(ctx, func(tx *gorm.DB) error {
					_, err := child.WithTx(tx).Enqueue(ctx, job.ID, jobs.Unique(job.ID), jobs.Limit(job.Args, 1))
					return err
				})
				assert.NoError(t, err)
				return err
			}, jobs.Backoff(func(int) time.Duration { return 0 })))
			apps = append(apps, a)
		}
		var callers sync.WaitGroup
		for i, a := range apps {
			a.work()
			callers.Go(func() { a.enqueueMany(kinds[i], each/3) })
		}
		callers.Wait()
		for range each {
			receive(t, done)
		}
		assert.EqualValues(t, 2*each, first.count("inkan_jobs"))
		assert.Empty(t, log)
	})
}

func TestTwoWorkersShareALongBacklog(t *testing.T) {
	eachServer(t, func(t *testing.T, a *app) {
		begun := make(chan struct{}, 20)
		kind := a.define("k", blocking(begun))
		a.enqueueMany(kind, 500)
		// This stands for another worker's claim, caught before its commit.
		tx := a.db.Begin()
		defer tx.Rollback()
		first, _, err := a.List(t.Context(), jobs.Filter{State: jobs.Waiting, Limit: 10})
		require.NoError(t, err)
		for _, job := range first {
			require.NoError(t, manager(t, inkanstore.From(tx)).Retry(t.Context(), job.ID))
		}
		other := newApp(t, a.dsn, jobs.WithGrace(0))
		other.define("k", blocking(begun))
		a.work()
		other.work()
		for range 20 {
			receive(t, begun)
		}
		assert.Equal(t, jobs.QueueStats{Waiting: 480, Running: 20}, a.figures())
	}, jobs.WithGrace(0))
}

// The live worker renews and rescues all the while, and has more jobs than a page of the rescue.
func TestADeadWorkersJobsAreRescuedFromBehindALiveOnes(t *testing.T) {
	const long, orphans = 150, 140
	eachServer(t, func(t *testing.T, doomed *app) {
		log, begun, rescued := make(logged, 100), make(chan struct{}, long+orphans), make(chan struct{}, orphans)
		live := newApp(t, doomed.dsn, jobs.WithWorkers(jobs.DefaultQueue, 1000), jobs.WithGrace(0), jobs.WithLease(3*shortLease), log.option())
		live.enqueueMany(live.define("long", blocking(begun)), long)
		doomed.enqueueMany(doomed.define("orphan", blocking(begun)), orphans)
		live.work()
		doomed.work()
		for range long + orphans {
			receive(t, begun)
		}
		live.define("orphan", func(_ context.Context, job *task) error {
			assert.Equal(t, 2, job.Attempt)
			rescued <- struct{}{}
			return nil
		})
		var leases []inkanstore.Lock
		require.NoError(t, live.db.Order("expires").Find(&leases).Error)
		require.Len(t, leases, 2, "one heartbeat for each process")
		require.NoError(t, live.db.Delete(&leases[1]).Error)
		for range orphans {
			receive(t, rescued)
		}
		assert.Empty(t, begun, "no live job ran again")
		assert.Empty(t, log)
	}, jobs.WithWorkers(jobs.DefaultQueue, orphans), jobs.WithGrace(0), jobs.WithLease(time.Hour))
}

func TestAWorkerThatLosesItsLeaseEndsItsJobsAndGoesOn(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		causes := make(chan error, 1)
		id := a.enqueue(a.define("k", func(ctx context.Context, job *task) error {
			if job.Attempt > 1 {
				return job.SetResult(job.Progress.Done)
			}
			job.Report(jobs.Progress{Done: 5})
			<-ctx.Done()
			causes <- context.Cause(ctx)
			return ctx.Err()
		}), "x")
		a.work()
		watchUntil(t, a.Manager, id, hasProgress)
		a.advance(time.Minute)
		require.ErrorIs(t, receive(t, causes), inkanstore.ErrLockLost)
		assert.Equal(t, "5", string(end(t, a.Manager, id).Result))
		assert.Equal(t, []string{"1 the job's process stopped, or lost the database"}, errorsOf(a.info(id)))
	})
}

func TestAJobThatIgnoresItsTimeLimitIsLeftBehind(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		release, late := make(chan struct{}), make(chan error, 1)
		id := a.enqueue(a.define("k", func(_ context.Context, job *task) error {
			<-release
			late <- job.Transaction(t.Context(), func(*gorm.DB) error { return nil })
			return nil
		}, jobs.Timeout(time.Millisecond), jobs.MaxAttempts(1)), "x")
		a.work()
		assert.Equal(t, jobs.Failed, end(t, a.Manager, id).State)
		close(release)
		assert.ErrorIs(t, receive(t, late), inkanstore.ErrLockLost)
	}, jobs.WithLease(shortLease))
}

func TestWorkLetsJobsFinishAndHandsBackTheRest(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		ctx, stop := context.WithCancel(t.Context())
		var begun atomic.Int64
		kind := a.define("k", func(jobCtx context.Context, job *task) error {
			if begun.Add(1) == 3 {
				stop()
			}
			switch <-ctx.Done(); job.Args {
			case "slow":
				<-jobCtx.Done()
				assert.ErrorIs(t, context.Cause(jobCtx), jobs.ErrStopped)
			case "deaf":
				<-t.Context().Done()
			}
			return jobCtx.Err()
		}, jobs.MaxAttempts(1))
		quick, slow, deaf := a.enqueue(kind, "quick"), a.enqueue(kind, "slow"), a.enqueue(kind, "deaf")
		require.NoError(t, a.Work(ctx))
		assert.Equal(t, jobs.Succeeded, get(t, a.Manager, quick).State)
		for _, info := range []jobs.Info{a.info(slow), a.info(deaf)} {
			assert.Equal(t, []any{jobs.Waiting, 0, 0}, []any{info.State, info.Attempts, len(info.Errors)})
		}
	}, jobs.WithGrace(time.Second))
}

func TestShutdownAndCloseStopWork(t *testing.T) {
	eachApp(t, func(t *testing.T, there *app) {
		id := there.enqueue(jobs.Define[string](there.Manager, "k", nil), "x")
		for _, stop := range []func(*inkanstore.Plugin) error{
			func(p *inkanstore.Plugin) error { return p.Shutdown(t.Context()) }, (*inkanstore.Plugin).Close,
		} {
			a, begun, stopped := newApp(t, there.dsn, jobs.WithGrace(time.Millisecond)), make(chan struct{}), make(chan error)
			a.define("k", blocking(begun))
			go func() { stopped <- a.Work(t.Context()) }()
			receive(t, begun)
			require.NoError(t, stop(a.plugin))
			require.ErrorIs(t, receive(t, stopped), inkanstore.ErrClosed)
			info := there.info(id)
			assert.Equal(t, []any{jobs.Waiting, 0}, []any{info.State, info.Attempts})
		}
	})
}

func TestASuccessCommitsOnlyWithItsRows(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		require.NoError(t, a.db.AutoMigrate(&effect{}))
		kind := a.define("k", func(ctx context.Context, job *task) error {
			assert.ErrorIs(t, job.Complete(ctx, a.db), gorm.ErrInvalidTransaction)
			assert.NoError(t, job.SetResult(job.Attempt))
			tx := a.db.Begin()
			assert.NoError(t, tx.Create(&effect{}).Error)
			assert.NoError(t, job.Complete(ctx, tx))
			if job.Attempt == 1 {
				return tx.Rollback().Error
			}
			assert.NoError(t, tx.Commit().Error)
			return errBoom
		}, hourly)
		id := a.enqueue(kind, "x", jobs.Unique("u"), jobs.Limit("key", 1))
		a.drain()
		assert.Equal(t, []string{"1 the job's transaction was not committed"}, errorsOf(a.info(id)))
		a.advance(time.Hour)
		a.drain()
		assert.Equal(t, jobs.Status{ID: id, State: jobs.Succeeded, Result: []byte("2")}, get(t, a.Manager, id))
		assert.EqualValues(t, 1, a.count("effects"))
		a.enqueue(kind, "next", jobs.Unique("u"), jobs.Limit("key", 1))
		assert.Equal(t, "next", a.drain())
	})
}

func TestJobsThatEndTogetherKeepTheirOwnResults(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		a.enqueueMany(a.define("k", func(_ context.Context, job *task) error {
			job.Report(jobs.Progress{Message: `é "\` + job.Args})
			return job.SetResult("😀" + job.Args)
		}), 30)
		a.drain()
		list, _, err := a.List(t.Context(), jobs.Filter{State: jobs.Succeeded})
		require.NoError(t, err)
		require.Len(t, list, 30)
		for _, job := range list {
			job = a.info(job.ID)
			n := string(job.Args[1 : len(job.Args)-1])
			assert.Equal(t, []string{`"😀` + n + `"`, `é "\` + n}, []string{string(job.Result), job.Progress.Message})
		}
	}, jobs.WithWorkers(jobs.DefaultQueue, 30))
}

func TestOldWorkersLeaveANewKind(t *testing.T) {
	eachApp(t, func(t *testing.T, old *app) {
		next := newApp(t, old.dsn)
		next.enqueueMany(next.define("new", nil, jobs.Priority(9)), 30)
		old.enqueue(old.define("known", nil), "known")
		assert.Equal(t, "known", old.drain())
		assert.Equal(t, jobs.QueueStats{Waiting: 30}, old.figures())
		next.drain()
		assert.Zero(t, old.figures())
	})
}

func TestExpiredJobsArePurgedInStepsWhileClaimsGoOn(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		const expired = 1 << 10 // over two steps
		kind := a.define("k", failIfBad, jobs.MaxAttempts(1))
		a.enqueue(kind, "good")
		failed := a.enqueue(kind, "bad")
		a.drain()
		a.multiply("seq = 1", 10)
		a.advance(25 * time.Hour)
		var deletes atomic.Int64
		require.NoError(t, a.db.Callback().Raw().Before("gorm:raw").Register("test", func(db *gorm.DB) {
			if strings.HasPrefix(db.Statement.SQL.String(), "DELETE") && db.Statement.Table == "inkan_jobs" {
				if deletes.Add(1) == 2 && a.db.Name() != "sqlite" {
					a.await(a.enqueue(kind, "meanwhile"), jobs.Succeeded)
				}
			}
		}))
		a.work()
		deleted, err := inkanstore.From(a.db).Sweep(t.Context())
		require.NoError(t, err)
		assert.GreaterOrEqual(t, deleted, int64(expired))
		assert.EqualValues(t, 3, deletes.Load())
		assert.LessOrEqual(t, a.count("inkan_jobs"), int64(2))
		assert.Equal(t, jobs.Failed, get(t, a.Manager, failed).State)
	})
}

func TestTheQueueWorksOnOneConnection(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		pool, err := a.db.DB()
		require.NoError(t, err)
		pool.SetMaxOpenConns(1)
		kind := a.define("k", func(ctx context.Context, job *task) error {
			return job.Transaction(ctx, func(*gorm.DB) error { return nil })
		})
		a.work()
		var id string
		require.NoError(t, a.db.Transaction(func(tx *gorm.DB) error {
			id = a.enqueue(kind.WithTx(tx), "x", jobs.ID("id"), jobs.Unique("u"), jobs.Limit("key", 1))
			return nil
		}))
		a.await(id, jobs.Succeeded)
	})
}
