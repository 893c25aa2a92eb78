package gocronlock

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/inkanstore/inkanstore"
)

const (
	// claimTTL clears away repeating jobs that are gone. It is no round period, so
	// that a claim does not expire just as a tick comes.
	claimTTL = 40*24*time.Hour + 17*time.Minute + 500*time.Millisecond
	// oneTimeTTL is how late a process may come to a OneTimeJob and still see that it has run.
	oneTimeTTL = 7 * 24 * time.Hour
)

// ErrTickTaken means that another process has taken this tick of the job. Gocron
// passes it to an AfterLockError listener.
var ErrTickTaken = errors.New("gocronlock: another process has taken this tick")

// claim is the last tick of a repeating job that any process took.
type claim struct {
	ID string    `json:"id"`
	At time.Time `json:"at"`
}

// jobLocker is the gocron.Locker of one job in one process.
type jobLocker struct {
	spec
	scheduler *scheduler
	ready     chan struct{} // closed once spec, job, oneTime and times are set
	job       gocron.Job
	oneTime   bool

	ran, ceded atomic.Uint64 // runs in this process, and those that it left to others

	mu     sync.Mutex  // guards the rest
	times  []time.Time // those of a OneTimeJob that have not been served
	seen   string      // the ID of the claim at this process's last tick, if it knows it
	since  time.Time   // when that was; with no ID, from when on it has missed no tick
	ticked bool        // since the scheduler started
}

// Lock takes the run that gocron is about to begin, or returns why it is skipped.
func (l *jobLocker) Lock(ctx context.Context, name string) (gocron.Lock, error) {
	select {
	case <-l.ready:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	lease, err := l.take(ctx)
	if errors.Is(err, ErrTickTaken) {
		l.ceded.Add(1)
	}
	if err != nil {
		logSkip(ctx, err, "job", name)
		return nil, err
	}
	l.ran.Add(1)
	return lease, nil
}

// take claims a tick before it locks. A lock alone would not do: a short job has
// unlocked before a slower process comes to the same tick.
func (l *jobLocker) take(ctx context.Context) (*inkanstore.Lease, error) {
	s, key := l.scheduler, "job:"+l.key
	var err error
	acquire := s.store.WaitLock // for a run that will not come again
	switch {
	case s.takeAsked(l.job.ID()):
	case l.limit > 0 && l.ceded.Load() > 0 && l.ceded.Load()+l.ran.Load() >= l.limit:
		err = ErrTickTaken // gocron counts only the runs in this process
	case l.oneTime:
		err = l.claimTime(ctx)
	default:
		acquire, err = s.store.Lock, l.claimTick(ctx, key)
	}
	if err != nil {
		return nil, err
	}
	return acquire(ctx, key, s.opts...)
}

// claimTime claims the time for which a OneTimeJob is due. If none is, the job was
// to start at once, and is this process's own.
func (l *jobLocker) claimTime(ctx context.Context) error {
	at, due := l.takeDue()
	if !due {
		return nil
	}
	added, err := l.scheduler.store.Add(ctx, fmt.Sprintf("at:%d:%s", at.UnixNano(), l.key), true, oneTimeTTL)
	if err == nil && !added {
		return ErrTickTaken
	}
	return err
}

// takeDue removes the latest time that has come, since gocron leaves out those that
// it was too late for. Failing that it takes one that is near, for an early timer.
func (l *jobLocker) takeDue() (at time.Time, due bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	past, _ := slices.BinarySearchFunc(l.times, now, time.Time.Compare)
	if past == 0 && (len(l.times) == 0 || l.times[0].Sub(now) > splay) {
		return at, false
	}
	i := max(past-1, 0)
	at = l.times[i]
	l.times = slices.Delete(l.times, i, i+1)
	return at, true
}

// claimTick claims a tick of a repeating job, whose times may differ between
// processes. Each remembers the claim that it saw at its last tick. If that still
// stands, nobody has taken this one. This needs neither the period nor equal clocks.
func (l *jobLocker) claimTick(ctx context.Context, key string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if started := l.scheduler.startedAt(); started.After(l.since) {
		l.seen, l.since, l.ticked = "", started, false
	}
	apart := splay
	if l.immediately && !l.ticked { // no tick of the schedule, so any run within a period stands for it
		apart = max(apart, periodOf(l.job))
	}
	l.ticked = true
	var last claim
	mine := claim{ID: rand.Text(), At: time.Now()}
	err := l.scheduler.store.Update(ctx, key, &last, claimTTL, func(found bool) error {
		if !found || l.isPast(last, apart) {
			last = mine
		}
		return nil
	})
	if err != nil {
		// Another process's claim of this tick must not pass for one of the next.
		l.seen, l.since = "", mine.At.Add(splay)
		return err
	}
	if l.seen, l.since = last.ID, mine.At; last.ID != mine.ID {
		return ErrTickTaken
	}
	_, err = l.scheduler.store.Expire(ctx, key, claimTTL)
	return err
}

// isPast reports whether a claim is for an earlier tick than the one at hand. A
// claim that this process knows nothing of must be older than apart.
func (l *jobLocker) isPast(c claim, apart time.Duration) bool {
	if l.seen != "" {
		return l.seen == c.ID
	}
	return c.At.Before(l.since) && time.Since(c.At) > apart
}
