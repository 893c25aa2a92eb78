package queue

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/sched"
)

const (
	// backlog is how many jobs a full claim of one line must get for the next to go on without a look.
	backlog = 16
	// minStreak is how long such claims may follow each other, however quick a look is.
	minStreak = 5 * time.Millisecond
)

// claimer is the state of a worker's one goroutine that claims.
type claimer struct {
	*worker
	// streak is the line that is being drained, and the turn that it has reached. Claims
	// from there on skip the index entries that earlier ones have left dead.
	streak    engine.Share
	streakEnd time.Time
	// passed is the lines whose first jobs turned out to be held.
	passed map[int64]bool
	// nextDue is when the dispatcher next has work, or zero.
	nextDue time.Time
}

// round claims as many jobs as there are free workers for, and starts them.
// Again says that another round may find more at once.
func (cl *claimer) round(ctx context.Context, c *crew) (started int, again bool, _ error) {
	// Not cut short when Work's context ends, or the claim's outcome would be unknown.
	sending, cancel := cl.route.Background().Bounded(context.WithoutCancel(ctx))
	defer cancel()
	kinds := cl.plan.Kinds()
	shares, err := cl.choose(sending, kinds)
	if err != nil || len(shares) == 0 {
		clear(cl.passed)
		return 0, false, err
	}
	var rows []engine.Job
	claim := c.claims.Add(1)
	if err = sched.Alone(sending, cl.route.Background(), run.WriteBatch, func(ctx context.Context, conn run.Conn) (err error) {
		rows, err = cl.rows.Claim(ctx, conn, shares, c.line, claim)
		return err
	}); err != nil {
		c.doubt(claim, err)
		return 0, false, err
	}
	if len(rows) == 0 {
		for _, s := range shares {
			cl.passed[s.Line] = cl.streak.Line == 0
		}
	} else {
		clear(cl.passed)
	}
	if cl.streak = (engine.Share{}); len(shares) == 1 && len(rows) >= backlog && int64(len(rows)) == shares[0].Count {
		cl.streak = engine.Share{Line: shares[0].Line, From: rows[len(rows)-1].Turn}
	}
	for _, row := range rows {
		j, kind := decode(row), kinds[row.Line&^1]
		j.Kind, j.Noted.Suspect = kind.Name, row.Line%2 == 1
		j.State, j.Line, j.Turn, j.Attempts, j.MaxAttempts = engine.JobRunning, c.line, claim, j.Attempts+1, cmp.Or(j.MaxAttempts, kind.MaxAttempts)
		a := c.begin(ctx, j, kind, cl.plan.Settings, cl.worker)
		cl.started(a)
		go a.run()
	}
	return len(rows), true, nil
}

// hasFullClaim reports whether the line that is being drained has free workers for the largest claim.
func (cl *claimer) hasFullClaim() bool {
	kinds := cl.plan.Kinds()
	free, _ := cl.room(kinds)
	kind := kinds[cl.streak.Line]
	return kind != nil && free[kind.Queue] == engine.MaxList
}

// choose decides how many jobs to claim from which lines: for each queue, the
// first that it has free workers for, of whatever kinds.
func (cl *claimer) choose(ctx context.Context, kinds map[int64]*Kind) (shares []engine.Share, _ error) {
	free, suspects := cl.room(kinds)
	if kind := kinds[cl.streak.Line]; kind != nil && free[kind.Queue] > 0 && time.Now().Before(cl.streakEnd) {
		cl.streak.Count = free[kind.Queue]
		return []engine.Share{cl.streak}, nil
	}
	looks := slices.Clone(dispatchLines)
	for line, kind := range kinds {
		if n := free[kind.Queue]; n > 0 && !cl.passed[line] {
			looks = append(looks, engine.Share{Line: line, Count: n})
		}
		if free[kind.Queue] > 0 && suspects > 0 && !cl.passed[line+1] {
			looks = append(looks, engine.Share{Line: line + 1, Count: suspects})
		}
	}
	if len(looks) == len(dispatchLines) && len(kinds) > 0 && len(cl.passed) == 0 {
		cl.nextDue = time.Time{}
		return nil, nil // every worker is busy
	}
	cl.streak = engine.Share{}
	began := time.Now()
	heads, now, err := cl.rows.Peek(ctx, cl.route.Background(), looks)
	cl.streakEnd, cl.nextDue = time.Now().Add(max(minStreak, 20*time.Since(began))), time.Time{}
	slices.SortFunc(heads, func(a, b engine.Place) int { return cmp.Or(cmp.Compare(a.Turn, b.Turn), cmp.Compare(a.Seq, b.Seq)) })
	for _, head := range heads {
		kind := kinds[head.Line&^1]
		switch {
		case kind == nil && head.Turn <= now:
			group.Nudge(cl.due)
		case kind == nil && cl.nextDue.IsZero():
			cl.nextDue = time.Now().Add(time.Duration(min(head.Turn-now, time.Hour.Milliseconds())) * time.Millisecond)
		case kind != nil && free[kind.Queue] > 0 && head.Line%2 <= suspects:
			free[kind.Queue]--
			suspects -= head.Line % 2
			at := slices.IndexFunc(shares, func(s engine.Share) bool { return s.Line == head.Line })
			if at < 0 {
				at, shares = len(shares), append(shares, engine.Share{Line: head.Line, From: head.Turn})
			}
			shares[at].Count++
		}
	}
	return shares, err
}
