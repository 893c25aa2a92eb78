package postgres_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// A poller waits for a missing id for as long as Pending has it, also past the retention.
func TestAnIDIsPendingUnlessItRolledBack(t *testing.T) {
	db, _ := testdb.Open(t, testdb.Postgres(t), inkanstore.WithSweepInterval(0))
	plugin := core.Of(db)
	for i, id := range []int64{1, 4095, 4096, 1<<43 - 1, 1 << 43, 1<<50 + 7} {
		pending := func() []int64 {
			ids, err := plugin.Engine.Events("inkan_events").Pending(t.Context(), plugin.Tables[core.EventsTable].Background(), []engine.Span{{Lo: id, Hi: id}})
			require.NoError(t, err)
			return ids
		}
		require.NoError(t, db.Exec("SELECT setval('inkan_events_id_seq', ?, false)", id).Error)
		tx := db.Begin()
		defer tx.Rollback()
		require.NoError(t, inkanstore.From(tx).Publish(t.Context(), "channel", 1))
		require.Equal(t, []int64{id}, pending())
		if i%2 == 0 {
			require.NoError(t, tx.Commit().Error)
			require.Equal(t, []int64{id}, pending())
		} else {
			require.NoError(t, tx.Rollback().Error)
			require.Empty(t, pending())
		}
	}
}
