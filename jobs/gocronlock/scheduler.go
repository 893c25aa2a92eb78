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

// ErrSameName means that a scheduler has a job of that name already, and that both
// repeat or are due at the same time. Give each its own with gocron.WithName.
var ErrSameName = errors.New("gocronlock: another job has this name; give each its own with gocron.WithName")

// scheduler gives each job a gocron.Locker of its own, and notes calls of RunNow.
type scheduler struct {
	gocron.Scheduler
	service

	adding sync.Mutex // so that of two jobs with one name, the second is refused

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
	inner, err := put(append([]gocron.JobOption{gocron.WithDistributedJobLocker(locker)}, opts...))
	if inner == nil { // also with no error, from an Update during Shutdown
		return nil, err
	}
	if slices.ContainsFunc(s.Scheduler.Jobs(), func(other gocron.Job) bool { return clash(inner, other) }) {
		_ = s.RemoveJob(inner.ID()) // fails only if it has gone already
		return nil, fmt.Errorf("%w: %q is not scheduled", ErrSameName, inner.Name())
	}
	locker.id = inner.ID()
	locker.times, locker.oneTime = oneTimes(inner)
	close(locker.ready)
	return job{inner, s}, nil
}

// clash reports whether two jobs would take each other's ticks.
func clash(a, b gocron.Job) bool {
	if a.ID() == b.ID() || a.Name() != b.Name() {
		return false
	}
	aTimes, aOnce := oneTimes(a)
	bTimes, bOnce := oneTimes(b)
	return !aOnce && !bOnce || slices.ContainsFunc(aTimes, func(t time.Time) bool { return slices.ContainsFunc(bTimes, t.Equal) })
}

// oneTimes returns the times of a OneTimeJob, in order. A start at once is not among them.
func oneTimes(j gocron.Job) (times []time.Time, ok bool) {
	schedule, ok := j.Schedule().(gocron.OneTimeJobSchedule)
	return slices.Clone(schedule.StartAt), ok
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
