package gocronlock_test

import (
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/jobs/gocronlock"
)

// pastTheSplay is long enough for two moments not to pass for one tick.
const pastTheSplay = 600 * time.Millisecond

func TestTheFirstToTickRunsHoweverCloseTheTicks(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		all := reporting(t, dsn, 3)
		for _, p := range all {
			p.add("another job", seldom, func() {})
		}
		for round := range 12 {
			alive := all[round/4:] // one stops after every four
			for i := range alive {
				p, want := alive[(round+i)%len(alive)], gocronlock.ErrTickTaken
				if i == 0 {
					want = nil
				}
				require.ErrorIs(t, p.tick("report"), want)
				require.ErrorIs(t, p.tick("another job"), want)
			}
		}
	})
}

// runs waits for an outcome in each process, and counts those that ran the job.
func runs(t *testing.T, all []*process, name string) (ran int) {
	t.Helper()
	for _, p := range all {
		if err := p.outcome(name); err == nil {
			ran++
		} else {
			require.ErrorIs(t, err, gocronlock.ErrTickTaken)
		}
	}
	return ran
}

func TestOneOfManyAtOnceRuns(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		all := reporting(t, dsn, 5)
		for range 10 {
			for _, p := range all {
				require.NoError(t, gocronlock.Tick(p.job("report")))
			}
			require.Equal(t, 1, runs(t, all, "report"))
		}
	})
}

func TestAProcessesFirstTick(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		all := reporting(t, dsn, 3)
		require.NoError(t, all[2].StopJobs())
		require.NoError(t, all[0].tick("report"))
		time.Sleep(pastTheSplay)
		require.ErrorIs(t, all[1].tick("report"), gocronlock.ErrTickTaken, "it was there for that tick, and is only late")
		require.NoError(t, reporting(t, dsn, 1)[0].tick("report"), "it began after that tick")

		time.Sleep(pastTheSplay)
		all[2].Start()
		require.NoError(t, all[2].tick("report"), "it was stopped for those ticks")
	})
}

func TestATickThatFailedCostsNoOther(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		db, _ := testdb.Open(t, dsn)
		all := reporting(t, dsn, 2)
		require.NoError(t, all[0].tick("report"))
		require.ErrorIs(t, all[1].tick("report"), gocronlock.ErrTickTaken)

		require.NoError(t, all[0].tick("report"))
		require.NoError(t, db.Exec("ALTER TABLE inkan_store RENAME TO away").Error)
		err := all[1].tick("report")
		require.Error(t, err)
		require.NotErrorIs(t, err, gocronlock.ErrTickTaken)
		require.NoError(t, db.Exec("ALTER TABLE away RENAME TO inkan_store").Error)

		time.Sleep(pastTheSplay)
		require.NoError(t, all[1].tick("report"))
	})
}

func TestRunNowAlwaysRunsAndTakesNoTick(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		all := reporting(t, dsn, 2)
		for round := range 4 {
			first, second := all[round%2], all[1-round%2]
			require.NoError(t, first.reportNow())
			require.NoError(t, second.reportNow())
			require.NoError(t, first.tick("report"))
			require.NoError(t, second.reportNow())
			require.ErrorIs(t, second.tick("report"), gocronlock.ErrTickTaken)
		}
	})
}

func TestARefusedRunNowDoesNotRepeatATick(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		all := reporting(t, dsn, 2)
		job := all[1].job("report")
		require.NoError(t, all[1].RemoveJob(job.ID()))
		require.ErrorIs(t, job.RunNow(), gocron.ErrJobNotFound)
		all[1].updateReport(job.ID())
		require.NoError(t, all[0].tick("report"))
		require.ErrorIs(t, all[1].tick("report"), gocronlock.ErrTickTaken)
	})
}

func TestRunsNeverOverlap(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		all := processes(t, dsn, 2)
		events, finish := make(chan string, 3), make(chan struct{})
		slow := all[0].add("report", seldom, func() {
			events <- "began"
			<-finish
			events <- "ended"
		})
		quick := all[1].add("report", seldom, func() { events <- "ran" })
		require.NoError(t, gocronlock.Tick(slow))
		require.Equal(t, "began", <-events)
		require.ErrorIs(t, all[1].tick("report"), gocronlock.ErrTickTaken)
		require.ErrorIs(t, all[1].tick("report"), inkanstore.ErrLockTaken, "the next tick is skipped")

		require.NoError(t, quick.RunNow())
		require.Never(t, func() bool { return len(events)+len(all[1].outcomes) > 0 }, pastTheSplay, 10*time.Millisecond)
		close(finish)
		require.Equal(t, 2, runs(t, all, "report"), "RunNow waited its turn")
		assert.Equal(t, []string{"ended", "ran"}, []string{<-events, <-events})
	})
}

func at(times ...time.Time) gocron.JobDefinition {
	return gocron.OneTimeJob(gocron.OneTimeJobStartDateTimes(times...))
}

func TestOneTimeJobsOfOneNameAllRun(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		all := processes(t, dsn, 2)
		soon := time.Now().Add(2 * time.Second)
		for i, p := range append(all, all...) {
			p.add("mail", gocron.OneTimeJob(gocron.OneTimeJobStartImmediately()), func() {})
			p.add("mail", at(soon.Add(time.Duration(i)*time.Millisecond)), func() {})
		}
		for range 4 {
			require.Equal(t, 2, runs(t, all, "mail"))
		}
	})
}

func TestAOneTimeJobThatAllProcessesHaveRunsOnceForEachTime(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		all := processes(t, dsn, 3)
		soon := time.Now().Add(2 * time.Second)
		for i, p := range all {
			local := soon.In(time.FixedZone("", i*3600))
			p.add("launch", at(local, local.Add(3*time.Second)), func() {})
		}
		require.Equal(t, 1, runs(t, all, "launch"))
		require.Equal(t, 1, runs(t, all, "launch"))
	})
}

func TestServicesShareNoTicks(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		shop, billing := newProcess(t, testdb.Store(t, dsn), "shop"), newProcess(t, testdb.Store(t, dsn), "billing")
		shop.add("main.cleanUp", seldom, func() {})
		billing.add("main.cleanUp", seldom, func() {})
		require.NoError(t, shop.tick("main.cleanUp"))
		require.NoError(t, billing.tick("main.cleanUp"))
	})
}

func TestJobsThatCannotBeToldApartAreRefused(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p, task, later := processes(t, dsn, 1)[0], gocron.NewTask(func() {}), time.Now().Add(time.Hour)
		for _, when := range []gocron.JobDefinition{seldom, at(later)} {
			first, err := p.NewJob(when, task)
			require.NoError(t, err)
			_, err = p.NewJob(when, task)
			require.ErrorIs(t, err, gocronlock.ErrSameName)
			require.Len(t, p.Jobs(), 1)

			_, err = p.Update(first.ID(), when, task)
			require.NoError(t, err, "a job does not clash with itself")
			require.NoError(t, p.RemoveJob(first.ID()))
		}
	})
}

func TestAnUpdatedJobStillSharesItsTicks(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		all := reporting(t, dsn, 2)
		all[1].updateReport(all[1].job("report").ID())
		require.NoError(t, all[1].tick("report"))
		require.ErrorIs(t, all[0].tick("report"), gocronlock.ErrTickTaken)
	})
}

func TestAWrongSetUpIsRefusedAtOnce(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		db, _ := testdb.Open(t, dsn)
		store, tx := inkanstore.From(db), db.Begin()
		defer tx.Rollback()
		for want, locker := range map[string]*gocronlock.Locker{
			"store is nil":                      gocronlock.NewLocker(nil, "shop"),
			"name is empty":                     gocronlock.NewLocker(store, ""),
			inkanstore.ErrInvalidTTL.Error():    gocronlock.NewLocker(store, "shop", inkanstore.LockTTL(5)),
			inkanstore.ErrNotRegistered.Error(): gocronlock.NewLocker(inkanstore.From(nil), "shop"),
			inkanstore.ErrInTransaction.Error(): gocronlock.NewLocker(inkanstore.From(tx), "shop"),
		} {
			_, err := locker.NewScheduler()
			require.ErrorContains(t, err, want)
		}
	})
}

func TestNobodyRunsWithoutTheStore(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		db, plugin := testdb.Open(t, dsn)
		p := newProcess(t, inkanstore.From(db), "shop")
		p.add("report", seldom, func() {})
		require.NoError(t, plugin.Close())
		require.ErrorIs(t, p.tick("report"), inkanstore.ErrClosed)
		require.ErrorIs(t, p.reportNow(), inkanstore.ErrClosed)
	})
}
