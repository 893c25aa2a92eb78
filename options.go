package inkanstore

import (
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/keys"
)

// MaxValueSize is the most bytes of JSON that a value or message may have.
const MaxValueSize = 16 << 20

// Option configures a [Plugin]. An invalid one makes db.Use fail.
type Option func(*config)

type config = core.Config

func newConfig(opts []Option) config {
	c := config{
		Prefix: "inkan:", AutoMigrate: true, MaxValue: MaxValueSize, Engine: core.EngineFor,
		Sweep: time.Minute, Poll: 100 * time.Millisecond, Retention: time.Minute,
	}
	for table, model := range models {
		c.Tables[table] = model.TableName()
	}
	for _, opt := range opts {
		opt(&c)
	}
	return c
}

// WithTable names the table of keys and values. The default is inkan_store.
func WithTable(name string) Option { return func(c *config) { c.Tables[core.StoreTable] = name } }

// WithEventsTable names the table of messages. The default is inkan_events.
func WithEventsTable(name string) Option {
	return func(c *config) { c.Tables[core.EventsTable] = name }
}

// WithLocksTable names the table of locks. The default is inkan_locks.
func WithLocksTable(name string) Option { return func(c *config) { c.Tables[core.LocksTable] = name } }

// WithPrefix sets what goes before every key, channel and lock name. A missing
// final colon is added, and "" is no prefix. The default is "inkan:".
func WithPrefix(prefix string) Option { return func(c *config) { c.Prefix = prefix } }

// WithAutoMigrate says whether db.Use creates missing tables, as it does by
// default. It checks the tables either way, and never alters one.
func WithAutoMigrate(on bool) Option { return func(c *config) { c.AutoMigrate = on } }

// WithSweepInterval sets the pause between background sweeps; 0 turns them off.
// The default is a minute.
func WithSweepInterval(d time.Duration) Option { return func(c *config) { c.Sweep = d } }

// WithPollInterval sets the longest pause between polls while somebody
// subscribes or waits for a lock. The default is 100 ms.
func WithPollInterval(d time.Duration) Option { return func(c *config) { c.Poll = d } }

// WithRetention sets how long messages are kept after they commit, which is the
// longest outage that a subscriber rides out. Give every process on a table the
// same. The default is a minute.
func WithRetention(d time.Duration) Option { return func(c *config) { c.Retention = d } }

// WithMaxValueSize lowers the limit on a value or message from [MaxValueSize].
func WithMaxValueSize(bytes int) Option { return func(c *config) { c.MaxValue = bytes } }

// WithObserver sets the function that is told of each operation and each
// background failure. Without one, background failures go to GORM's logger.
func WithObserver(observer Observer) Option {
	return func(c *config) {
		if c.Observer = nil; observer != nil {
			c.Observer = observer.tell
		}
	}
}

// WithBackgroundPool gives renewal, polling and sweeping a pool of their own,
// for an app whose pool runs full. It must reach the primary that holds the
// tables. Closing it is up to the app.
func WithBackgroundPool(pool *sql.DB) Option { return func(c *config) { c.Background = pool } }

var tableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,63}$`)

// checkConfig validates the options, and returns the keys' prefix.
func checkConfig(c config) (keys.Space, error) {
	space, err := keys.Space{}.WithPrefix(c.Prefix)
	problems := []error{err}
	need := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf("inkanstore: "+format, args...))
		}
	}
	for table, option := range [core.TableCount]string{"WithTable", "WithEventsTable", "WithLocksTable"} {
		name := c.Tables[table]
		need(tableName.MatchString(name), "%s(%q): a table's name must match %s", option, name, tableName)
		for _, earlier := range c.Tables[:table] {
			need(!strings.EqualFold(name, earlier), "%s(%q): the three tables need three names", option, name)
		}
	}
	need(c.Sweep == 0 || c.Sweep >= time.Millisecond, "WithSweepInterval(%v): must be 0, or at least 1ms", c.Sweep)
	need(c.Poll >= time.Millisecond && c.Poll <= core.MaxTTL, "WithPollInterval(%v): must be from 1ms to ten years", c.Poll)
	need(c.Retention >= 100*time.Millisecond && c.Retention <= core.MaxTTL, "WithRetention(%v): must be from 100ms to ten years", c.Retention)
	need(c.MaxValue > 0 && c.MaxValue <= MaxValueSize, "WithMaxValueSize(%d): must be from 1 to %d", c.MaxValue, MaxValueSize)
	return space, errors.Join(problems...)
}
