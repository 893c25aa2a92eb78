package jobs_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/jobs"
)

func TestAUniqueJobIsRetriedWithoutMeetingItself(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		kind, unique := a.define("k", failIfBad, hourly, jobs.MaxAttempts(2)), jobs.Unique("u")
		id := a.enqueue(kind, "bad", unique)
		assert.NotEqual(t, id, a.enqueue(jobs.Define[string](a.Manager, "other", nil), "x", unique))
		for range 2 {
			assert.Equal(t, id, a.enqueue(kind, "twin", unique))
			assert.Equal(t, "bad", a.drain())
			a.advance(time.Hour)
		}
		require.NoError(t, a.Retry(t.Context(), id))
		assert.Equal(t, id, a.enqueue(kind, "twin", unique))
		require.NoError(t, a.Cancel(t.Context(), id))

		assert.NotEqual(t, id, a.enqueue(kind, "next", unique))
		require.ErrorIs(t, a.Retry(t.Context(), id), jobs.ErrDuplicate)
		assert.Equal(t, "next", a.drain())
		require.NoError(t, a.Retry(t.Context(), id))
	})
}

func TestManyEnqueueOneUniqueJob(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		kinds := []*jobs.Kind[string]{a.define("k", nil), newApp(t, a.dsn).define("k", nil)}
		ids := make([]string, 20)
		var callers sync.WaitGroup
		for i := range ids {
			callers.Go(func() { ids[i] = a.enqueue(kinds[i%2], "x", jobs.Unique("u")) })
		}
		callers.Wait()
		assert.Equal(t, strings.Repeat(ids[0], len(ids)), strings.Join(ids, ""))
		assert.Equal(t, "x", a.drain())
	})
}

func TestAUniqueJobWhoseRivalRollsBackIsEnqueued(t *testing.T) {
	eachServer(t, func(t *testing.T, a *app) {
		kind, tx := a.define("k", nil), a.db.Begin()
		a.enqueue(kind.WithTx(tx), "rival", jobs.Unique("u"))
		ours := make(chan string, 1)
		go func() { ours <- a.enqueue(kind, "ours", jobs.Unique("u")) }()
		a.enqueue(kind, "unrelated")
		assert.Equal(t, "unrelated", a.drain())
		assert.Empty(t, ours, "it waits for the rival's fate")
		require.NoError(t, tx.Rollback().Error)
		receive(t, ours)
		assert.Equal(t, "ours", a.drain())
	})
}

// holding enqueues a duplicate in a transaction that it leaves open. At this level that locks the key on every server.
func (a *app) holding(kind *jobs.Kind[string], key, rival string) *gorm.DB {
	a.t.Helper()
	tx := a.db.Begin(&sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	a.t.Cleanup(func() { tx.Rollback() })
	require.Equal(a.t, rival, a.enqueue(kind.WithTx(tx), "twin", jobs.Unique(key)))
	return tx
}

// Otherwise that transaction would deadlock with the job's, over any row that both write.
func TestADuplicateInAnOpenTransactionKeepsNoJobFromEnding(t *testing.T) {
	eachServer(t, func(t *testing.T, a *app) {
		kind := a.define("k", func(ctx context.Context, job *task) error {
			if job.Args == "transaction" {
				return job.Transaction(ctx, func(*gorm.DB) error { return nil })
			}
			return nil
		})
		var ids []string
		for _, key := range []string{"plain", "transaction"} {
			id := a.enqueue(kind, key, jobs.Unique(key))
			a.holding(kind, key, id)
			ctx, cancel := context.WithTimeout(t.Context(), patience/4)
			again, err := kind.Enqueue(ctx, "twin", jobs.Unique(key))
			cancel()
			require.NoError(t, err, "nor does another duplicate wait")
			assert.Equal(t, id, again)
			ids = append(ids, id)
		}
		a.work()
		for _, id := range ids {
			a.await(id, jobs.Succeeded)
		}
	})
}

func (a *app) uniqueMarks() int64 {
	return a.count("(SELECT name FROM inkan_jobs_marks WHERE job_id <> '' AND name <> 'version') AS m")
}

// The process that ends each job stops before it can free the key.
func TestAKeyThatWasHeldWhenItsJobEndedIsFree(t *testing.T) {
	eachServer(t, func(t *testing.T, a *app) {
		kind, ids := a.define("k", nil), map[string]string{}
		for _, key := range []string{"enqueued", "retried", "deleted", "swept"} {
			ids[key] = a.enqueue(kind, key, jobs.Unique(key))
			tx := a.holding(kind, key, ids[key])
			other := newApp(t, a.dsn)
			require.NoError(t, other.Cancel(t.Context(), ids[key]))
			require.NoError(t, other.plugin.Close())
			require.NoError(t, tx.Commit().Error)
		}
		require.EqualValues(t, 4, a.uniqueMarks())

		next := a.enqueue(kind, "next", jobs.Unique("enqueued"), jobs.Delay(100*time.Hour))
		assert.NotEqual(t, ids["enqueued"], next)
		require.NoError(t, a.Retry(t.Context(), ids["retried"]))
		assert.Equal(t, ids["retried"], a.enqueue(kind, "twin", jobs.Unique("retried")))
		assert.Equal(t, "retried", a.drain())
		require.NoError(t, a.Delete(t.Context(), ids["deleted"]))
		a.advance(25 * time.Hour)
		_, err := inkanstore.From(a.db).Sweep(t.Context())
		require.NoError(t, err)
		assert.EqualValues(t, 1, a.count("inkan_jobs"))
		assert.EqualValues(t, 1, a.uniqueMarks())
		assert.Equal(t, next, a.enqueue(kind, "twin", jobs.Unique("enqueued")))
	})
}

func TestACancelBesideAHeldKeyHoldsUpNoOtherKeyAndFreesItsOwn(t *testing.T) {
	eachServer(t, func(t *testing.T, a *app) {
		kind := a.define("k", nil)
		id := a.enqueue(kind, "first", jobs.Unique("u"))
		holder, tx := a.holding(kind, "u", id), a.db.Begin()
		defer tx.Rollback()
		require.NoError(t, manager(t, inkanstore.From(a.db).WithTx(tx)).Cancel(t.Context(), id))
		ctx, cancel := context.WithTimeout(t.Context(), patience/4)
		defer cancel()
		const others = 16
		for i := range others {
			_, err := kind.Enqueue(ctx, "other", jobs.Unique(fmt.Sprint(i)))
			require.NoError(t, err)
		}
		require.NoError(t, tx.Commit().Error)
		a.await(id, jobs.Canceled)
		require.NoError(t, holder.Commit().Error)
		require.Eventually(t, func() bool { return a.uniqueMarks() == others }, patience, 10*time.Millisecond)
	})
}

func TestATransactionThatIsOlderThanAJobsEndTakesItsKey(t *testing.T) {
	eachServer(t, func(t *testing.T, a *app) {
		kind, unique := a.define("k", nil), jobs.Unique("u")
		first, tx := a.enqueue(kind, "first", unique), a.db.Begin()
		defer tx.Rollback()
		require.NoError(t, tx.Table("inkan_jobs").Count(new(int64)).Error)
		a.drain()
		assert.NotEqual(t, first, a.enqueue(kind.WithTx(tx), "second", unique))
		require.NoError(t, tx.Commit().Error)
		assert.Equal(t, "second", a.drain())
	})
}

// Were each waiter to take a second of the one connection that is left, the other calls would pass their deadline.
func TestEnqueuesThatWaitForAKeyOrAnIDHoldUpNoOtherCall(t *testing.T) {
	const n = 60
	eachServer(t, func(t *testing.T, there *app) {
		rivals, tx, a := there.define("k", nil), there.db.Begin(), newApp(t, there.dsn)
		defer tx.Rollback()
		pool, err := a.db.DB()
		require.NoError(t, err)
		pool.SetMaxOpenConns(3)
		kind := a.define("k", nil)
		var waiters sync.WaitGroup
		for i := range n {
			key := fmt.Sprint(i)
			id := there.enqueue(rivals.WithTx(tx), "rival", jobs.Unique(key))
			there.enqueue(rivals.WithTx(tx), "rival", jobs.ID(key))
			waiters.Go(func() { assert.Equal(t, id, a.enqueue(kind, "twin", jobs.Unique(key))) })
			waiters.Go(func() {
				_, err := kind.Enqueue(t.Context(), "twin", jobs.ID(key))
				assert.ErrorIs(t, err, jobs.ErrExists)
			})
		}
		ctx, cancel := context.WithTimeout(t.Context(), patience/2)
		defer cancel()
		for i := range 10 {
			key := fmt.Sprint("other", i)
			_, err := kind.Enqueue(ctx, "other", jobs.Unique(key), jobs.ID(key))
			assert.NoError(t, err)
			assert.NoError(t, inkanstore.From(a.db).Set(ctx, key, i, 0))
		}
		require.NoError(t, tx.Commit().Error)
		waiters.Wait()
	})
}
