package queue

import (
	"context"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Schedule enqueues a job at each of its ticks.
type Schedule struct {
	Name string
	// Rule is the same for schedules that have the same ticks.
	Rule string
	// Next returns the first tick after a time, or the zero time.
	Next func(time.Time) time.Time
	// Request lacks only its id and its tick.
	Request Request
}

// latest returns the last tick in (after, until], or the zero time. It looks
// back over spans that double, so a long gap takes few steps.
func (s *Schedule) latest(after, until time.Time) (tick time.Time) {
	for back, from := time.Second, until; tick.IsZero() && from.After(after); back *= 2 {
		if from = until.Add(-back); from.Before(after) {
			from = after
		}
		for next := s.Next(from); !next.IsZero() && !next.After(until); next = s.Next(next) {
			tick = next
		}
	}
	return tick
}

// tick enqueues the schedule's latest tick unless that has been done, and returns the time until its next.
//
// The schedule's mark has the time up to which ticks have been dealt with. It
// commits with the job, so each tick is enqueued once.
func (t *Table) tick(ctx context.Context, c run.Conn, s *Schedule) (pause time.Duration, err error) {
	name := markName("schedule", s.Request.Scope, s.Request.Kind, s.Name)
	err = t.transact(ctx, c, func(ctx context.Context, c run.Conn) error {
		mark, err := t.rows.TakeMark(ctx, c, engine.Mark{Name: name})
		if err != nil {
			return err
		}
		now := time.UnixMilli(mark.Now + mark.Ahead)
		if pause = time.Hour; !s.Next(now).IsZero() {
			pause = min(s.Next(now).Sub(now), pause)
		}
		// A rule that is new, or has changed, has missed nothing. Its own mark has when it was first seen.
		rule := markName("rule", s.Request.Scope, s.Request.Kind, s.Name+"\x00"+s.Rule)
		since, err := t.rows.TakeMark(ctx, c, engine.Mark{Name: rule, Number: now.UnixMilli()})
		if err != nil {
			return err
		}
		tick := s.latest(time.UnixMilli(max(mark.Number, since.Number)), now)
		if tick.IsZero() {
			return nil
		}
		r := s.Request
		r.ID, r.Noted.Tick = NewID(), tick.UnixMilli()
		if _, err := t.insertUnique(ctx, c, &r); err != nil {
			return err
		}
		return t.rows.SetMark(ctx, c, name, now.UnixMilli())
	})
	return pause, err
}
