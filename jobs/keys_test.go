package jobs_test

import (
	"context"
	"fmt"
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
