package jobs

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/queue"
)

// DefaultQueue is the queue of a kind that names no [Queue].
const DefaultQueue = "default"

const (
	defaultMaxAttempts = 20
	defaultTimeout     = 30 * time.Minute
	maxBackoff         = 6 * time.Hour
)

// KindOption is an option of [Define].
type KindOption interface{ applyToKind(*spec) error }

// EnqueueOption is an option of [Kind.Enqueue] and [Kind.Schedule].
type EnqueueOption interface{ applyToJob(*spec) error }

// CommonOption is both. Given to Define, it is the default for the kind's jobs.
type CommonOption interface {
	KindOption
	EnqueueOption
}

// spec is what the options set.
type spec struct {
	kind queue.Kind
	job  queue.Request
}

type option func(*spec) error

func (o option) applyToKind(s *spec) error { return o(s) }
func (o option) applyToJob(s *spec) error  { return o(s) }

var errNilOption = fmt.Errorf("%w: a nil option", ErrInvalid)

func apply[O comparable](s *spec, opts []O, one func(O, *spec) error) (err error) {
	for _, opt := range opts {
		if opt == *new(O) {
			return errNilOption
		}
		err = errors.Join(err, one(opt, s))
	}
	return err
}

// Queue puts a kind in a named queue, whose jobs have workers of their own; see [WithWorkers].
func Queue(name string) KindOption {
	return option(func(s *spec) error {
		s.kind.Queue, s.job.Queue = name, name
		return checkName("a queue's name", name)
	})
}

// Timeout sets when the context of each attempt ends. The default is 30 minutes, and 0 is never.
func Timeout(d time.Duration) KindOption {
	return option(func(s *spec) error {
		if s.kind.Timeout = d; d == 0 {
			return nil
		}
		return checkDuration("Timeout", d)
	})
}

// Backoff sets the pause after each failed attempt, the first being attempt 1. The
// default is [DefaultBackoff].
func Backoff(pause func(attempt int) time.Duration) KindOption {
	return option(func(s *spec) error {
		if s.kind.Backoff = func(attempt int) time.Duration { return min(pause(attempt), maxDuration) }; pause == nil {
			return fmt.Errorf("%w: Backoff needs a function", ErrInvalid)
		}
		return nil
	})
}

// DefaultBackoff is a second after the first attempt, and doubles up to six hours.
// Each pause is up to a quarter longer or shorter, at random, so that jobs which
// failed together do not come back together.
func DefaultBackoff(attempt int) time.Duration {
	pause := min(time.Second<<min(max(attempt-1, 0), 20), maxBackoff)
	return pause - pause/4 + rand.N(pause/2) //nolint:gosec // Jitter.
}

// MaxAttempts sets how often a job is tried before it has failed for good. The
// default is 20, which takes about a day and a half.
func MaxAttempts(n int) CommonOption {
	return option(func(s *spec) error {
		s.kind.MaxAttempts, s.job.MaxAttempts = int64(n), int64(n)
		return checkRange("MaxAttempts", n, 1, 1<<30)
	})
}

// Priority is from -100 to 100, and 0 by default. Of a queue's jobs that can run,
// the highest goes first, and of equals the one that was due first.
func Priority(n int) CommonOption {
	return option(func(s *spec) error {
		s.job.Priority = int64(n)
		return checkRange("Priority", n, -queue.MaxPriority, queue.MaxPriority)
	})
}

// Limit lets at most n jobs with this key run at once, over all processes and
// kinds. They start in the order of enqueueing, whatever their priorities. A job keeps
// its place while it waits to be retried, so with a limit of 1 the next one waits too.
func Limit(key string, n int) CommonOption {
	return option(func(s *spec) (err error) {
		s.job.Limit = int64(n)
		s.job.LimitKey, err = storedKey("Limit", key)
		return errors.Join(err, checkRange("Limit", n, 1, 10_000))
	})
}

// Unique enqueues the job only if no other of its kind with this key is scheduled,
// waiting or running. If one is, Enqueue returns that job's id, and no error.
func Unique(key string) EnqueueOption {
	return option(func(s *spec) (err error) {
		s.job.UniqueKey, err = storedKey("Unique", key)
		return err
	})
}

func storedKey(option, key string) (string, error) {
	if key == "" {
		return "", fmt.Errorf("%w: the key of %s is empty", ErrInvalid, option)
	}
	return stored("the key of "+option, key)
}

// ID gives the job an id of the app's choice, of up to 255 bytes. One that is taken is [ErrExists].
func ID(id string) EnqueueOption {
	return option(func(s *spec) error {
		if s.job.Chosen, s.job.ID = true, id; !storedWhole(id) {
			return fmt.Errorf("%w: a job's id must be 1 to 255 bytes of UTF-8 text", inkanstore.ErrInvalidKey)
		}
		return nil
	})
}

// Delay has the job run no sooner than d after the call, by the database's clock.
// Zero or less is now.
func Delay(d time.Duration) EnqueueOption {
	return option(func(s *spec) error {
		if s.job.At, s.job.Delay = (time.Time{}), max(d, 0); d > 100*365*24*time.Hour {
			return fmt.Errorf("%w: the job would be due in over a hundred years", ErrInvalid)
		}
		return nil
	})
}

// At has the job run no sooner than t. A time that has passed is now.
func At(t time.Time) EnqueueOption {
	return option(func(s *spec) error {
		err := Delay(time.Until(t)).applyToJob(s)
		if s.job.Delay > 0 {
			s.job.At = t
		}
		return err
	})
}
