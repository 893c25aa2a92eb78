package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/keys"
	"github.com/inkanstore/inkanstore/internal/locks"
)

// linger is how long a crew keeps its lease for the next job from Start.
const linger = 5 * time.Second

// These have no prefix, since any process on the table may rescue any job.
var (
	crewSpace     = keys.Space{}.Private("job workers")
	progressSpace = keys.Space{}.Private("job progress")
)

func leaseName(line int64) string {
	name, _ := crewSpace.Encode("", strconv.FormatInt(line, 10)) // digits are a valid key
	return name
}

// leaseTTL leaves others the last fifth of a lease to notice that it has run out.
func leaseTTL(lease time.Duration) time.Duration { return max(lease-lease/5, time.Millisecond) }

func progressName(claim engine.Place) string {
	name, _ := progressSpace.Encode("", fmt.Sprint(claim.Line, claim.Turn, claim.Seq)) // digits are a valid key
	return name
}

// Settings is what a Manager's options set.
type Settings struct {
	Lease, Retention, FailedRetention, ProgressInterval, Grace time.Duration
	Logger                                                     *slog.Logger
}

// LogFailure is for an error that has no caller to go to.
func (s *Settings) LogFailure(ctx context.Context, action string, err error) {
	if err != nil && !errors.Is(err, fault.ErrClosed) && !errors.Is(err, context.Canceled) {
		s.Logger.WarnContext(ctx, "jobs: could not "+action, "error", err)
	}
}

// crew is the jobs that a process runs under one lease, which is their heartbeat.
// Once the lease is lost, so is the crew, and new jobs get another.
type crew struct {
	*Table
	settings *Settings
	line     int64
	lease    *locks.Lease
	claims   atomic.Int64 // the number of the last one
	wake     chan struct{}

	// Guarded by Table.mu:
	users    int
	idle     time.Time // when it may retire, if it still has no user
	attempts map[*Attempt]struct{}
	// doubts has the claims that may have been applied though their reply was lost, and until when to look for them.
	doubts map[int64]time.Time
}

// join returns the crew for a lease's length. Leave must follow.
func (t *Table) join(ctx context.Context, s *Settings) (*crew, error) {
	select {
	case t.joining <- struct{}{}:
		defer func() { <-t.joining }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if t.core.Locks.Open().Err() != nil {
		return nil, fault.ErrClosed
	}
	t.mu.Lock()
	if c := t.crews[s.Lease]; c != nil && !c.lost() {
		defer t.mu.Unlock()
		c.users++
		return c, nil
	}
	t.mu.Unlock()

	conn, err := t.core.Tables[core.LocksTable].Primary(ctx, nil)
	if err == nil {
		err = t.resolve(ctx)
	}
	if err != nil {
		return nil, err
	}
	c := &crew{
		Table: t, settings: s, line: engine.LineWorkers + random(), users: 1,
		wake: signal(), attempts: map[*Attempt]struct{}{}, doubts: map[int64]time.Time{},
	}
	request := locks.Request{Name: leaseName(c.line), TTL: leaseTTL(s.Lease), Renew: true, Description: "runs jobs", Metadata: []byte("null")}
	if c.lease, err = t.core.Locks.Try(ctx, conn, request); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.crews[s.Lease] = c
	// It outlives the plugin's group, since a job may. But most end with their contexts,
	// so Close gives it a moment to record them and give the lease back.
	retired := make(chan struct{})
	go func() {
		defer close(retired)
		c.attend()
	}()
	t.core.Group.Go(func() {
		select {
		case <-retired:
		case <-t.core.Group.Context().Done():
			group.Sleep(context.Background(), stopPatience, retired)
		}
	})
	return c, nil
}

func (c *crew) lost() bool { return c.lease.Context().Err() != nil }

// leave undoes join. If that was the last user, the crew retires after a pause.
func (c *crew) leave(pause time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users--; c.users == 0 {
		if c.idle = time.Now().Add(pause); pause == 0 || c.lost() || c.core.Locks.Open().Err() != nil {
			group.Nudge(c.wake)
		}
	}
}

// doubt notes a claim whose outcome may be unknown.
func (c *crew) doubt(claim int64, err error) {
	if errors.Is(err, fault.ErrOutcomeUnknown) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.doubts[claim] = time.Now().Add(c.settings.Lease)
	}
}

// running returns the attempts that have not been recorded.
func (c *crew) running() []*Attempt {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.attempts))
}

// attend looks after the crew's jobs until it retires.
func (c *crew) attend() {
	defer context.AfterFunc(c.core.Locks.Open(), func() { group.Nudge(c.wake) })()
	// Apart from the loop below, which a silent link can hold up.
	defer context.AfterFunc(c.lease.Context(), func() {
		for _, a := range c.running() {
			a.cancel(context.Cause(c.lease.Context()))
		}
		group.Nudge(c.wake)
	})()
	ctx := c.core.Group.Context()
	for failing := false; !c.retire(); {
		group.Sleep(context.Background(), min(c.core.Config.Poll, time.Second), c.wake)
		attempts := c.running()
		for _, a := range attempts {
			a.checkOverdue()
		}
		if c.lost() {
			continue
		}
		err := errors.Join(c.hearCancels(ctx, attempts), c.clearDoubts(ctx))
		if !failing { // once an outage
			c.settings.LogFailure(ctx, "look after the running jobs", err)
		}
		failing = err != nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.lease.Unlock(ctx) // it expires if this fails
}

// retire reports whether the crew's time is over, and then keeps anybody from joining it.
func (c *crew) retire() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	over := c.users == 0 && (!time.Now().Before(c.idle) || c.lost() || c.core.Locks.Open().Err() != nil)
	if over && c.crews[c.settings.Lease] == c {
		delete(c.crews, c.settings.Lease)
	}
	return over
}

// hearCancels ends the contexts of the jobs that have been asked to stop.
func (c *crew) hearCancels(ctx context.Context, attempts []*Attempt) error {
	if len(attempts) == 0 {
		return nil
	}
	rows, err := c.rows.Search(ctx, c.route.Background(), engine.Search{First: c.line, Last: c.line, MaxTurn: -1, Limit: int64(len(attempts))})
	asked := map[engine.Place]bool{}
	for _, row := range rows {
		asked[decode(row).claim()] = true
	}
	for _, a := range attempts {
		if asked[a.claim()] {
			a.cancel(ErrCanceled)
		}
	}
	return err
}

// clearDoubts hands back the jobs that the crew has claimed without learning of it.
func (c *crew) clearDoubts(ctx context.Context) error {
	c.mu.Lock()
	doubts := maps.Clone(c.doubts)
	c.mu.Unlock()
	if len(doubts) == 0 {
		return nil
	}
	conn, began := c.route.Background(), time.Now()
	rows, err := c.rows.Search(ctx, conn, engine.Search{First: c.line, Last: c.line, MaxTurn: slices.Max(slices.Collect(maps.Keys(doubts))), Limit: 1 << 30})
	for i := 0; i < len(rows) && err == nil; i++ {
		if claim := decode(rows[i]).claim(); !doubts[claim.Turn].IsZero() {
			err = c.edit(ctx, conn, claim.Seq, func(j *Job) error {
				if j.claim() == claim {
					j.settle(Verdict{Ending: HandBack}, j.Retention, j.Retention)
				}
				return nil
			})
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.doubts, func(_ int64, until time.Time) bool { return err == nil && until.Before(began) })
	return err
}
