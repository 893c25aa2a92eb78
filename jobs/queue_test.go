package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/inkanstoretest"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/jobs"
	"github.com/inkanstore/inkanstore/jobs/jobstest"
)

// app is one process on a database.
type app struct {
	*jobs.Manager
	t      *testing.T
	dsn    string
	db     *gorm.DB
	plugin *inkanstore.Plugin

	mu  sync.Mutex
	ran []string
}

type task = jobs.Job[string]

func newApp(t *testing.T, dsn string, opts ...jobs.Option) *app {
	db, plugin := testdb.Open(t, dsn)
	return &app{Manager: manager(t, inkanstore.From(db), opts...), t: t, dsn: dsn, db: db, plugin: plugin}
}

func eachApp(t *testing.T, test func(t *testing.T, a *app), opts ...jobs.Option) {
	eachDSN(t, func(t *testing.T, dsn string) { test(t, newApp(t, dsn, opts...)) })
}

// eachServer leaves out SQLite, where an open transaction stops every other write.
func eachServer(t *testing.T, test func(t *testing.T, a *app), opts ...jobs.Option) {
	eachApp(t, func(t *testing.T, a *app) {
		if testdb.IsSQLite(a.dsn) {
			t.Skip("SQLite has one writer")
		}
		test(t, a)
	}, opts...)
}

// define makes a kind whose attempts are noted before fn, which may be nil, runs.
func (a *app) define(name string, fn func(context.Context, *task) error, opts ...jobs.KindOption) *jobs.Kind[string] {
	return jobs.Define(a.Manager, name, func(ctx context.Context, job *task) error {
		a.mu.Lock()
		a.ran = append(a.ran, job.Args)
		a.mu.Unlock()
		if fn == nil {
			return nil
		}
		return fn(ctx, job)
	}, opts...)
}

func (a *app) enqueue(kind *jobs.Kind[string], args string, opts ...jobs.EnqueueOption) string {
	a.t.Helper()
	id, err := kind.Enqueue(a.t.Context(), args, opts...)
	require.NoError(a.t, err)
	return id
}

// drain runs what is due, and returns the arguments of the attempts.
func (a *app) drain() string {
	a.t.Helper()
	jobstest.RunDue(a.t, a.Manager)
	a.mu.Lock()
	defer a.mu.Unlock()
	ran := strings.Join(a.ran, " ")
	a.ran = nil
	return ran
}

func (a *app) advance(d time.Duration) { inkanstoretest.Advance(a.t, a.db, d) }

// work calls Work until the test ends, or until stop is called.
func (a *app) work() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var working sync.WaitGroup
	working.Go(func() { assert.NoError(a.t, a.Work(ctx)) })
	stop = func() { cancel(); working.Wait() }
	a.t.Cleanup(stop)
	return stop
}

func (a *app) info(id string) jobs.Info {
	a.t.Helper()
	info, err := a.Inspect(a.t.Context(), id)
	require.NoError(a.t, err)
	return info
}

func (a *app) await(id string, state jobs.State) {
	a.t.Helper()
	require.Equal(a.t, state, watchUntil(a.t, a.Manager, id, func(s jobs.Status) bool { return s.State == state }).State)
}

func (a *app) count(table string) (n int64) {
	a.t.Helper()
	require.NoError(a.t, a.db.Table(table).Count(&n).Error)
	return n
}

func errorsOf(info jobs.Info) (texts []string) {
	for _, e := range info.Errors {
		texts = append(texts, fmt.Sprint(e.Attempt, " ", e.Error))
	}
	return texts
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		require.FailNow(t, "nothing came")
	}
	return value
}

var (
	oneWorker = jobs.WithWorkers(jobs.DefaultQueue, 1)
	hourly    = jobs.Backoff(func(int) time.Duration { return time.Hour })
	errBoom   = errors.New("boom")
)

func TestAJobCommitsWithTheAppsRows(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		sender := newApp(t, a.dsn)
		mail := jobs.Define[string](sender.Manager, "mail", nil)
		a.define("mail", func(_ context.Context, job *task) error { return job.SetResult("sent " + job.Args) })

		tx := sender.db.Begin()
		lost := a.enqueue(mail.WithTx(tx), "lost")
		require.NoError(t, tx.Rollback().Error)
		tx = sender.db.Begin()
		id := a.enqueue(mail.WithTx(tx), "é😀\x00")
		require.NoError(t, tx.Commit().Error)

		assert.Equal(t, []string{"é😀\x00"}, jobstest.Enqueued(t, sender.Manager, mail))
		assert.Zero(t, jobstest.RunDue(t, sender.Manager), "it only enqueues")
		assert.Equal(t, jobs.Waiting, get(t, a.Manager, id).State)
		a.work()
		assert.JSONEq(t, `"sent é😀\u0000"`, string(end(t, sender.Manager, id).Result))
		_, err := a.Get(t.Context(), lost)
		assert.ErrorIs(t, err, jobs.ErrNotFound)
	})
}

func TestRetriesKeepEachError(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		var resumed jobs.Progress
		id := a.enqueue(a.define("k", func(ctx context.Context, job *task) error {
			switch job.Attempt {
			case 1:
				job.Report(jobs.Progress{Done: 7})
				return errBoom
			case 2:
				resumed = job.Progress
				panic("secret")
			case 3:
				runtime.Goexit()
			}
			<-ctx.Done()
			return jobs.Public("too slow", ctx.Err())
		}, jobs.MaxAttempts(4), jobs.Timeout(10*time.Millisecond), hourly), "x")
		for range 4 {
			assert.Equal(t, "x", a.drain())
			if status := get(t, a.Manager, id); !status.State.Final() {
				assert.Equal(t, jobs.Status{ID: id, State: jobs.Scheduled, Progress: jobs.Progress{Done: 7}}, status)
			}
			a.advance(time.Hour)
		}
		assert.Empty(t, a.drain())
		assert.EqualValues(t, 7, resumed.Done)
		a.advance(29 * 24 * time.Hour)
		info := a.info(id)
		assert.Equal(t, []string{
			"1 boom", "2 the job panicked", "3 the job's goroutine exited", "4 the job ran past its time limit: too slow: context deadline exceeded",
		}, errorsOf(info))
		assert.Equal(t, "too slow", info.Public().Error)

		require.NoError(t, a.Retry(t.Context(), id))
		assert.Equal(t, "x", a.drain())
		assert.Len(t, a.info(id).Errors, 5)
	})
}

func TestTheDefaultBackoff(t *testing.T) {
	for attempt, want := range map[int]time.Duration{1: time.Second, 5: 16 * time.Second, 20: 6 * time.Hour, math.MaxInt: 6 * time.Hour} {
		assert.InEpsilon(t, want, jobs.DefaultBackoff(attempt), 0.25)
		assert.NotEqual(t, jobs.DefaultBackoff(attempt), jobs.DefaultBackoff(attempt))
	}
}

func TestGiveUpAndSnooze(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		kind := a.define("k", func(_ context.Context, job *task) error {
			if job.Args == "quit" {
				return fmt.Errorf("wrapped: %w", jobs.GiveUp(errBoom))
			}
			return jobs.Snooze(time.Hour)
		})
		quit, nap := a.enqueue(kind, "quit"), a.enqueue(kind, "nap", jobs.MaxAttempts(1))
		assert.Equal(t, "quit nap", a.drain())
		assert.Equal(t, jobs.Status{ID: quit, State: jobs.Failed, Error: "wrapped: boom"}, get(t, a.Manager, quit))
		a.advance(time.Hour)
		assert.Equal(t, "nap", a.drain())
		info := a.info(nap)
		assert.Equal(t, []any{jobs.Scheduled, 0, 0}, []any{info.State, info.Attempts, len(info.Errors)})
	}, oneWorker)
}

func TestWhenAndWhichFirst(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		one, other := a.define("one", nil), a.define("other", nil, jobs.Priority(5))
		a.enqueue(a.define("elsewhere", nil, jobs.Queue("idle")), "never")
		a.enqueue(one, "low", jobs.Priority(-100))
		a.enqueue(one, "first")
		a.enqueue(one, "second", jobs.At(time.Now().Add(-time.Hour)))
		a.enqueue(other, "five")
		a.enqueue(one, "top", jobs.Priority(100))
		a.enqueue(one, "at", jobs.At(time.Now().Add(2*time.Hour)))
		a.enqueue(one, "delay", jobs.Delay(time.Hour))
		assert.Equal(t, []string{"top", "first", "second", "low", "delay", "at"}, jobstest.Enqueued(t, a.Manager, one))
		assert.Equal(t, "top five first second low", a.drain())
		a.advance(59 * time.Minute)
		assert.Empty(t, a.drain())
		a.advance(time.Minute)
		assert.Equal(t, "delay", a.drain())
		a.advance(time.Hour)
		assert.Equal(t, "at", a.drain())
	}, oneWorker, jobs.WithWorkers("idle", 0))
}

func TestABusyQueueHoldsUpNoOther(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		release := make(chan struct{})
		defer close(release)
		slow := a.define("slow", func(context.Context, *task) error { <-release; return nil }, jobs.Queue("slow"))
		a.work()
		ids := []string{a.enqueue(slow, "1"), a.enqueue(slow, "2"), a.enqueue(slow, "3")}
		a.await(ids[1], jobs.Running)
		a.await(a.enqueue(a.define("defined late", nil), "x", jobs.Delay(20*time.Millisecond)), jobs.Succeeded)
		assert.Equal(t, jobs.Waiting, get(t, a.Manager, ids[2]).State)
	}, jobs.WithWorkers("slow", 2))
}

func TestCancelAQueuedJob(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		causes := make(chan error, 1)
		kind := a.define("k", func(ctx context.Context, _ *task) error {
			<-ctx.Done()
			causes <- context.Cause(ctx)
			return errBoom
		})
		there := newApp(t, a.dsn)
		waiting, running := a.enqueue(kind, "waiting"), a.enqueue(kind, "running")
		require.NoError(t, there.Cancel(t.Context(), waiting))
		a.work()
		a.await(running, jobs.Running)
		require.ErrorIs(t, there.Retry(t.Context(), running), jobs.ErrWrongState)
		require.ErrorIs(t, there.Delete(t.Context(), running), jobs.ErrWrongState)
		require.NoError(t, there.Cancel(t.Context(), running))
		require.ErrorIs(t, receive(t, causes), jobs.ErrCanceled)
		for _, id := range []string{waiting, running} {
			assert.Equal(t, jobs.Status{ID: id, State: jobs.Canceled}, end(t, there.Manager, id))
		}
		assert.Zero(t, a.info(waiting).Attempts)
	})
}

func TestAnIDIsFreedByDeleteAndByExpiry(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		kind, id := a.define("k", nil), "order-7"
		for _, free := range []func(){
			func() { require.NoError(t, a.Delete(t.Context(), id)) },
			func() { a.advance(25 * time.Hour) },
		} {
			require.NoError(t, a.db.Transaction(func(tx *gorm.DB) error {
				assert.Equal(t, id, a.enqueue(kind.WithTx(tx), "x", jobs.ID(id)))
				_, err := kind.WithTx(tx).Enqueue(t.Context(), "y", jobs.ID(id), jobs.Unique("u"))
				require.ErrorIs(t, err, jobs.ErrExists)
				return nil
			}))
			assert.Equal(t, "x", a.drain())
			require.ErrorIs(t, a.Start(t.Context(), id, returning(1, nil)), jobs.ErrExists)
			_, err := kind.Enqueue(t.Context(), "y", jobs.ID(id), jobs.Unique("u"))
			require.ErrorIs(t, err, jobs.ErrExists)
			assert.Equal(t, id, a.info(id).ID)
			free()
			require.ErrorIs(t, a.Delete(t.Context(), id), jobs.ErrNotFound)
		}
		a.enqueue(kind, "z", jobs.ID(id), jobs.Unique("u"))
		assert.Equal(t, "z", a.drain())
	})
}

func TestStatsAndLists(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		kind := a.define("k", func(context.Context, *task) error { return errBoom }, jobs.MaxAttempts(1))
		a.define("unused", nil, jobs.Queue("empty"))
		var failed []string
		for i := range 3 {
			failed = append([]string{a.enqueue(kind, fmt.Sprint(i))}, failed...)
			a.drain()
		}
		a.enqueue(kind, "due")
		a.enqueue(kind, "keyed", jobs.Limit("key", 1))
		a.advance(time.Minute)
		a.enqueue(kind, "later", jobs.Delay(time.Hour))
		require.NoError(t, a.Start(t.Context(), "job", stepping(nil)))
		tenant := manager(t, inkanstore.From(a.db).Namespace("tenant"))
		a.enqueue(jobs.Define[string](tenant, "k", nil), "apart", jobs.ID("job"))

		stats, err := a.Stats(t.Context())
		require.NoError(t, err)
		require.Len(t, stats, 3)
		assert.InDelta(t, 90, stats[1].OldestWait.Seconds(), 30)
		stats[1].OldestWait = 0
		assert.Equal(t, []jobs.QueueStats{{Running: 1}, {Queue: "default", Waiting: 2, Scheduled: 1, Failed: 3}, {Queue: "empty"}}, stats)

		list := func(f jobs.Filter) (ids []string) {
			for more := true; more; more = f.After != "" {
				var page []jobs.Info
				page, f.After, err = a.List(t.Context(), f)
				require.NoError(t, err)
				for _, job := range page {
					assert.Equal(t, f.State, job.State)
					ids = append(ids, job.ID)
				}
			}
			return ids
		}
		assert.Equal(t, failed, list(jobs.Filter{State: jobs.Failed, Limit: 2}))
		assert.Len(t, list(jobs.Filter{State: jobs.Waiting, Queue: "default", Limit: 1}), 2)
		assert.Equal(t, []string{"job"}, list(jobs.Filter{State: jobs.Running}))
		assert.Empty(t, list(jobs.Filter{State: jobs.Scheduled, Kind: "unused"}))
		for _, bad := range []jobs.Filter{{}, {State: jobs.Failed, After: "1_2_3x"}, {State: jobs.Failed, Limit: -1}} {
			_, _, err := a.List(t.Context(), bad)
			assert.ErrorIs(t, err, jobs.ErrInvalid)
		}
	}, oneWorker)
}
