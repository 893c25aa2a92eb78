package gocronlock_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/internal/testproc"
	"github.com/inkanstore/inkanstore/jobs/gocronlock"
)

const (
	period = 2 * time.Second
	// apart is far longer than the job, which has unlocked when the next process ticks.
	apart     = 100 * time.Millisecond
	leaderTTL = 3 * time.Second
)

// verdicts prints, for each of gocron's ticks, whether the job ran.
type verdicts struct{}

func (verdicts) IncrementJob(_ uuid.UUID, _ string, _ []string, status gocron.JobStatus) {
	fmt.Println(status)
}
func (verdicts) RecordJobTiming(_, _ time.Time, _ uuid.UUID, _ string, _ []string) {}

// schedulerRole runs a job of 1 ms in real gocron, from the time that it is sent.
func schedulerRole(args []string) error {
	db, _, err := testdb.Connect(args[0])
	if err != nil {
		return err
	}
	store := inkanstore.From(db)
	create, opts := gocronlock.NewLocker(store, "shop").NewScheduler, []gocron.SchedulerOption{gocron.WithMonitor(verdicts{})}
	if args[1] == "elector" {
		elector := gocronlock.NewElector(store, "shop", inkanstore.LockTTL(leaderTTL))
		create, opts = gocron.NewScheduler, append(opts, gocron.WithDistributedElector(elector))
	}
	scheduler, err := create(opts...)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	start, err := time.Parse(time.RFC3339Nano, testproc.Next())
	if err != nil {
		return err
	}
	_, err = scheduler.NewJob(gocron.DurationJob(period), gocron.NewTask(time.Sleep, time.Millisecond),
		gocron.WithName("report"), gocron.WithStartAt(gocron.WithStartDateTime(start)))
	if err != nil {
		return err
	}
	scheduler.Start()
	testproc.Next()
	return scheduler.Shutdown()
}

func startThree(t *testing.T, dsn, kind string) (children []*testproc.Child) {
	for range 3 {
		children = append(children, testproc.Start(t, "scheduler", dsn, kind))
	}
	for _, child := range children {
		require.Equal(t, "ready", child.Line())
	}
	start := time.Now().Add(period)
	for i, child := range children {
		child.Send(start.Add(time.Duration(i) * apart).Format(time.RFC3339Nano))
	}
	return children
}

// runners waits for the next tick, and returns which children ran the job.
func runners(children []*testproc.Child) (ran []int) {
	for i, child := range children {
		if child.Line() == string(gocron.Success) {
			ran = append(ran, i)
		}
	}
	return ran
}

func TestThreeProcessesRunAJobOnceATick(t *testing.T) {
	// A dead leader's lock costs the ticks within its TTL; a Locker misses none.
	for kind, mayMiss := range map[string]int{"locker": 0, "elector": int(leaderTTL/period) + 1} {
		t.Run(kind, func(t *testing.T) {
			each(t, func(t *testing.T, dsn string) {
				children := startThree(t, dsn, kind)
				var ran []int
				for range 3 {
					ran = runners(children)
					require.Len(t, ran, 1)
				}

				children[ran[0]].Kill()
				children = slices.Delete(children, ran[0], ran[0]+1)
				ran = runners(children)
				for missed := 0; len(ran) == 0 && missed < mayMiss; missed++ {
					ran = runners(children)
				}
				assert.Len(t, ran, 1)
				assert.Len(t, runners(children), 1)
			})
		})
	}
}
