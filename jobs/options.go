package jobs

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/queue"
)

const (
	defaultWorkers = 10
	maxDuration    = 5 * 365 * 24 * time.Hour
)

// Option configures a Manager.
type Option func(*config)

type config struct {
	settings    queue.Settings
	tableOption string
	workers     map[string]int
	streamLife  time.Duration
	origins     *http.CrossOriginProtection
}

// WithWorkers sets how many jobs of a queue one call of [Manager.Work] runs at
// once. The default is 10 for each queue, and 0 leaves a queue to other processes.
// Kinds are in [DefaultQueue] unless they name a [Queue].
func WithWorkers(queue string, n int) Option { return func(c *config) { c.workers[queue] = n } }

// WithLease sets how soon after its process dies a job runs again, or shows as
// failed if it is from Start. A database outage of over half that may end the
// running attempts too. The default is 30 s.
func WithLease(d time.Duration) Option { return func(c *config) { c.settings.Lease = d } }

// WithGrace sets how long running jobs have to finish once [Manager.Work] is told
// to stop. The default is 10 s.
func WithGrace(d time.Duration) Option { return func(c *config) { c.settings.Grace = d } }

// WithRetention sets how long a job's record is kept after it ends. The default
// is 24 hours. A queued job that has failed goes by [WithFailedRetention].
func WithRetention(d time.Duration) Option { return func(c *config) { c.settings.Retention = d } }

// WithFailedRetention sets how long a queued job that has failed for good is kept,
// to be looked at and retried. The default is 30 days.
func WithFailedRetention(d time.Duration) Option {
	return func(c *config) { c.settings.FailedRetention = d }
}

// WithProgressInterval sets the shortest time between two writes of a job's
// progress, however often it reports. The default is 250 ms.
func WithProgressInterval(d time.Duration) Option {
	return func(c *config) { c.settings.ProgressInterval = d }
}

// WithTable names the table of jobs. The package's second table has "_marks" after
// that name. The default is inkan_jobs, or if the plugin was given
// [inkanstore.WithTable], that name and "_jobs".
func WithTable(name string) Option { return func(c *config) { c.tableOption = name } }

// WithLogger sets where panics, and failures that no call returns, are logged.
// The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(c *config) { c.settings.Logger = logger } }

// WithCrossOriginProtection replaces the check on [Manager.Handler]'s cancel,
// for a page on another origin that is to be trusted.
func WithCrossOriginProtection(p *http.CrossOriginProtection) Option {
	return func(c *config) { c.origins = p }
}

func newConfig(opts []Option) (config, error) {
	c := config{workers: map[string]int{}, streamLife: defaultStreamLife, settings: queue.Settings{
		Lease: 30 * time.Second, Grace: 10 * time.Second, ProgressInterval: 250 * time.Millisecond,
		Retention: 24 * time.Hour, FailedRetention: 30 * 24 * time.Hour,
	}}
	for _, opt := range opts {
		if opt == nil {
			return c, fmt.Errorf("%w: a nil Option", ErrInvalid)
		}
		opt(&c)
	}
	problems := []error{
		checkDuration("WithLease", c.settings.Lease), checkDuration("WithProgressInterval", c.settings.ProgressInterval),
		checkDuration("WithRetention", c.settings.Retention), checkDuration("WithFailedRetention", c.settings.FailedRetention),
	}
	if c.settings.Grace != 0 {
		problems = append(problems, checkDuration("WithGrace", c.settings.Grace))
	}
	for queue, n := range c.workers {
		problems = append(problems, checkName("the queue of WithWorkers", queue), checkRange("WithWorkers", n, 0, 1<<20))
	}
	return c, errors.Join(problems...)
}

func (c *config) workersOf(queue string) int {
	if n, set := c.workers[queue]; set {
		return n
	}
	return defaultWorkers
}

func checkDuration(option string, d time.Duration) error {
	if d < time.Millisecond || d > maxDuration {
		return fmt.Errorf("jobs: %s(%v) is not between a millisecond and five years: %w", option, d, inkanstore.ErrInvalidTTL)
	}
	return nil
}

func checkRange(option string, n, least, most int) error {
	if n < least || n > most {
		return fmt.Errorf("%w: %s takes a number from %d to %d, not %d", ErrInvalid, option, least, most, n)
	}
	return nil
}

// storedWhole reports whether a row can have a name as it is.
func storedWhole(name string) bool {
	kept, err := stored("", name)
	return err == nil && name != "" && kept == name
}

func checkName(what, name string) error {
	if !storedWhole(name) {
		return fmt.Errorf("%w: %s must be 1 to 255 bytes of UTF-8 text, not %.40q", ErrInvalid, what, name)
	}
	return nil
}
