package inkanstore_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/cache"
	"github.com/inkanstore/inkanstore/jobs"
)

// The queue and the cache have statements of their own, so they too meet every
// set-up. Their packages test the rest.
var packageBehaviours = []behaviour{
	everywhere(aCrowdsJobsArriveWhole),
	everywhere(jobsGoThroughEveryState),
	everywhere(jobsCommitWithTheAppsRows, appDatabase),
	everywhere(cachedValuesLastUntilInvalidated),
}

// tricky also has what an array's text form treats specially.
const tricky = awkward + " $1 {,} NULL \x00"

func (f *fixture) manager(store *inkanstore.Store) *jobs.Manager {
	f.t.Helper()
	m, err := jobs.New(store, jobs.WithWorkers(jobs.DefaultQueue, 50), jobs.WithLogger(slog.New(slog.DiscardHandler)))
	f.NoError(err)
	return m
}

func (f *fixture) enqueue(kind *jobs.Kind[string], args string, opts ...jobs.EnqueueOption) string {
	f.t.Helper()
	id, err := kind.Enqueue(f.ctx, args, opts...)
	f.NoError(err)
	return id
}

func (f *fixture) jobIs(m *jobs.Manager, id string, want jobs.State) jobs.Status {
	f.t.Helper()
	status, err := m.Get(f.ctx, id)
	f.NoError(err)
	f.Equal(want, status.State, status.Error)
	return status
}

func aCrowdsJobsArriveWhole(f *fixture) {
	const name = "it's é\\"
	sender, worker := jobs.Define[string](f.manager(f.store), name, nil), f.manager(f.peer)
	var arrived sync.Map
	jobs.Define(worker, name, func(_ context.Context, job *jobs.Job[string]) error {
		arrived.Store(job.ID, job.Args)
		return nil
	})
	argsOf := func(i int) string { return fmt.Sprint(i, strings.Repeat(tricky, []int{0, 1, 3, 400}[i%4])) }
	ids := make([]string, 80)
	f.NoError(together(len(ids), func(i int) (err error) {
		ids[i], err = sender.Enqueue(f.ctx, argsOf(i), jobs.Priority(i%3-1))
		return err
	}))

	f.NoError(expect(len(ids))(worker.RunDue(f.ctx)))
	for i, id := range ids {
		args, _ := arrived.Load(id)
		f.Equal(argsOf(i), args)
	}
	succeeded, _, err := worker.List(f.ctx, jobs.Filter{State: jobs.Succeeded, Limit: 100})
	f.NoError(err)
	f.Len(succeeded, len(ids))
}

func jobsGoThroughEveryState(f *fixture) {
	here, there := f.manager(f.store), f.manager(f.peer)
	kind := jobs.Define[string](here, "k", nil, jobs.MaxAttempts(2))
	var order transcript
	jobs.Define(there, "k", func(_ context.Context, job *jobs.Job[string]) error {
		if job.Report(jobs.Progress{Done: 1, Message: "é"}); job.Args == "bad" {
			return fmt.Errorf("%w 😀", errApp)
		} else if job.Args != "result" {
			order.Printf("%s", job.Args)
		}
		return job.SetResult(tricky)
	}, jobs.Backoff(func(int) time.Duration { return 0 }))

	result, bad, later := f.enqueue(kind, "result", jobs.Unique("u")), f.enqueue(kind, "bad", jobs.ID("é's")), f.enqueue(kind, "later", jobs.Delay(long))
	f.Equal(result, f.enqueue(kind, "twin", jobs.Unique("u")))
	f.ErrorIs(errOf(kind.Enqueue(f.ctx, "twin", jobs.ID(bad))), jobs.ErrExists)
	for _, args := range numbered("keyed", 3) {
		f.enqueue(kind, args, jobs.Limit("key", 1))
	}
	f.NoError(expect(6)(there.RunDue(f.ctx)))
	f.Equal(numbered("keyed", 3), order.all())

	var got string
	status := f.jobIs(here, result, jobs.Succeeded)
	f.NoError(json.Unmarshal(status.Result, &got))
	f.Equal([]string{tricky, "é"}, []string{got, status.Progress.Message})
	f.Equal(errApp.Error()+" 😀", f.jobIs(here, bad, jobs.Failed).Error)
	stats, err := here.Stats(f.ctx)
	f.NoError(err)
	f.Equal([]jobs.QueueStats{{Queue: jobs.DefaultQueue, Scheduled: 1, Failed: 1}}, stats)

	f.NoError(here.Retry(f.ctx, bad))
	f.jobIs(there, bad, jobs.Waiting)
	f.NoError(here.Cancel(f.ctx, later))
	f.jobIs(there, later, jobs.Canceled)
	f.NoError(here.Delete(f.ctx, later))
	f.NoError(here.Start(f.ctx, later, func(context.Context, func(jobs.Progress)) (any, error) { return 1, nil }))
	for status, err = range there.Watch(f.ctx, later) {
		f.NoError(err)
	}
	f.Equal(jobs.Succeeded, status.State)
}

func jobsCommitWithTheAppsRows(f *fixture) {
	m := f.manager(f.store)
	kind := jobs.Define(m, "k", func(ctx context.Context, job *jobs.Job[string]) error {
		return job.Transaction(ctx, func(tx *gorm.DB) error { return tx.Create(&order{Item: f.prefix + job.Args}).Error })
	})
	for _, outcome := range []error{errApp, nil} {
		f.Equal(outcome, f.db.Transaction(func(tx *gorm.DB) error {
			f.enqueue(kind.WithTx(tx), fmt.Sprint(outcome == nil), jobs.Unique("u"))
			return outcome
		}))
	}
	f.NoError(expect(1)(m.RunDue(f.ctx)))
	for committed, want := range map[bool]int64{true: 1, false: 0} {
		var n int64
		f.NoError(f.db.Clauses(dbresolver.Write).Model(&order{}).Where(&order{Item: fmt.Sprint(f.prefix, committed)}).Count(&n).Error)
		f.Equal(want, n)
	}
}

func cachedValuesLastUntilInvalidated(f *fixture) {
	here, err := cache.New[string](f.store, "c", long, cache.WithLocal(1<<20))
	f.NoError(err)
	there, err := cache.New[string](f.peer, "c", long)
	f.NoError(err)
	getAll := func(c *cache.Cache[string], loaded, want string) {
		f.t.Helper()
		f.NoError(together(20, func(i int) error {
			return expect(want)(c.Get(f.ctx, fmt.Sprint(i), func(context.Context) (string, error) { return loaded, nil }))
		}))
	}
	getAll(here, tricky, tricky)
	getAll(there, "not loaded", tricky)
	f.NoError(here.Invalidate(f.ctx, append(numbered("", 20), "missing")...))
	getAll(there, "second", "second")
	getAll(here, "not loaded", "second")
	f.NoError(here.InvalidateAll(f.ctx))
	getAll(here, "third", "third")
}
