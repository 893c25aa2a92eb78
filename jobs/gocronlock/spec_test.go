package gocronlock_test

import (
	"context"
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/jobs/gocronlock"
)

func (p *process) addTask(when gocron.JobDefinition, task gocron.Task, opts ...gocron.JobOption) gocron.Job {
	p.t.Helper()
	job, err := p.NewJob(when, task, append(opts, p.listeners())...)
	require.NoError(p.t, err)
	return job
}

func remind(context.Context, ...any) {}

func TestWhichRepeatingJobsAreTheSame(t *testing.T) {
	type tenant struct {
		name string
		pool *int
	}
	each(t, func(t *testing.T, dsn string) {
		all, taken := processes(t, dsn, 2), gocronlock.ErrTickTaken
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for name, c := range map[string]struct {
			args [2][]any
			opts []gocron.JobOption
			want error
		}{
			"strings":    {args: [2][]any{{"alice"}, {"bob"}}},
			"numbers":    {args: [2][]any{{1}, {2}}},
			"slices":     {args: [2][]any{{[]int{1, 2}, []int{3}}, {[]int{1}, []int{2, 3}}}},
			"structs":    {args: [2][]any{{tenant{"a", nil}}, {tenant{"b", nil}}}},
			"equal":      {args: [2][]any{{"carol", 1.5, true}, {"carol", 1.5, true}}, want: taken},
			"pointers":   {args: [2][]any{{new(int), tenant{"c", new(int)}}, {new(int), tenant{"c", new(int)}}}, want: taken},
			"contexts":   {args: [2][]any{{context.Background(), "dave"}, {ctx, "dave"}}, want: taken},
			"the clock":  {args: [2][]any{{"erin", time.Now()}, {"erin", time.Now().Add(1)}}, want: taken},
			"a name set": {args: [2][]any{{"host1"}, {"host2"}}, opts: []gocron.JobOption{gocron.WithName("report")}, want: taken},
		} {
			for i, want := range []error{nil, c.want} {
				require.NoError(t, gocronlock.Tick(all[i].addTask(seldom, gocron.NewTask(remind, c.args[i]...), c.opts...)))
				require.ErrorIs(t, all[i].outcome("report"), want, name)
			}
		}
		_, err := all[0].NewJob(seldom, gocron.NewTask(remind, "alice"))
		require.ErrorIs(t, err, gocronlock.ErrSameName)
	})
}

func TestOneTimeJobsAreToldApartByTheirArguments(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		all := processes(t, dsn, 4)
		soon := at(time.Now().Add(2 * time.Second))
		for i, user := range []string{"alice", "bob", "carol", "alice"} {
			all[i].addTask(soon, gocron.NewTask(remind, t.Context(), user))
		}
		require.Equal(t, 3, runs(t, all, "any"))

		later, task := at(time.Now().Add(time.Hour)), gocron.NewTask(remind, new(string))
		_, err := all[0].NewJob(later, task)
		require.ErrorIs(t, err, gocronlock.ErrNeedsName)
		all[0].addTask(later, task, gocron.WithName("remind:alice"))
	})
}

func TestJobsWithOtherArgumentsRunSideBySide(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p, began := processes(t, dsn, 1)[0], make(chan int, 4)
		for user := range cap(began) {
			p.addTask(gocron.OneTimeJob(gocron.OneTimeJobStartImmediately()), gocron.NewTask(func(ctx context.Context, user int) {
				began <- user
				<-ctx.Done()
			}, user))
		}
		require.Eventually(t, func() bool { return len(began) == cap(began) }, time.Minute, 10*time.Millisecond)
	})
}

func TestAnImmediateStartRunsOnceAPeriod(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		begin := func(p *process, name string, when gocron.JobDefinition) error {
			p.addTask(when, gocron.NewTask(remind), gocron.WithName(name), gocron.WithStartAt(gocron.WithStartImmediately()))
			return p.outcome(name)
		}
		all := processes(t, dsn, 3)
		for i, want := range []error{nil, gocronlock.ErrTickTaken, gocronlock.ErrTickTaken} {
			require.ErrorIs(t, begin(all[i], "hourly", seldom), want)
			require.ErrorIs(t, begin(all[i], "yearly", gocron.CronJob("0 0 1 1 *", false)), want)
			time.Sleep(pastTheSplay)
		}
		require.NoError(t, all[2].tick("hourly"), "the next tick is not lost")
		require.ErrorIs(t, all[0].tick("hourly"), gocronlock.ErrTickTaken)

		time.Sleep(time.Second)
		require.NoError(t, begin(processes(t, dsn, 1)[0], "hourly", gocron.DurationJob(time.Second)), "a period has passed")
	})
}

func TestLimitedRunsAreCountedAcrossProcesses(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		all := processes(t, dsn, 2)
		for _, p := range all {
			p.addTask(seldom, gocron.NewTask(remind), gocron.WithName("report"), gocron.WithLimitedRuns(3))
		}
		for round, want := range []error{nil, nil, nil, gocronlock.ErrTickTaken, gocronlock.ErrTickTaken} {
			require.ErrorIs(t, all[round%2].tick("report"), want)
			require.ErrorIs(t, all[1-round%2].tick("report"), gocronlock.ErrTickTaken)
		}
	})
}
