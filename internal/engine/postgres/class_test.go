package postgres_test

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// dropped has the server close db's connection by one of its timeouts, and waits until it has.
func dropped(t *testing.T, admin, db *gorm.DB, timeout string) {
	t.Helper()
	var pid int
	require.NoError(t, db.Raw("SELECT pg_backend_pid() FROM set_config(?, '20ms', false)", timeout).Scan(&pid).Error)
	require.Eventually(t, func() bool {
		there := true
		return admin.Raw("SELECT EXISTS (SELECT FROM pg_stat_activity WHERE pid = ?)", pid).Scan(&there).Error == nil && !there
	}, time.Minute, 5*time.Millisecond)
}

// onOneConnection returns a plugin's handle that has no other connection, and sends nothing unasked.
func onOneConnection(t *testing.T, dsn string) *gorm.DB {
	t.Helper()
	db, _ := testdb.Open(t, dsn, inkanstore.WithSweepInterval(0))
	pool, err := db.DB()
	require.NoError(t, err)
	pool.SetMaxOpenConns(1)
	return db
}

func TestAWriteOutlivesAnIdleConnection(t *testing.T) {
	dsn := testdb.Postgres(t)
	admin, db := onOneConnection(t, dsn), onOneConnection(t, dsn)
	for want := range int64(3) {
		dropped(t, admin, db, "idle_session_timeout")
		count, err := inkanstore.From(db).Increment(t.Context(), "count", 1, 0)
		require.NoError(t, err)
		require.Equal(t, want+1, count)
	}
}

func TestATransactionThatIdledTooLongIsKnownToHaveFailed(t *testing.T) {
	dsn := testdb.Postgres(t)
	admin, db := onOneConnection(t, dsn), onOneConnection(t, dsn)
	err := inkanstore.From(db).LockedTransaction(t.Context(), "name", func(tx *gorm.DB) error {
		require.NoError(t, inkanstore.From(tx).Set(t.Context(), "key", 1, 0))
		dropped(t, admin, tx, "idle_in_transaction_session_timeout")
		return nil
	})
	require.ErrorContains(t, err, "25P03")
	require.NotErrorIs(t, err, inkanstore.ErrOutcomeUnknown)
	found, err := inkanstore.From(admin).Get(t.Context(), "key", nil)
	require.NoError(t, err)
	require.False(t, found)
}

func TestALostPreparedStatementNamesTheFix(t *testing.T) {
	db := onOneConnection(t, testdb.Postgres(t))
	require.NoError(t, inkanstore.From(db).Set(t.Context(), "key", 1, 0))
	require.NoError(t, db.Exec("DEALLOCATE ALL").Error) // as when a pooler picks another connection
	err := inkanstore.From(db).Set(t.Context(), "key", 1, 0)
	require.ErrorContains(t, err, "does not exist")
	require.ErrorContains(t, err, "default_query_exec_mode=exec")
	require.ErrorAs(t, err, new(*pgconn.PgError))
}

// Where SERIALIZABLE is the default, a plain read can fail like this beside the app's transactions.
func TestAReadThatFailsToSerializeAfterSomeRowsIsRunAgain(t *testing.T) {
	db, _ := testdb.Open(t, testdb.Postgres(t), inkanstore.WithSweepInterval(0))
	store := inkanstore.From(db)
	require.NoError(t, store.SetMany(t.Context(), map[string]any{"a": 1, "b": 2, "c": 3}, 0))
	for _, statement := range []string{
		"CREATE SEQUENCE reads",
		`CREATE FUNCTION fails_once(v text) RETURNS text STABLE LANGUAGE plpgsql AS
			$$ BEGIN IF nextval('reads') = 1 THEN RAISE serialization_failure; END IF; RETURN v; END $$`,
		"ALTER TABLE inkan_store RENAME TO stored",
		"CREATE VIEW inkan_store AS SELECT k, CASE WHEN k = 'inkan:c' THEN fails_once(v) ELSE v END AS v, e FROM stored",
	} {
		require.NoError(t, db.Exec(statement).Error)
	}
	var found map[string]int
	require.NoError(t, store.GetMany(t.Context(), []string{"a", "b", "c"}, &found))
	require.Equal(t, map[string]int{"a": 1, "b": 2, "c": 3}, found)
	var reads int
	require.NoError(t, db.Raw("SELECT last_value FROM reads").Scan(&reads).Error)
	require.Greater(t, reads, 1)
}
