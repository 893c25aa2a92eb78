package postgres_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// A DELETE that waits for a row does not see the rows that are inserted meanwhile.
func TestDeleteThatWaitsRemovesNewKeysToo(t *testing.T) {
	db, _ := testdb.Open(t, testdb.Postgres(t), inkanstore.WithSweepInterval(0))
	ctx, store := t.Context(), inkanstore.From(db)
	require.NoError(t, store.Set(ctx, "old", 1, 0))
	tx := db.Begin()
	defer tx.Rollback()
	require.NoError(t, store.WithTx(tx).SetMany(ctx, map[string]any{"old": 2, "young": 2}, 0))

	deleted := make(chan error, 1)
	go func() { deleted <- store.Delete(ctx, "old", "young") }()
	for waits := false; !waits && len(deleted) == 0; {
		require.NoError(t, tx.Raw("SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND transactionid = pg_current_xact_id()::xid)").Scan(&waits).Error)
	}
	require.NoError(t, tx.Commit().Error)
	require.NoError(t, <-deleted)

	left := map[string]int{}
	require.NoError(t, store.GetMany(ctx, []string{"old", "young"}, &left))
	require.Empty(t, left)
}
