package faults

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/faults/internal/dialect"
	"github.com/inkanstore/inkanstore/faults/internal/link"
	"github.com/inkanstore/inkanstore/faults/internal/load"
	"github.com/inkanstore/inkanstore/faults/internal/postgres"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

func TestFailoverToASynchronousStandby(t *testing.T) {
	skipIfShort(t)
	primary := postgres.Start(t)
	standby := primary.Standby(t)
	underLoad(t, primary.Database(t), func(r rig) {
		r.AwaitTurns()
		primary.Kill()
		standby.Promote(t)
		r.eachLink(func(l *link.Link) { l.Point(standby.Address) })
		awaitError(t, r.Apps, isBrokenLink)
		r.AwaitTurns()
	})
}

// A driver cancels a statement whose context has ended. If that was waiting for
// the standby, the server stops waiting and reports success.
func TestAWriteThatTheStandbyLacksIsNotAcknowledged(t *testing.T) {
	skipIfShort(t)
	primary := postgres.Start(t)
	standby := primary.Standby(t)
	writes := map[string]func(context.Context, load.Store) error{
		"Set":     func(ctx context.Context, s load.Store) error { return s.Set(ctx, "set", 1, 0) },
		"Publish": func(ctx context.Context, s load.Store) error { return s.Publish(ctx, "news", 1) },
		"Increment": func(ctx context.Context, s load.Store) error {
			_, err := s.Increment(ctx, "count", 1, 0)
			return err
		},
		"Update": func(ctx context.Context, s load.Store) error {
			return s.Update(ctx, "updated", new(int), 0, func(bool) error { return nil })
		},
		"Lock": func(ctx context.Context, s load.Store) error {
			_, err := s.Lock(ctx, "job")
			return err
		},
	}
	var apps []*load.App
	for _, dsn := range []string{primary.Database(t), dialect.ViaLibPQ(primary.Database(t))} {
		app := load.Open(t, dsn, new(testdb.Wire), inkanstore.WithSweepInterval(0))
		require.NoError(t, app.Store.LockedTransaction(t.Context(), "job", func(*gorm.DB) error { return nil }))
		apps = append(apps, app)
	}
	standby.Kill()
	for i, driver := range []string{"pgx", "libpq"} {
		for name, write := range writes {
			t.Run(driver+"/"+name, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), load.Deadline)
				defer cancel()
				require.ErrorIs(t, write(ctx, apps[i].Store), inkanstore.ErrOutcomeUnknown)
			})
		}
	}
}
