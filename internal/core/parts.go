package core

import (
	"context"
	"time"

	"github.com/inkanstore/inkanstore/internal/run"
)

// Part is tables that another package adds to a plugin, which then sweeps and ages them too.
type Part interface {
	// Ready reports whether the tables have been set up.
	Ready() bool
	Route() *run.Table
	Sweep(ctx context.Context, c run.Conn, limit int64) (deleted int64, err error)
	Age(ctx context.Context, d time.Duration) error
}

// Attach returns the plugin's part of that name. If there is none, it gets one from create.
func Attach[P Part](c *Core, name string, create func() P) P {
	part, ok := c.parts.Load(name)
	if !ok {
		part, _ = c.parts.LoadOrStore(name, create())
	}
	return part.(P) //nolint:forcetypeassert // A name has one type.
}

func (c *Core) eachPart(fn func(Part)) {
	c.parts.Range(func(_, value any) bool {
		if part := value.(Part); part.Ready() { //nolint:forcetypeassert // Nothing else is stored.
			fn(part)
		}
		return true
	})
}
