package jobs

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/inkanstore/inkanstore/internal/queue"
)

// Schedule has [Manager.Work] enqueue a job with args at each tick of a cron
// expression, such as "0 6 * * MON-FRI", "@daily" or "@every 10m". A sixth field
// in front is the second. The times are in zone, and nil is UTC.
//
// Processes that give a kind's schedule the same name share it, and each tick is
// enqueued once. If ticks pass while none of them works, only the latest is
// enqueued, when one starts. A new or changed schedule begins with its next tick.
//
// A time of day that daylight saving repeats has one tick, the first. One that it
// skips has its tick when the clocks change. A schedule for every hour goes on evenly.
func (k *Kind[T]) Schedule(name, expression string, zone *time.Location, args T, opts ...EnqueueOption) error {
	m := k.manager
	c, err := m.conn(context.Background(), m.store)
	if err != nil {
		return err
	}
	r, err := k.request(c, args, opts)
	if err != nil {
		return err
	}
	next, err := parseSchedule(expression, zone)
	m.mu.Lock()
	defer m.mu.Unlock()
	switch key := [2]string{k.Name(), name}; {
	case err != nil:
		return fmt.Errorf("%w: schedule %q: %w", ErrInvalid, name, err)
	case r.Chosen || !r.At.IsZero():
		return fmt.Errorf("%w: schedule %q: ID and At would be the same for every tick", ErrInvalid, name)
	case m.schedules[key]:
		return fmt.Errorf("%w: kind %q has two schedules named %q", ErrInvalid, k.Name(), name)
	default:
		m.schedules[key] = true
	}
	rule := fmt.Sprint(strings.Fields(expression), zone)
	m.plan.AddSchedule(&queue.Schedule{Name: name, Rule: rule, Next: next, Request: *r})
	return nil
}

// parseSchedule returns the function that gives the first tick after a time.
func parseSchedule(expression string, zone *time.Location) (func(time.Time) time.Time, error) {
	expression = strings.Join(strings.Fields(expression), " ")
	if strings.Contains(expression, "TZ=") {
		return nil, fmt.Errorf("%q has a time zone in it; give that as the zone", expression)
	}
	if text, ok := strings.CutPrefix(expression, "@every "); ok {
		period, err := time.ParseDuration(text)
		if err == nil && (period < time.Second || period%time.Millisecond != 0) {
			err = fmt.Errorf("%q needs a period of a second or more, in whole milliseconds", expression)
		}
		// Counted from a fixed time, so that all processes agree.
		return func(t time.Time) time.Time { return t.Truncate(period).Add(period) }, err
	}
	parsed, err := parseCron(expression)
	if err != nil {
		return nil, err
	}
	spec := parsed.(*cron.SpecSchedule) //nolint:forcetypeassert // Only @every is not.
	if spec.Location = time.UTC; zone == nil {
		zone = time.UTC
	}
	next := func(t time.Time) time.Time { return nextOnWall(spec, zone, t) }
	// From a fixed time, since the search ends after five years, and 2100 has no leap day.
	if next(time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return nil, fmt.Errorf("%q has no tick, ever", expression)
	}
	return next, nil
}

// nextOnWall returns the first tick after t of a schedule that is read off a zone's wall clock.
// It goes through the periods in which the zone's offset stays the same.
func nextOnWall(spec *cron.SpecSchedule, zone *time.Location, t time.Time) time.Time {
	const allHours = 1<<24 - 1
	hourly := spec.Hour&allHours == allHours
	offset := func(t time.Time) time.Duration {
		_, seconds := t.In(zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	for at := t; ; {
		start, end := at.In(zone).ZoneBounds()
		if !end.IsZero() && !end.After(at) { // far ahead, Go ends a leap year's last period a day early
			end = end.Add(24 * time.Hour)
		}
		from := t
		if t.Before(start) {
			from = start.Add(-time.Second)
		}
		shown := from.Add(offset(at)) // what the clock shows, as if in UTC
		if before := start.Add(-time.Second); !hourly && !start.IsZero() {
			// Go on from where the clock was before it changed: over a gap, and past what it repeats.
			if reached := before.Add(offset(before)); t.Before(start) || reached.After(shown) {
				shown = reached
			}
		}
		next := spec.Next(shown.UTC())
		if next.IsZero() {
			return next
		}
		if next = next.Add(-offset(at)); next.Before(start) {
			return start
		} else if end.IsZero() || next.Before(end) {
			return next
		}
		at = end
	}
}
