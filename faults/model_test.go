package faults

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"pgregory.net/rapid"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// Time moves in whole hours and TTLs end on the half hour, so the real time that
// a test takes changes no result.
var (
	anyHours = rapid.Map(rapid.IntRange(0, 2), func(n int) time.Duration { return time.Duration(n) * time.Hour })
	anyTTL   = rapid.Map(anyHours, func(d time.Duration) time.Duration { return d + time.Hour/2 })
	maybeTTL = rapid.OneOf(rapid.Just(time.Duration(0)), anyTTL)
	// These differ only where a collation or the column's length would not look.
	names   = []string{"a", "A", "a ", "ä", strings.Repeat("k", 300), strings.Repeat("k", 301)}
	anyName = rapid.SampledFrom(names)
)

// world is what both models have: a namespace of their own, and a clock.
type world struct {
	ctx   context.Context
	db    *gorm.DB
	store *inkanstore.Store
	now   time.Duration
}

// checkModel has rapid call a model's methods in random order, on each engine.
func checkModel(t *testing.T, newModel func(*world) rapid.StateMachine) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, dsn string) {
		db, _ := testdb.Open(t, dsn, inkanstore.WithSweepInterval(0))
		runs := 0
		rapid.Check(t, func(t *rapid.T) {
			runs++
			w := &world{ctx: t.Context(), db: db, store: inkanstore.From(db).Namespace(strconv.Itoa(runs))}
			t.Repeat(rapid.StateMachineActions(newModel(w)))
		})
	})
}

func (w *world) Wait(t *rapid.T) {
	d := anyHours.Draw(t, "wait")
	require.NoError(t, core.Of(w.db).Advance(w.ctx, d))
	w.now += d
}

func (w *world) Sweep(t *rapid.T) {
	_, err := w.store.Sweep(w.ctx)
	require.NoError(t, err)
}
