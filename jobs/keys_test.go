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

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/jobs"
)

func failIfBad(_ context.Context, job *task) error {
	if job.Args == "bad" {
		return errBoom
	}
	return nil
}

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

func TestADuplicateInAnOpenTransactionHoldsUpNoOtherJob(t *testing.T) {
	eachServer(t, func(t *testing.T, a *app) {
		kind := a.define("k", nil)
		id, tx := a.enqueue(kind, "first", jobs.Unique("u")), a.db.Begin()
		assert.Equal(t, id, a.enqueue(kind.WithTx(tx), "twin", jobs.Unique("u")))
		a.work()
		a.await(a.enqueue(kind, "other", jobs.Unique("v")), jobs.Succeeded)
		assert.Equal(t, jobs.Running, get(t, a.Manager, id).State, "it keeps the key for as long as it is the answer")
		require.NoError(t, tx.Commit().Error)
		a.await(id, jobs.Succeeded)
	})
}

func TestADuplicateInAnOpenTransactionDoesNotKeepWorkFromReturning(t *testing.T) {
	eachServer(t, func(t *testing.T, a *app) {
		began, returned := make(chan struct{}, 10), make(chan struct{}, 1)
		kind := a.define("k", func(context.Context, *task) error { began <- struct{}{}; return nil })
		id, tx := a.enqueue(kind, "first", jobs.Unique("u")), a.db.Begin()
		defer tx.Rollback()
		a.enqueue(kind.WithTx(tx), "twin", jobs.Unique("u"))
		stop := a.work()
		receive(t, began)
		go func() { stop(); returned <- struct{}{} }()
		receive(t, returned)
		require.NoError(t, tx.Commit().Error)
		a.await(id, jobs.Succeeded)
	}, jobs.WithLease(shortLease), jobs.WithGrace(0))
}

func TestAKeysJobsRunInOrder(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		kind, key := a.define("k", failIfBad, hourly, jobs.MaxAttempts(2)), jobs.Limit("key", 1)
		a.enqueue(kind, "late", key, jobs.Delay(5*time.Hour))
		a.enqueue(kind, "1", key)
		bad := a.enqueue(kind, "bad", key)
		canceled := a.enqueue(kind, "canceled", key)
		a.enqueue(a.define("other", nil), "2", key)
		a.enqueue(kind, "3", key, jobs.Priority(9))
		assert.Equal(t, "1 bad", a.drain())
		a.enqueue(kind, "free", jobs.Limit("another key", 1))
		require.NoError(t, a.Cancel(t.Context(), canceled))
		assert.Equal(t, "free", a.drain(), "a job that is being retried blocks only its key")
		a.advance(time.Hour)
		assert.Equal(t, "bad 2 3", a.drain())

		require.NoError(t, a.Retry(t.Context(), bad))
		assert.Equal(t, "bad", a.drain())
		a.advance(4*time.Hour - time.Second)
		require.NoError(t, a.Cancel(t.Context(), bad))
		require.NoError(t, a.Delete(t.Context(), bad))
		a.advance(time.Second)
		assert.Equal(t, "late", a.drain(), "a deleted job passes its key on")
	})
}

func TestAKeyOutlastsACancelThatRollsBack(t *testing.T) {
	eachServer(t, func(t *testing.T, a *app) {
		kind, key := a.define("k", failIfBad, hourly, jobs.MaxAttempts(2)), jobs.Limit("key", 1)
		a.enqueue(kind, "bad", key)
		next, last := a.enqueue(kind, "next", key), a.enqueue(kind, "last", key)
		assert.Equal(t, "bad", a.drain())
		a.advance(time.Hour)
		tx := a.db.Begin()
		require.NoError(t, manager(t, inkanstore.From(tx)).Cancel(t.Context(), next))
		assert.Equal(t, "bad", a.drain())
		require.NoError(t, tx.Rollback().Error)
		stop := a.work()
		a.await(last, jobs.Succeeded)
		stop()
		assert.Equal(t, "next last", a.drain())
	})
}

func TestALimitHoldsAcrossProcesses(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		const perKey = 8
		var running [4]atomic.Int64
		var last atomic.Int64
		var kind *jobs.Kind[string]
		full, done := make(chan struct{}), make(chan struct{}, 3*perKey)
		fill := sync.OnceFunc(func() { close(full) })
		for _, process := range []*app{a, newApp(t, a.dsn), newApp(t, a.dsn)} {
			kind = process.define("k", func(_ context.Context, job *task) error {
				var limit, n int64
				_, _ = fmt.Sscan(job.Args, &limit, &n)
				now := running[limit].Add(1)
				defer func() { running[limit].Add(-1); done <- struct{}{} }()
				assert.LessOrEqual(t, now, limit)
				switch {
				case limit == 1:
					assert.Equal(t, n, last.Add(1)-1)
				case limit == 3 && now == 3:
					fill()
				case limit == 3:
					receive(t, full)
				}
				return nil
			})
			process.work()
		}
		for n := range perKey {
			for limit := 1; limit <= 3; limit++ {
				a.enqueue(kind, fmt.Sprint(limit, n), jobs.Limit(fmt.Sprint("key", limit), limit))
			}
		}
		for range 3 * perKey {
			receive(t, done)
		}
	})
}
