package jobs_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/jobs"
)

func TestManyWorkersKeepToThePluginsConnections(t *testing.T) {
	const n = 200
	eachDSN(t, func(t *testing.T, dsn string) {
		db, _ := testdb.Open(t, dsn)
		pool, err := db.DB()
		require.NoError(t, err)
		pool.SetMaxIdleConns(n) // so that every connection that was ever needed stays open
		m := manager(t, inkanstore.From(db), jobs.WithWorkers("wide", n))
		var running sync.WaitGroup
		running.Add(n)
		kind := jobs.Define(m, "wide", func(_ context.Context, job *jobs.Job[int]) error {
			if job.Attempt == 1 {
				running.Done()
			}
			running.Wait()
			job.Report(jobs.Progress{Done: 1, Total: 1})
			return job.SetResult(job.Args)
		}, jobs.Queue("wide"))

		ctx, stop := context.WithCancel(t.Context())
		var work, callers sync.WaitGroup
		work.Go(func() { assert.NoError(t, m.Work(ctx)) })
		ids := make([]string, n)
		for i := range n {
			callers.Go(func() {
				var err error
				ids[i], err = kind.Enqueue(ctx, i, jobs.Limit(fmt.Sprint(i), 1))
				assert.NoError(t, err)
			})
		}
		callers.Wait()
		for i, id := range ids {
			require.JSONEq(t, fmt.Sprint(i), string(end(t, m, id).Result))
		}
		require.LessOrEqual(t, pool.Stats().OpenConnections, run.MaxConnections)
		stop()
		work.Wait()
	})
}

func TestJobsTransactionsLeaveRoomToRenewTheirLease(t *testing.T) {
	const n = 5
	eachServer(t, func(t *testing.T, a *app) {
		pool, err := a.db.DB()
		require.NoError(t, err)
		pool.SetMaxOpenConns(n)
		outlasted := time.Now().Add(2 * shortLease)
		kind := a.define("k", func(ctx context.Context, job *task) error {
			return job.Transaction(ctx, func(*gorm.DB) error {
				time.Sleep(time.Until(outlasted))
				return nil
			})
		})
		var ids []string
		for range n {
			ids = append(ids, a.enqueue(kind, "x"))
		}
		a.work()
		for _, id := range ids {
			a.await(id, jobs.Succeeded)
			assert.Empty(t, errorsOf(a.info(id)))
		}
	}, jobs.WithLease(shortLease))
}
