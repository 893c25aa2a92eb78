package queue

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/group"
)

// untilShutdown returns ctx, but ended too when the plugin's Shutdown or Close begins.
func (t *Table) untilShutdown(ctx context.Context) (context.Context, context.CancelFunc) {
	return group.Trailing(ctx, t.core.Locks.Open(), 0)
}

// Work runs jobs until ctx ends, or until the plugin shuts down: then it returns ErrClosed.
func (t *Table) Work(given context.Context, plan *Plan) error {
	ctx, cancel := t.untilShutdown(given)
	defer cancel()
	cl := t.newClaimer(plan)
	t.workers.Store(cl.worker, true)
	defer t.workers.Delete(cl.worker)
	var upkeep sync.WaitGroup
	upkeep.Go(func() { cl.keepDispatching(ctx) })
	upkeep.Go(func() { cl.keepTime(ctx) })

	for failing := false; ctx.Err() == nil; {
		c, err := t.join(ctx, plan.Settings)
		if err == nil {
			cl.keepClaiming(ctx, c)
			c.leave(0)
		} else if !failing {
			plan.LogFailure(ctx, "get a lease", err)
		}
		failing = err != nil
		group.Sleep(ctx, t.core.Config.Poll, nil)
	}
	cl.stop()
	upkeep.Wait()
	if given.Err() == nil {
		return fault.ErrClosed
	}
	return nil
}

// keepClaiming claims until ctx ends or the crew's lease does.
func (cl *claimer) keepClaiming(ctx context.Context, c *crew) {
	for failing := false; ctx.Err() == nil && !c.lost(); {
		began, before := time.Now(), cl.busy()
		started, again, err := cl.round(ctx, c)
		if !failing { // once an outage
			cl.plan.LogFailure(ctx, "claim jobs", err)
		}
		switch failing = err != nil; {
		case failing:
			group.Sleep(ctx, cl.core.Config.Poll, nil)
		case started > 0:
			now := time.Now()
			cl.stirred.Store(&now)
			if cl.hasFullClaim() {
				continue
			}
			// Quick jobs are about to return, and waiting for them saves a claim that is half empty.
			for until := now.Add(now.Sub(began) / 2); started > 1 && cl.busy() > before && time.Now().Before(until); {
				group.Sleep(context.Background(), time.Until(until), cl.wake)
			}
		case !again:
			pause := cl.pollPause(load(&cl.stirred))
			if !cl.nextDue.IsZero() {
				pause = min(pause, time.Until(cl.nextDue))
			}
			group.Sleep(ctx, pause, cl.wake)
		}
	}
}

// keepDispatching dispatches whenever the claimer has seen that something is due.
func (w *worker) keepDispatching(ctx context.Context) {
	for failing := false; ; {
		select {
		case <-w.due:
		case <-ctx.Done():
			return
		}
		moved, err := w.dispatch(context.WithoutCancel(ctx), w.route.Background())
		if !failing {
			w.plan.LogFailure(ctx, "move on the jobs that are due", err)
		}
		if failing = err != nil; moved >= page {
			group.Nudge(w.due)
		}
		if moved > 0 {
			w.stir()
		} else if failing {
			group.Sleep(ctx, w.core.Config.Poll, nil)
		}
	}
}

// keepTime rescues the jobs of dead workers, and has each schedule's ticks enqueued.
func (w *worker) keepTime(ctx context.Context) {
	var rescueAt time.Time
	var ticking sync.WaitGroup
	defer ticking.Wait()
	var aged []chan struct{} // one for each schedule
	for failing := false; ctx.Err() == nil; {
		for _, s := range load(&w.plan.schedules)[len(aged):] {
			wake := signal()
			aged = append(aged, wake)
			ticking.Go(func() { w.keepTicking(ctx, s, wake) })
		}
		if now := time.Now(); !now.Before(rescueAt) {
			rescueAt = now.Add(max(w.plan.Lease/8, w.core.Config.Poll))
			err := w.rescue(ctx, w.route.Background())
			if !failing {
				w.plan.LogFailure(ctx, "rescue jobs", err)
			}
			failing = err != nil
		}
		select {
		case <-time.After(min(time.Until(rescueAt), time.Second)):
		case <-w.aged:
			rescueAt = time.Time{}
			for _, wake := range aged {
				group.Nudge(wake)
			}
		case <-ctx.Done():
		}
	}
}

// keepTicking serves one schedule, because a tick may wait long for its unique key.
func (w *worker) keepTicking(ctx context.Context, s *Schedule, aged <-chan struct{}) {
	for failing := false; ctx.Err() == nil; {
		pause, err := w.tick(ctx, w.route.Background(), s)
		if !failing {
			w.plan.LogFailure(ctx, "enqueue a tick", err)
		}
		if failing = err != nil; failing {
			pause = time.Second
		}
		group.Nudge(w.wake)
		group.Sleep(ctx, pause, aged)
	}
}

// RunDue runs jobs until none is due, and returns the number of attempts.
func (t *Table) RunDue(given context.Context, plan *Plan) (attempts int, _ error) {
	ctx, cancel := t.untilShutdown(given)
	defer cancel()
	c, err := t.join(ctx, plan.Settings)
	if err != nil {
		return 0, err
	}
	defer c.leave(linger)
	cl, conn := t.newClaimer(plan), t.route.Background()
	defer cl.stop()
	err = t.rescue(ctx, conn)
	for _, s := range load(&plan.schedules) {
		_, failure := t.tick(ctx, conn, s)
		err = errors.Join(err, failure)
	}
	for err == nil && ctx.Err() == nil && !c.lost() {
		cl.mu.Lock()
		idle := len(cl.attempts) == 0
		cl.mu.Unlock()
		if err = t.dispatchAll(ctx, conn); err != nil {
			break
		}
		var started int
		var again bool
		if started, again, err = cl.round(ctx, c); idle && !again {
			return attempts, err
		}
		if attempts += started; !again {
			group.Sleep(ctx, 5*time.Millisecond, cl.wake)
		}
	}
	return attempts, cmp.Or(err, given.Err(), context.Cause(c.lease.Context()), fault.ErrClosed)
}
