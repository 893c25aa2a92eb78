package gocronlock

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"
)

// ErrSameName means that a scheduler has a job that matches this one, and that both
// repeat or are due at the same time. Give each its own with gocron.WithName.
var ErrSameName = errors.New("gocronlock: another job has this name; give each its own with gocron.WithName")

// ErrNeedsName means that a OneTimeJob for a given time has no name, and has an
// argument, such as a pointer, that cannot be compared with another process's.
var ErrNeedsName = errors.New("gocronlock: a pointer, map or time among a one-time job's arguments cannot be compared between processes; " +
	"name the job with gocron.WithName, as in \"remind:alice\"")

// scheduler gives each job a gocron.Locker of its own, and notes calls of RunNow.
type scheduler struct {
	gocron.Scheduler
	service

	adding sync.Mutex           // so that of two jobs that match, the second is refused
	keys   map[uuid.UUID]string // each job's spec.key; guarded by adding

	mu      sync.Mutex        // guards the rest
	asked   map[uuid.UUID]int // by job, calls of RunNow that have not begun to run
	started time.Time
}

func newScheduler(inner gocron.Scheduler, s service) *scheduler {
	return &scheduler{Scheduler: inner, service: s, asked: map[uuid.UUID]int{}}
}

func (s *scheduler) Start() {
	s.mu.Lock()
	s.started = time.Now()
	s.mu.Unlock()
	s.Scheduler.Start()
}

func (s *scheduler) startedAt() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.started
}

func (s *scheduler) Jobs() []gocron.Job {
	all := s.Scheduler.Jobs()
	for i, inner := range all {
		all[i] = job{inner, s}
	}
	return all
}

func (s *scheduler) NewJob(when gocron.JobDefinition, task gocron.Task, opts ...gocron.JobOption) (gocron.Job, error) {
	return s.add(opts, func(opts []gocron.JobOption) (gocron.Job, error) { return s.Scheduler.NewJob(when, task, opts...) })
}

func (s *scheduler) Update(id uuid.UUID, when gocron.JobDefinition, task gocron.Task, opts ...gocron.JobOption) (gocron.Job, error) {
	return s.add(opts, func(opts []gocron.JobOption) (gocron.Job, error) { return s.Scheduler.Update(id, when, task, opts...) })
}

// add has put make a job, with a locker among its options. Gocron tells the job's
// name and times only afterwards, and the locker waits until then.
func (s *scheduler) add(opts []gocron.JobOption, put func([]gocron.JobOption) (gocron.Job, error)) (gocron.Job, error) {
	s.adding.Lock()
	defer s.adding.Unlock()
	locker := &jobLocker{scheduler: s, ready: make(chan struct{}), since: time.Now()}
	inner, err := put(slices.Concat([]gocron.JobOption{gocron.WithDistributedJobLocker(locker)}, opts, []gocron.JobOption{locker.reader()}))
	if inner == nil { // also with no error, from an Update during Shutdown
		return nil, err
	}
	locker.job = inner
	locker.times, locker.oneTime = oneTimes(inner)
	if err := s.admit(locker); err != nil {
		_ = s.RemoveJob(inner.ID()) // fails only if it has gone already
		return nil, fmt.Errorf("%w: %q is not scheduled", err, inner.Name())
	}
	close(locker.ready)
	return job{inner, s}, nil
}

// admit notes a new job's key, unless the job might be taken for another.
func (s *scheduler) admit(l *jobLocker) error {
	if l.vague && len(l.times) > 0 {
		return ErrNeedsName
	}
	keys := map[uuid.UUID]string{} // anew, without the jobs that have gone
	for _, other := range s.Scheduler.Jobs() {
		id := other.ID()
		if keys[id] = s.keys[id]; id != l.job.ID() && keys[id] == l.key && clash(l.job, other) {
			return ErrSameName
		}
	}
	keys[l.job.ID()], s.keys = l.key, keys
	return nil
}

// clash reports whether two jobs with one key would take each other's ticks.
func clash(a, b gocron.Job) bool {
	aTimes, aOnce := oneTimes(a)
	bTimes, bOnce := oneTimes(b)
	return !aOnce && !bOnce || slices.ContainsFunc(aTimes, func(t time.Time) bool { return slices.ContainsFunc(bTimes, t.Equal) })
}

// oneTimes returns the times of a OneTimeJob, in order. A start at once is not among them.
func oneTimes(j gocron.Job) (times []time.Time, ok bool) {
	schedule, ok := j.Schedule().(gocron.OneTimeJobSchedule)
	return slices.Clone(schedule.StartAt), ok
}

// periodOf returns the time between a repeating job's ticks, or 0 if it has too few left.
func periodOf(j gocron.Job) time.Duration {
	if schedule, ok := j.Schedule().(gocron.DurationJobSchedule); ok {
		return schedule.Duration
	}
	runs, _ := j.NextRuns(3) // the first is the start, which may be off the schedule
	if len(runs) < 2 {
		return 0
	}
	return runs[len(runs)-1].Sub(runs[len(runs)-2])
}

// takeAsked reports whether a call of RunNow was waiting, and counts it as served.
// If a tick comes at the same moment the two may swap, and each still counts once.
func (s *scheduler) takeAsked(id uuid.UUID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	waiting := s.asked[id]
	if s.asked[id] = waiting - 1; waiting <= 1 {
		delete(s.asked, id)
	}
	return waiting > 0
}

// job is a gocron.Job whose RunNow is not taken for a tick.
type job struct {
	gocron.Job
	scheduler *scheduler
}

func (j job) RunNow() error {
	j.scheduler.mu.Lock()
	j.scheduler.asked[j.ID()]++
	j.scheduler.mu.Unlock()
	err := j.Job.RunNow()
	if err != nil {
		j.scheduler.takeAsked(j.ID())
	}
	return err
}
