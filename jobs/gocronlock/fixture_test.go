package gocronlock_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/internal/testproc"
	"github.com/inkanstore/inkanstore/jobs/gocronlock"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	testproc.Dispatch(map[string]testproc.Role{"scheduler": schedulerRole})
	goleak.VerifyTestMain(m)
}

func each(t *testing.T, test func(t *testing.T, dsn string)) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, dsn string) {
		t.Parallel()
		test(t, dsn)
	})
}

// seldom never comes by itself in a test.
var seldom = gocron.DurationJob(time.Hour)

// process is a running scheduler with a plugin of its own.
type process struct {
	gocron.Scheduler
	t     *testing.T
	locks *inkanstore.Store
	// outcomes has nil for each run, and the cause of each that was skipped.
	outcomes chan error
}

func newProcess(t *testing.T, store *inkanstore.Store, service string) *process {
	t.Helper()
	scheduler, err := gocronlock.NewLocker(store, service).NewScheduler()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, scheduler.Shutdown()) })
	scheduler.Start()
	return &process{scheduler, t, store.Namespace("gocron").Namespace(service), make(chan error, 16)}
}

func processes(t *testing.T, dsn string, n int) (all []*process) {
	for range n {
		all = append(all, newProcess(t, testdb.Store(t, dsn), "shop"))
	}
	return all
}

// reporting is n processes, which each have the repeating job "report".
func reporting(t *testing.T, dsn string, n int) []*process {
	all := processes(t, dsn, n)
	for _, p := range all {
		p.add("report", seldom, func() {})
	}
	return all
}

func (p *process) add(name string, when gocron.JobDefinition, task func()) gocron.Job {
	p.t.Helper()
	job, err := p.NewJob(when, gocron.NewTask(task), gocron.WithName(name), p.listeners())
	require.NoError(p.t, err)
	return job
}

// updateReport makes the job with that id a new "report".
func (p *process) updateReport(id uuid.UUID) {
	p.t.Helper()
	_, err := p.Update(id, seldom, gocron.NewTask(func() {}), gocron.WithName("report"), p.listeners())
	require.NoError(p.t, err)
}

func (p *process) listeners() gocron.JobOption {
	return gocron.WithEventListeners(
		gocron.AfterJobRuns(func(uuid.UUID, string) { p.outcomes <- nil }),
		gocron.AfterLockError(func(_ uuid.UUID, _ string, err error) { p.outcomes <- err }),
	)
}

func (p *process) job(name string) gocron.Job {
	p.t.Helper()
	for _, job := range p.Jobs() {
		if job.Name() == name {
			return job
		}
	}
	require.FailNow(p.t, "no such job", name)
	return nil
}

// outcome waits for the next one. After a run it also waits for gocron to unlock.
func (p *process) outcome(name string) error {
	p.t.Helper()
	select {
	case err := <-p.outcomes:
		if err == nil {
			lease, err := p.locks.WaitLock(p.t.Context(), "job:"+name)
			require.NoError(p.t, err)
			require.NoError(p.t, lease.Unlock(p.t.Context()))
		}
		return err
	case <-time.After(time.Minute):
		require.FailNow(p.t, "the job neither ran nor was skipped")
		return nil
	}
}

func (p *process) tick(name string) error {
	p.t.Helper()
	require.NoError(p.t, gocronlock.Tick(p.job(name)))
	return p.outcome(name)
}

func (p *process) reportNow() error {
	p.t.Helper()
	require.NoError(p.t, p.job("report").RunNow())
	return p.outcome("report")
}
