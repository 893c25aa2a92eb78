package core

import (
	"context"
	"errors"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
)

// maxSweep is the most rows of each table that one sweep deletes.
const maxSweep = 1_000_000

// Sweep sweeps each table, through the Conn that route gives. Capped says that
// it stopped at its limit.
func (c *Core) Sweep(ctx context.Context, route func(*run.Table) (run.Conn, error)) (total int64, capped bool, _ error) {
	var failures []error
	one := func(table *run.Table, sweep func(context.Context, run.Conn, int64) (int64, error)) {
		var deleted int64
		conn, err := route(table)
		if err == nil {
			deleted, err = sweep(ctx, conn, maxSweep)
		}
		total, capped = total+deleted, capped || deleted+engine.MaxList > maxSweep
		failures = append(failures, err)
	}
	one(c.Tables[StoreTable], c.KV.Sweep)
	one(c.Tables[EventsTable], c.Feed.Sweep)
	one(c.Tables[LocksTable], c.Locks.Sweep)
	c.eachPart(func(p Part) { one(p.Route(), p.Sweep) })
	return total, capped, errors.Join(failures...)
}

// StartSweeping sweeps now, and then after each interval.
func (c *Core) StartSweeping(interval time.Duration) {
	ctx := c.Group.Context()
	once := func() (pause time.Duration) {
		_, capped, err := c.Sweep(ctx, func(t *run.Table) (run.Conn, error) { return t.Background(), nil })
		if c.Group.Report("sweep", err); capped {
			return 0
		}
		return interval
	}
	var pause time.Duration
	if c.Engine.Traits().OneWriter {
		// Before returning, or it could make the app's own start-up fail with "database is locked".
		pause = once()
	}
	c.Group.Go(func() {
		for group.Sleep(ctx, pause, nil) {
			pause = once()
		}
	})
}
