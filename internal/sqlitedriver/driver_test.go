package sqlitedriver_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/inkanstore/inkanstore/internal/sqlitedriver"
)

func open(t *testing.T) *sql.DB {
	pool := sqlitedriver.Open(filepath.Join(t.TempDir(), "test.db"), "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON")
	t.Cleanup(func() { require.NoError(t, pool.Close()) })
	return pool
}

func TestAnAppsModelsWork(t *testing.T) {
	type order struct {
		ID          uint
		Name        string `gorm:"uniqueIndex"`
		Paid        bool
		Price       float64
		Cents       int64
		Scan, Empty []byte
		Note        *string
		At          time.Time
		DeletedAt   gorm.DeletedAt
	}
	db, err := gorm.Open(&sqlite.Dialector{Conn: open(t)}, &gorm.Config{Logger: logger.Discard, TranslateError: true})
	require.NoError(t, err)
	for range 2 {
		require.NoError(t, db.AutoMigrate(&order{}))
	}
	want := order{
		Name: "é\x00😀", Paid: true, Price: 0.1, Cents: -1 << 63, Scan: []byte{0, 255}, Empty: []byte{},
		At: time.Date(2030, 1, 2, 3, 4, 5, 6, time.FixedZone("", 19800)),
	}
	require.NoError(t, db.Create(&want).Error)
	var got order
	require.NoError(t, db.Take(&got, 1).Error)
	require.True(t, want.At.Equal(got.At))
	got.At = want.At
	require.Equal(t, want, got)
	row := map[string]any{}
	require.NoError(t, db.Table("orders").Take(&row).Error)
	require.Equal(t, want.Name, row["name"])

	require.ErrorIs(t, db.Create(&order{Name: want.Name}).Error, gorm.ErrDuplicatedKey)
	tx := db.Begin()
	require.EqualValues(t, 1, tx.Delete(&got).RowsAffected)
	require.NoError(t, tx.Rollback().Error)
	require.NoError(t, db.Take(&got).Error)
}

func TestScriptsAndArguments(t *testing.T) {
	pool := open(t)
	result, err := pool.Exec("CREATE TABLE t (n); INSERT INTO t VALUES (?); INSERT INTO t VALUES (?), (?); -- the end", 1, 20, 300)
	require.NoError(t, err)
	id, err := result.LastInsertId()
	require.NoError(t, err)
	require.EqualValues(t, 3, id)
	var n int
	require.NoError(t, pool.QueryRow("SELECT sum(n) * :a + @b FROM t", sql.Named("b", 4), sql.Named("a", 10)).Scan(&n))
	require.Equal(t, 3214, n)
	require.ErrorContains(t, pool.QueryRow("SELECT ?, ?", 1).Err(), "2 parameters")
	require.ErrorContains(t, pool.QueryRow("SELECT * FROM missing").Err(), "no such table")
	require.ErrorContains(t, sqlitedriver.Open(t.TempDir(), "").Ping(), "unable to open")
}

func TestAFailedCommitLeavesNoTransactionOpen(t *testing.T) {
	pool := open(t)
	tx, err := pool.Begin()
	require.NoError(t, err)
	_, err = tx.Exec("CREATE TABLE t (id PRIMARY KEY, parent REFERENCES t DEFERRABLE INITIALLY DEFERRED); INSERT INTO t VALUES (1, 2)")
	require.NoError(t, err)
	require.ErrorContains(t, tx.Commit(), "FOREIGN KEY")
	require.ErrorContains(t, pool.QueryRow("SELECT * FROM t").Err(), "no such table")
}

func TestAContextEndsAStatement(t *testing.T) {
	pool := open(t)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := pool.ExecContext(ctx, "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r")
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, pool.QueryRow("SELECT 1").Scan(new(int)))
}
