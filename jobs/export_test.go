package jobs

import "time"

// WithStreamLife replaces the time after which an event stream ends.
func WithStreamLife(d time.Duration) Option { return func(c *config) { c.streamLife = d } }

// ParseSchedule returns the function that gives a schedule's next tick.
var ParseSchedule = parseSchedule
