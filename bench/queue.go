package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"path"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/inkanstore/inkanstore/jobs"
)

// queuePool is a process's connections, unless it has more callers.
const queuePool = 25

func queueExperiments() (all []experiment) {
	add := func(name, compare string, p pace, enter entrance) {
		all = append(all, experiment{
			name: "queue/" + name, engine: onPostgres, contenders: []string{byPlugin, byRiver, byPluginOnMySQL},
			compare: compare, against: byRiver, pace: p, enter: enter,
		})
	}
	for _, callers := range []int{1, 64} {
		add("enqueue/"+setting{Callers: callers}.label(), "rate", usualPace, enqueueing(callers))
	}
	add("enqueue to start", "ms", pace{3, 500 * time.Millisecond}, enqueueToStart)
	all = append(all, experiment{name: "queue/idle", contenders: []string{byPlugin}, pace: pace{1, 4 * time.Second}, enter: idleWorker})
	for _, workers := range []int{100, 2000} {
		add(fmt.Sprintf("drain/%d workers", workers), "rate", pace{rounds: 3}, draining(workers))
	}
	for _, c := range crowds {
		all = append(all, claiming(onPostgres, c.name, c))
	}
	// MySQL is too slow to fill for a row of each.
	return append(all, claiming("", "of all sorts", crowds...))
}

func enqueueing(callers int) entrance {
	return func(ctx context.Context, l *lab, contender string, open *closers) (round, error) {
		q, err := l.openQueue(ctx, contender, staff{workers: 1, connections: max(callers, queuePool)}, open)
		return func(ctx context.Context, length time.Duration) (figures, error) {
			s, err := shift{Limit: math.MaxInt32, Length: length}.run(ctx, list(callers, func(int) *caller { return new(caller) }),
				func(ctx context.Context, _ *caller) error { return q.enqueue(ctx, errand{}) })
			return figures{"rate": float64(len(s.Latencies)) / time.Duration(s.End-s.Start).Seconds()}, err
		}, err
	}
}

// stint works a queue until a number of jobs have started.
type stint struct {
	started atomic.Int64
	// waits has each job's time since it was sent.
	waits       []time.Duration
	first, last time.Time
	stop        context.CancelFunc
}

func (s *stint) run(e errand) {
	now, n := time.Now(), int(s.started.Add(1))
	if n == 1 {
		s.first = now
	}
	if n <= len(s.waits) {
		s.waits[n-1] = now.Sub(time.Unix(0, e.Sent))
	}
	if n == len(s.waits) {
		s.last = now
		s.stop()
	}
}

func (s *stint) work(ctx context.Context, q jobQueue, n int) error {
	working, stop := context.WithCancel(ctx)
	defer stop()
	*s = stint{waits: make([]time.Duration, n), stop: stop}
	return errors.Join(q.work(working), ctx.Err())
}

// draining times a full queue from its first job's start until its last job's success is recorded.
func draining(workers int) entrance {
	return func(ctx context.Context, l *lab, contender string, open *closers) (round, error) {
		s, n := new(stint), l.scaled(30_000)
		q, err := l.openQueue(ctx, contender, staff{workers, queuePool, s.run}, open)
		return func(ctx context.Context, _ time.Duration) (figures, error) {
			if err := q.refill(ctx, n); err != nil {
				return nil, err
			}
			runtime.GC()
			if err := s.work(ctx, q, n); err != nil {
				return nil, err
			}
			took := time.Since(s.first)
			recorded, err := q.succeeded(ctx)
			return figures{"rate": float64(n) / took.Seconds()}, must(recorded == n, err)
		}, err
	}
}

// enqueueToStart enqueues 50 jobs a second, unevenly so that no poller can keep in step.
func enqueueToStart(ctx context.Context, l *lab, contender string, open *closers) (round, error) {
	const pause = 20 * time.Millisecond
	s := new(stint)
	sender, err := l.openQueue(ctx, contender, staff{workers: 1, connections: queuePool}, open)
	if err != nil {
		return nil, err
	}
	worker, err := l.openQueue(ctx, contender, staff{10, queuePool, s.run}, open)
	return func(ctx context.Context, length time.Duration) (figures, error) {
		// The first jobs only get the flow going.
		lead, timed := l.scaled(5), 1+int(length/pause)
		both, ctx := errgroup.WithContext(ctx)
		both.Go(func() error { return s.work(ctx, worker, lead+timed) })
		both.Go(func() (err error) {
			for i := 0; i < lead+timed && err == nil; i++ {
				time.Sleep(pause/2 + rand.N(pause))
				err = sender.enqueue(ctx, errand{time.Now().UnixNano()})
			}
			return err
		})
		err := both.Wait()
		return figures{"ms": milliseconds(median(s.waits[lead:])), "slowest_ms": milliseconds(slices.Max(s.waits[lead:]))}, err
	}, err
}

// idleWorker counts a worker's statements once it has had no job for half a round.
func idleWorker(ctx context.Context, l *lab, _ string, open *closers) (round, error) {
	s := new(stint)
	q, err := l.openQueue(ctx, byPluginOnMySQL, staff{100, queuePool, s.run}, open)
	return func(ctx context.Context, length time.Duration) (figures, error) {
		both, ctx := errgroup.WithContext(ctx)
		both.Go(func() error { return s.work(ctx, q, 2) })
		first := q.enqueue(ctx, errand{})
		time.Sleep(length / 2)
		statements, err := l.count(ctx, statementsRun, func() error { time.Sleep(length); return nil })
		// A worker that had given up would be quiet too, so it must now run another job.
		both.Go(func() error { return errors.Join(first, err, q.enqueue(ctx, errand{})) })
		return figures{"statements_a_second": statements / length.Seconds()}, both.Wait()
	}, err
}

// crowd is a sort of job that a claim should not have to pass over.
type crowd struct {
	name string
	opts []jobs.EnqueueOption
	// settles is set if a worker must see the job before it is of that sort.
	settles bool
}

// crowds ends with the one that settling another would run.
var crowds = []crowd{
	{"finished", nil, true},
	{"blocked by their key", []jobs.EnqueueOption{jobs.Limit("busy", 1)}, true},
	{"delayed", []jobs.EnqueueOption{jobs.Delay(ttl)}, false},
	{"waiting", nil, false},
}

// fill shares n jobs among some crowds, behind one that has the busy key and that nobody runs.
func (q *pluginQueue) fill(ctx context.Context, n int, among []crowd) error {
	_, err := jobs.Define[errand](q.manager, "holder", nil).Enqueue(ctx, errand{}, jobs.Limit("busy", 1))
	for _, c := range among {
		if err == nil {
			_, err = q.errands.Enqueue(ctx, errand{}, c.opts...)
		}
		if err == nil && c.settles {
			_, err = q.manager.RunDue(ctx)
		}
		if err == nil {
			err = q.copyLast(ctx, n/len(among)-1)
		}
	}
	return err
}

// claiming has one worker run urgent jobs of the crowds' kind, which takes a claim for each.
func claiming(engine, name string, among ...crowd) experiment {
	return experiment{
		name: path.Join(engine, "queue/claim", name), engine: engine, contenders: []string{"million", "thousand"},
		compare: "ms", against: "thousand", pace: pace{rounds: 5},
		enter: func(ctx context.Context, l *lab, contender string, open *closers) (round, error) {
			s, urgent := new(stint), l.scaled(100)
			q, err := openPluginQueue(l.serverOf(byPlugin, engine).address, contender, staff{1, queuePool, s.run}, open)
			if err != nil {
				return nil, err
			}
			return func(ctx context.Context, _ time.Duration) (figures, error) {
				for range urgent {
					if _, err := q.errands.Enqueue(ctx, errand{}, jobs.Priority(1)); err != nil {
						return nil, err
					}
				}
				err := s.work(ctx, q, urgent)
				return figures{"ms": milliseconds(s.last.Sub(s.first)) / float64(urgent-1)}, err
			}, q.fill(ctx, l.scaled(map[string]int{"million": 1_000_000, "thousand": 1000}[contender]), among)
		},
	}
}
