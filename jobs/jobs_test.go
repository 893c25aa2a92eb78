package jobs_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"math"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/jobs"
)

func TestHowAJobEnds(t *testing.T) {
	failed := func(text string) jobs.Status { return jobs.Status{State: jobs.Failed, Error: text} }
	type user struct {
		Name string
		Hash string `json:"-"`
	}
	cases := map[string]struct {
		fn   jobs.Func
		want jobs.Status
	}{
		"result":         {returning(map[string]int64{"rows": math.MaxInt64}, nil), jobs.Status{State: jobs.Succeeded, Result: []byte(`{"rows":9223372036854775807}`)}},
		"hidden field":   {returning(user{"alice", "secret"}, nil), jobs.Status{State: jobs.Succeeded, Result: []byte(`{"Name":"alice"}`)}},
		"no result":      {returning(nil, nil), jobs.Status{State: jobs.Succeeded, Result: []byte("null")}},
		"error":          {returning("ignored", errors.New("disk full")), failed("disk full")},
		"own cancel":     {returning(nil, context.Canceled), failed("context canceled")},
		"long error":     {returning(nil, errors.New("x"+strings.Repeat("é", 1<<20))), failed("x" + strings.Repeat("é", 2047) + "…")},
		"panic":          {func(context.Context, func(jobs.Progress)) (any, error) { panic("secret") }, failed("the job panicked")},
		"Goexit":         {func(context.Context, func(jobs.Progress)) (_ any, _ error) { runtime.Goexit(); return }, failed("the job's goroutine exited")},
		"bytes in error": {returning(nil, errors.New("bad \xff\xfe byte")), failed("bad \uFFFD byte")},
		"huge result":    {returning(strings.Repeat("x", 1<<16), nil), failed("the job's result is too large to store")},
	}
	eachDSN(t, func(t *testing.T, dsn string) {
		here, there := manager(t, testdb.Store(t, dsn, inkanstore.WithMaxValueSize(1<<15))), manager(t, testdb.Store(t, dsn))
		for id, c := range cases {
			require.NoError(t, here.Start(t.Context(), id, c.fn))
			c.want.ID = id
			assert.Equal(t, c.want, end(t, there, id))
			assert.Equal(t, c.want, get(t, there, id))
			assert.Equal(t, c.want, end(t, there, id), "a late watcher")
			require.NoError(t, there.Cancel(t.Context(), id))
			assert.Equal(t, c.want, get(t, there, id), "after a late cancel")
		}
	})
}

func TestAResultThatCannotBeStoredFailsTheJob(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		for cause, result := range map[string]any{"NaN": math.NaN(), "UTF-8": json.RawMessage("\"\xff\""), "valid UTF-8": "caf\xe9"} {
			require.NoError(t, here.Start(t.Context(), cause, returning(result, nil)))
			status := end(t, there, cause)
			assert.Equal(t, jobs.Failed, status.State)
			assert.Regexp(t, "result cannot be stored.*"+cause, status.Error)
		}
	})
}

func TestBytesInProgressDoNotStopAJob(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		steps := startStepping(t, here)
		steps <- jobs.Progress{Done: 1, Message: "caf\xe9.csv"}
		assert.Equal(t, "caf\uFFFD.csv", watchUntil(t, there, "job", hasProgress).Progress.Message)
		close(steps)
		assert.Equal(t, jobs.Succeeded, end(t, there, "job").State)
	})
}

func TestAPanicIsLoggedWithItsStack(t *testing.T) {
	eachDSN(t, func(t *testing.T, dsn string) {
		var log bytes.Buffer
		db, plugin := testdb.Open(t, dsn)
		m := manager(t, inkanstore.From(db), jobs.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		require.NoError(t, m.Start(t.Context(), "job", func(context.Context, func(jobs.Progress)) (any, error) { panic("boom") }))
		require.NoError(t, plugin.Shutdown(t.Context()))
		assert.Regexp(t, "boom.*jobs_test.go", log.String())
	})
}

func TestProgressIsSeenLiveElsewhere(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		steps := make(chan jobs.Progress)
		require.NoError(t, here.Start(t.Context(), "job", stepping(steps)))
		var seen []int64
		for status, err := range there.Watch(t.Context(), "job") {
			require.NoError(t, err)
			assert.Equal(t, status, get(t, there, "job"))
			seen = append(seen, status.Progress.Done)
			if next := status.Progress.Done + 1; next <= 3 {
				steps <- jobs.Progress{Done: next, Total: 3, Message: "rows"}
			} else if status.State == jobs.Running {
				close(steps)
			}
		}
		assert.Equal(t, []int64{0, 1, 2, 3, 3}, seen)
		assert.Equal(t, jobs.Progress{Done: 3, Total: 3, Message: "rows"}, get(t, there, "job").Progress)
	}, jobs.WithLease(time.Hour), jobs.WithProgressInterval(10*time.Millisecond))
}

func TestReportsDoNotFloodTheDatabase(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		steps := make(chan jobs.Progress)
		require.NoError(t, here.Start(t.Context(), "job", stepping(steps)))
		steps <- jobs.Progress{Done: 1}
		watchUntil(t, there, "job", hasProgress)
		for i := range int64(10_000) {
			steps <- jobs.Progress{Done: i + 1}
		}
		assert.EqualValues(t, 1, get(t, there, "job").Progress.Done)
		close(steps)
		assert.EqualValues(t, 10_000, end(t, there, "job").Progress.Done)
	}, jobs.WithProgressInterval(time.Hour))
}

func TestTheLastReportOfABurstArrives(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		steps := make(chan jobs.Progress)
		require.NoError(t, here.Start(t.Context(), "job", stepping(steps)))
		for i := range int64(1000) {
			steps <- jobs.Progress{Done: i + 1}
		}
		status := watchUntil(t, there, "job", func(s jobs.Status) bool { return s.Progress.Done == 1000 })
		assert.Equal(t, jobs.Running, status.State)
	})
}

func TestAJobOutlivesItsRequest(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		type traceKey struct{}
		request, hangUp := context.WithCancel(context.WithValue(t.Context(), traceKey{}, "trace"))
		require.NoError(t, here.Start(request, "job", func(ctx context.Context, _ func(jobs.Progress)) (any, error) {
			<-request.Done()
			return ctx.Value(traceKey{}), ctx.Err()
		}))
		hangUp()
		assert.JSONEq(t, `"trace"`, string(end(t, there, "job").Result))
	})
}

func TestACancelBeforeTheJobListensStillWorks(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		var cause error
		require.NoError(t, here.Start(t.Context(), "job", func(ctx context.Context, _ func(jobs.Progress)) (any, error) {
			<-ctx.Done()
			cause = context.Cause(ctx)
			return nil, errors.New("any error")
		}))
		require.NoError(t, there.Cancel(t.Context(), "job"))
		assert.Equal(t, jobs.Status{ID: "job", State: jobs.Canceled}, end(t, here, "job"))
		assert.ErrorIs(t, cause, jobs.ErrCanceled)
	}, jobs.WithLease(time.Hour)) // so that no heartbeat helps
}

func TestOneOfFiftyStartsWins(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		var started, ran atomic.Int64
		var callers sync.WaitGroup
		for i := range 50 {
			callers.Go(func() {
				err := []*jobs.Manager{here, there}[i%2].Start(t.Context(), "job", func(context.Context, func(jobs.Progress)) (any, error) {
					return ran.Add(1), nil
				})
				if !errors.Is(err, jobs.ErrExists) && assert.NoError(t, err) {
					started.Add(1)
				}
			})
		}
		callers.Wait()
		assert.Equal(t, jobs.Succeeded, end(t, there, "job").State)
		assert.EqualValues(t, 1, started.Load())
		assert.EqualValues(t, 1, ran.Load())
	})
}

func TestAJobThatEndsIsNeverTakenForDead(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		for i := range 30 {
			id := string(rune('A' + i))
			require.NoError(t, here.Start(t.Context(), id, returning(1, nil)))
			status := get(t, there, id)
			for status.State == jobs.Running {
				status = get(t, there, id)
			}
			require.Equal(t, jobs.Succeeded, status.State)
		}
	})
}

func TestRecordsExpireButNotWhileTheJobRuns(t *testing.T) {
	eachDSN(t, func(t *testing.T, dsn string) {
		db, _ := testdb.Open(t, dsn)
		m := manager(t, inkanstore.From(db), jobs.WithLease(shortLease), jobs.WithRetention(200*time.Millisecond))
		steps := make(chan jobs.Progress)
		require.NoError(t, m.Start(t.Context(), "job", stepping(steps)))
		steps <- jobs.Progress{Done: 1}
		time.Sleep(shortLease + time.Second)
		assert.Equal(t, jobs.Status{ID: "job", State: jobs.Running, Progress: jobs.Progress{Done: 1}}, get(t, m, "job"))

		require.NoError(t, m.Cancel(t.Context(), "job"))
		require.Eventually(t, func() bool {
			_, err := m.Get(t.Context(), "job")
			return errors.Is(err, jobs.ErrNotFound)
		}, patience, 10*time.Millisecond)

		var rows []inkanstore.StoreEntry
		require.NoError(t, db.Unscoped().Find(&rows).Error)
		require.NotEmpty(t, rows)
		for _, row := range rows {
			assert.False(t, row.Expires.IsZero())
			assert.Contains(t, string(row.Key), "\x00", "in a namespace")
		}

		// The id is free, and neither the cancel nor the progress reaches its next job.
		require.NoError(t, m.Start(t.Context(), "job", stepping(nil)))
		time.Sleep(300 * time.Millisecond)
		assert.Equal(t, jobs.Status{ID: "job", State: jobs.Running}, get(t, m, "job"))
	})
}

// logged is a log that sends each message on.
type logged chan string

func (l logged) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func (l logged) option() jobs.Option { return jobs.WithLogger(slog.New(slog.NewTextHandler(l, nil))) }

// outage hides a table until cause has made the log have a message.
func (a *app) outage(table string, log logged, message string, cause func()) {
	require.NoError(a.t, a.db.Exec("ALTER TABLE "+table+" RENAME TO away").Error)
	cause()
	for !strings.Contains(receive(a.t, log), message) { //nolint:revive // It only waits.
	}
	require.NoError(a.t, a.db.Exec("ALTER TABLE away RENAME TO "+table).Error)
}

func TestAJobRidesOutAFailedWrite(t *testing.T) {
	eachDSN(t, func(t *testing.T, dsn string) {
		log, steps := make(logged, 1000), make(chan jobs.Progress)
		a := newApp(t, dsn, log.option())
		require.NoError(t, a.Start(t.Context(), "job", stepping(steps)))

		a.outage("inkan_store", log, "could not write progress", func() { steps <- jobs.Progress{Done: 1} })
		assert.Equal(t, jobs.Running, watchUntil(t, a.Manager, "job", hasProgress).State)
		a.outage("inkan_jobs", log, "could not record", func() { close(steps) })
		assert.Equal(t, jobs.Succeeded, end(t, a.Manager, "job").State)

		kind := a.define("k", nil)
		a.work()
		a.await(a.enqueue(kind, "before"), jobs.Succeeded)
		a.outage("inkan_jobs", log, "could not claim", func() {})
		a.await(a.enqueue(kind, "after"), jobs.Succeeded)
	})
}

func TestStartTakesAnIDOfAnyLength(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		id := strings.Repeat("long ", 100)
		require.NoError(t, a.Start(t.Context(), id, returning(1, nil)))
		assert.Equal(t, jobs.Status{ID: id, State: jobs.Succeeded, Result: []byte("1")}, end(t, a.Manager, id))
		require.ErrorIs(t, a.Retry(t.Context(), id), jobs.ErrWrongState)
		require.NoError(t, a.Delete(t.Context(), id))
		require.NoError(t, a.Start(t.Context(), id, returning(2, nil)))
	})
}

func TestShutdownWaitsForAJobAndCloseEndsIt(t *testing.T) {
	eachDSN(t, func(t *testing.T, dsn string) {
		there := manager(t, testdb.Store(t, dsn))

		db, plugin := testdb.Open(t, dsn)
		require.NoError(t, manager(t, inkanstore.From(db)).Start(t.Context(), "drained", func(ctx context.Context, _ func(jobs.Progress)) (any, error) {
			time.Sleep(200 * time.Millisecond)
			return 1, ctx.Err()
		}))
		require.NoError(t, plugin.Shutdown(t.Context()))
		assert.Equal(t, jobs.Succeeded, get(t, there, "drained").State)

		db, plugin = testdb.Open(t, dsn)
		require.NoError(t, manager(t, inkanstore.From(db), jobs.WithLease(time.Hour)).Start(t.Context(), "closed", stepping(nil)))
		require.NoError(t, plugin.Close())
		require.Eventually(t, func() bool { return get(t, there, "closed").State == jobs.Failed }, patience, 10*time.Millisecond)
	})
}

func TestWatchEndsWithOneError(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		require.NoError(t, here.Start(t.Context(), "job", stepping(nil)))
		for id, want := range map[string]error{"unknown": jobs.ErrNotFound, "job": context.DeadlineExceeded} {
			ctx := t.Context()
			if id == "job" {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, 200*time.Millisecond)
				defer cancel()
			}
			var errs []error
			for _, err := range there.Watch(ctx, id) {
				if err != nil {
					errs = append(errs, err)
				}
			}
			require.Len(t, errs, 1)
			assert.ErrorIs(t, errs[0], want)
		}
	})
}

func TestBadInputIsRefused(t *testing.T) {
	each(t, func(t *testing.T, m, _ *jobs.Manager) {
		for _, id := range []string{"", "a\x00", "\xff"} {
			require.ErrorIs(t, m.Start(t.Context(), id, returning(1, nil)), inkanstore.ErrInvalidKey)
		}
		require.ErrorContains(t, m.Start(t.Context(), "job", nil), "needs a function")
		require.ErrorIs(t, m.Cancel(t.Context(), "job"), jobs.ErrNotFound)
		_, err := jobs.New(nil)
		require.ErrorContains(t, err, "needs a store")
		for name, option := range map[string]jobs.Option{
			"nil Option": nil,
			"WithLease":  jobs.WithLease(30), "WithRetention": jobs.WithRetention(0), "WithProgressInterval": jobs.WithProgressInterval(-time.Second),
		} {
			_, err := jobs.New(inkanstore.From(nil), option)
			assert.ErrorContains(t, err, name)
		}
	})
}

func TestItDoesNotCompileGocron(t *testing.T) {
	deps, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.Contains(t, string(deps), "gorm.io/gorm")
	assert.NotContains(t, string(deps), "gocron")
}
