package jobs_test

import (
	"context"
	"database/sql"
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
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/jobs"
)

func TestAUniqueKeyWithoutItsJobIsFree(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		kind, unique := a.define("k", nil), jobs.Unique("u")
		// The context ends between the key and the job, and the app commits all the same.
		interrupt := func() {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			require.NoError(t, a.db.Callback().Raw().After("gorm:raw").Register("test", func(db *gorm.DB) {
				if strings.Contains(db.Statement.SQL.String(), "(name, job_id") {
					cancel()
				}
			}))
			tx := a.db.Begin()
			_, err := kind.WithTx(tx).Enqueue(ctx, "interrupted", unique)
			require.ErrorIs(t, err, context.Canceled)
			require.NoError(t, tx.Commit().Error)
			require.NoError(t, a.db.Callback().Raw().Remove("test"))
		}
		interrupt()
		assert.Equal(t, a.enqueue(kind, "alone", unique), a.enqueue(kind, "twin", unique))
		assert.Equal(t, "alone", a.drain())

		interrupt()
		tx := a.db.Begin()
		assert.Equal(t, a.enqueue(kind.WithTx(tx), "inside", unique), a.enqueue(kind.WithTx(tx), "twin", unique))
		require.NoError(t, tx.Commit().Error)
		assert.Equal(t, "inside", a.drain())
	})
}

func TestAUniqueJobThatIsNewerThanASnapshotKeepsItsKey(t *testing.T) {
	eachServer(t, func(t *testing.T, a *app) {
		kind, tx := a.define("k", nil), a.db.Begin()
		require.NoError(t, tx.Table("inkan_jobs").Count(new(int64)).Error)
		id := a.enqueue(kind, "first", jobs.Unique("u"))
		assert.Equal(t, id, a.enqueue(kind.WithTx(tx), "twin", jobs.Unique("u")))
		require.NoError(t, tx.Commit().Error)
	})
}

func TestCallsThatWaitForAnIDHoldUpNoOtherWrite(t *testing.T) {
	eachServer(t, func(t *testing.T, there *app) {
		tx := there.db.Begin()
		defer tx.Rollback()
		there.enqueue(there.define("k", nil).WithTx(tx), "rival", jobs.ID("id"))
		sent := make(chan struct{}, 1000)
		a := there.wired(func(st testdb.Statement) error {
			if strings.HasPrefix(st.SQL, "INSERT") && strings.Contains(st.SQL, "inkan_jobs") && strings.Contains(st.SQL, "(scope") {
				sent <- struct{}{}
			}
			return nil
		})
		pool, err := a.db.DB()
		require.NoError(t, err)
		pool.SetMaxOpenConns(4)
		kind, errs := a.define("k", nil), make(chan error, 2)
		for range cap(errs) {
			go func() {
				_, err := kind.Enqueue(t.Context(), "twin", jobs.ID("id"))
				errs <- err
			}()
			receive(t, sent)
		}
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		require.NoError(t, inkanstore.From(a.db).Set(ctx, "key", 1, 0))
		require.NoError(t, tx.Commit().Error)
		for range cap(errs) {
			assert.ErrorIs(t, receive(t, errs), jobs.ErrExists)
		}
	})
}

// InnoDB locks the gaps around a deleted id that is inserted again, and new jobs' ids sort just before this one.
func TestAReusedIDInAnOpenTransactionHoldsUpNoOtherJob(t *testing.T) {
	eachServer(t, func(t *testing.T, a *app) {
		kind, id := a.define("k", nil), jobs.ID("reindex")
		a.enqueue(kind, "first", id)
		a.drain()
		snapshot := a.db.Begin() // keeps the deleted row from being purged
		defer snapshot.Rollback()
		require.NoError(t, snapshot.Table("inkan_jobs").Count(new(int64)).Error)
		require.NoError(t, a.Delete(t.Context(), "reindex"))

		tx := a.db.Begin()
		defer tx.Rollback()
		a.enqueue(kind.WithTx(tx), "again", id)
		ctx, cancel := context.WithTimeout(t.Context(), patience/4)
		defer cancel()
		for _, opts := range [][]jobs.EnqueueOption{nil, {jobs.ID("a")}, {jobs.ID("z")}} {
			_, err := kind.Enqueue(ctx, "other", opts...)
			require.NoError(t, err)
		}
		require.NoError(t, tx.Commit().Error)
		assert.ElementsMatch(t, []string{"again", "other", "other", "other"}, strings.Fields(a.drain()))
		assert.EqualValues(t, 4, a.count("inkan_jobs"))
	})
}

func TestASweepEndsWhileJobsKeepComingDue(t *testing.T) {
	eachServer(t, func(t *testing.T, there *app) {
		const most = 20
		kind := there.define("k", nil)
		var looks atomic.Int64
		a := there.wired(func(st testdb.Statement) error {
			if strings.Contains(st.SQL, "ORDER BY turn, seq") && looks.Add(1) < most {
				there.enqueue(kind, "x", jobs.Limit("key", 1))
			}
			return nil
		})
		_, err := inkanstore.From(a.db).Sweep(t.Context())
		require.NoError(t, err)
		assert.Less(t, looks.Load(), int64(most))
	})
}

func TestCloseLosesNoEndThatWaitsForABatch(t *testing.T) {
	eachServer(t, func(t *testing.T, there *app) {
		const n = 20
		stalled, release := make(chan struct{}, 10*n), make(chan struct{})
		a := there.wired(func(st testdb.Statement) error {
			if strings.Contains(st.SQL, "WHERE seq") && strings.Contains(st.SQL, "FOR UPDATE") && !strings.HasPrefix(st.SQL, "WITH") {
				stalled <- struct{}{}
				<-release
			}
			return nil
		}, jobs.WithWorkers(jobs.DefaultQueue, n))
		pool, err := a.db.DB()
		require.NoError(t, err)
		pool.SetMaxOpenConns(1) // so that the others wait behind the first
		var begun sync.WaitGroup
		begun.Add(n)
		a.enqueueMany(a.define("k", func(_ context.Context, job *task) error {
			begun.Done()
			begun.Wait()
			return job.SetResult(1)
		}), n)
		stopped := make(chan error, 1)
		go func() { stopped <- a.Work(t.Context()) }()
		receive(t, stalled)
		context.AfterFunc((*core.Handle)(inkanstore.From(a.db)).View().Core.Group.Context(), func() { close(release) })
		require.NoError(t, a.plugin.Close())
		require.ErrorIs(t, receive(t, stopped), inkanstore.ErrClosed)
		list, _, err := there.List(t.Context(), jobs.Filter{State: jobs.Succeeded})
		require.NoError(t, err)
		assert.Equal(t, n, len(list)) //nolint:testifylint // Len would print them all.
	})
}

// It would take the other's workers for dead.
func TestAPluginWithOtherLocksIsRefusedTheSameJobs(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		other := testdb.Store(t, a.dsn, inkanstore.WithPrefix("other:"), inkanstore.WithLocksTable("other_locks"))
		_, err := jobs.New(other)
		require.ErrorIs(t, err, inkanstore.ErrSchema)
		require.ErrorContains(t, err, "inkan_locks, not other_locks")
		manager(t, other, jobs.WithTable("other_jobs"))

		require.NoError(t, a.db.Exec("DELETE FROM inkan_jobs_marks WHERE name = 'version'").Error)
		manager(t, other)
	})
}

func TestATickThatWaitsForItsKeyHoldsUpNoOtherSchedule(t *testing.T) {
	eachServer(t, func(t *testing.T, there *app) {
		a := there.wired(func(st testdb.Statement) error {
			if strings.Contains(fmt.Sprintf("%s", st.Args), "unique:") {
				<-t.Context().Done()
			}
			return nil
		})
		ticked := make(chan struct{}, 2)
		held, free := a.define("held", nil), a.define("free", func(context.Context, *task) error { ticked <- struct{}{}; return nil })
		require.NoError(t, held.Schedule("s", "@every 24h", nil, "x", jobs.Unique("u")))
		require.NoError(t, free.Schedule("s", "@every 24h", nil, "x"))
		a.drain()
		a.advance(24 * time.Hour)
		a.work()
		receive(t, ticked)
	})
}

// endsHeld has n jobs return, one after another, while the transaction that it returns holds their rows.
func (a *app) endsHeld(n int) (ids []string, tx *gorm.DB, stop func()) {
	began, goOn := make(chan struct{}), make(chan struct{})
	kind := a.define("held", func(_ context.Context, job *task) error {
		if job.Attempt == 1 {
			began <- struct{}{}
			<-goOn
		}
		return nil
	})
	stop, tx = a.work(), a.db.Begin(&sql.TxOptions{Isolation: sql.LevelReadCommitted})
	a.t.Cleanup(func() { tx.Rollback() })
	for range n {
		id := a.enqueue(kind, "x")
		receive(a.t, began)
		require.NoError(a.t, manager(a.t, inkanstore.From(a.db).WithTx(tx)).Cancel(a.t.Context(), id))
		goOn <- struct{}{}
		ids = append(ids, id)
	}
	return ids, tx, stop
}

func TestEndsThatWaitForATransactionHoldUpNoQueue(t *testing.T) {
	eachServer(t, func(_ *testing.T, a *app) {
		other := a.define("other", nil)
		a.endsHeld(3)
		a.await(a.enqueue(other, "x"), jobs.Succeeded)
	}, oneWorker)
}

func TestAnEndThatWaitsForATransactionDoesNotKeepWorkFromReturning(t *testing.T) {
	eachServer(t, func(t *testing.T, a *app) {
		ids, tx, stop := a.endsHeld(1)
		returned := make(chan struct{})
		go func() { stop(); close(returned) }()
		receive(t, returned)
		require.NoError(t, tx.Rollback().Error)
		a.await(ids[0], jobs.Succeeded)
	}, jobs.WithLease(shortLease), jobs.WithGrace(0))
}

func TestAnOldSnapshotDoesNotFailAnEarlierReleasesJob(t *testing.T) {
	eachServer(t, func(t *testing.T, a *app) {
		old := inkanstore.From(a.db).Namespace("jobs")
		require.NoError(t, old.Set(t.Context(), "job:id", map[string]string{"run": "A", "state": "running"}, time.Hour))
		tx := a.db.Begin()
		require.NoError(t, tx.Table("inkan_jobs").Count(new(int64)).Error)
		_, err := old.Lock(t.Context(), "A") // the snapshot misses this as it would a renewal
		require.NoError(t, err)
		require.NoError(t, manager(t, inkanstore.From(tx)).Cancel(t.Context(), "id"))
		require.NoError(t, tx.Commit().Error)
		assert.Equal(t, jobs.Running, get(t, a.Manager, "id").State)
	})
}
