package postgres_test

import (
	"strings"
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

func TestPendingInASchemaWithAnApostrophe(t *testing.T) {
	dsn := testdb.Postgres(t)
	admin, _ := testdb.Open(t, dsn, inkanstore.WithSweepInterval(0))
	var name string
	require.NoError(t, admin.Raw("SELECT quote_ident(current_schema() || '''s')").Scan(&name).Error)
	require.NoError(t, admin.Exec("CREATE SCHEMA "+name).Error)
	t.Cleanup(func() { require.NoError(t, admin.Exec("DROP SCHEMA "+name+" CASCADE").Error) })

	db, _ := testdb.Open(t, strings.Replace(dsn, "&application_name", "%27s&application_name", 1), inkanstore.WithSweepInterval(0))
	tx, plugin := db.Begin(), core.Of(db)
	defer tx.Rollback()
	require.NoError(t, inkanstore.From(tx).Publish(t.Context(), "channel", 1))
	ids, err := plugin.Engine.Events("inkan_events").Pending(t.Context(), plugin.Tables[core.EventsTable].Background(), []engine.Span{{Lo: 1, Hi: 1}})
	require.NoError(t, err)
	require.Equal(t, []int64{1}, ids)
}
