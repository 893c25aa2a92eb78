package cache_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/cache"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

func (p *process) begin(level sql.IsolationLevel) *gorm.DB {
	p.t.Helper()
	tx := p.db.Begin(&sql.TxOptions{Isolation: level})
	require.NoError(p.t, tx.Error)
	p.t.Cleanup(func() { tx.Rollback() })
	return tx
}

func TestAnInvalidationCommitsWithTheTransaction(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		a, b := start(t, dsn, withLocal), start(t, dsn)
		for name, invalidate := range invalidations {
			for _, commits := range []bool{false, true} {
				key := fmt.Sprint(name, commits)
				a.get(key, 1)
				tx := a.begin(sql.LevelDefault)
				in := a.WithTx(tx)
				require.Equal(t, 1, get(t, in, key, 2), "a hit in the transaction")
				require.NoError(t, invalidate(in, key))
				require.Equal(t, []int{2, 3}, []int{get(t, in, key, 2), get(t, in, key, 3)}, "it sees its invalidation, and stores nothing")
				require.Equal(t, []int{1, 1}, []int{a.get(key, 4), b.get(key, 4)}, "others see nothing yet")
				want, end := 1, tx.Rollback
				if commits {
					want, end = 5, tx.Commit
				}
				require.NoError(t, end().Error)
				require.Equal(t, []int{want, want}, []int{a.get(key, 5), b.get(key, 6)}, key)
			}
		}
	})
}

// The app changes a row and invalidates its key in one transaction, and a load reads the old row.
func TestNoLoadFromBeforeACommitIsKept(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		writer, reader := start(t, dsn), start(t, dsn, withLocal)
		levels := []sql.IsolationLevel{sql.LevelReadUncommitted, sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable}
		if testdb.IsSQLite(dsn) {
			levels = []sql.IsolationLevel{sql.LevelDefault}
		}
		for name, invalidate := range invalidations {
			for _, level := range levels {
				key := fmt.Sprint(name, level)
				slow, tx := reader.loading(key, 1), writer.begin(level)
				require.NoError(t, invalidate(writer.WithTx(tx), key))
				slow.finish()
				require.NoError(t, tx.Commit().Error)
				require.Equal(t, 1, slow.end())
				require.Equal(t, 2, writer.get(key, 2), key)
				until(t, func() bool { return reader.get(key, 3) == 2 })
			}
		}
	})
}

func TestATransactionWithAnOlderSnapshotVoidsALoadOrFails(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		if testdb.IsSQLite(dsn) {
			t.Skip("with one writer, nobody writes after a snapshot")
		}
		p := start(t, dsn)
		tx := p.begin(sql.LevelRepeatableRead)
		get(t, p.WithTx(tx), "k", 0)
		slow := p.loading("k", 1)
		if err := p.WithTx(tx).Invalidate(ctx, "k"); err != nil {
			require.ErrorContains(t, err, "40001")
			require.NoError(t, tx.Rollback().Error)
			tx = p.begin(sql.LevelRepeatableRead)
			require.NoError(t, p.WithTx(tx).Invalidate(ctx, "k"))
		}
		require.NoError(t, tx.Commit().Error)
		slow.end()
		require.Equal(t, 2, p.get("k", 2))
	})
}

// The same goroutine has the transaction, so a wait for that would never end.
func TestAMissBesideAnOpenInvalidationIsAnsweredAndNotKept(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, withLocal, cache.WithPatience(cache.Patience))
		slow, tx := p.loading("loading", 1), p.begin(sql.LevelDefault)
		require.NoError(t, p.WithTx(tx).Invalidate(ctx, "loading", "k", "2"))
		require.NoError(t, together(3, func(i int) (err error) {
			switch i {
			case 0:
				_, err = p.Get(ctx, "k", gives(1))
			case 1:
				_, err = p.GetMany(ctx, []string{"2", "4"}, evens(nil))
			case 2:
				slow.end()
			}
			return err
		}))
		require.NoError(t, tx.Commit().Error)
		for _, key := range []string{"loading", "k", "2"} {
			require.Equal(t, 7, p.get(key, 7), key)
		}
	})
}

type account struct {
	ID, Balance int
	invalidate  func(*gorm.DB) error
}

func (a *account) AfterSave(tx *gorm.DB) error { return a.invalidate(tx) }

func TestInvalidateInAHook(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, withLocal)
		require.NoError(t, p.db.AutoMigrate(&account{}))
		row := account{invalidate: func(tx *gorm.DB) error { return p.WithTx(tx).Invalidate(tx.Statement.Context, "k") }}
		for row.Balance = range 20 {
			require.NoError(t, p.db.Save(&row).Error)
			got, err := p.Get(ctx, "k", func(ctx context.Context) (int, error) {
				var saved account
				err := p.db.WithContext(ctx).First(&saved).Error
				return saved.Balance, err
			})
			require.NoError(t, err)
			require.Equal(t, row.Balance, got)
		}
		p.keepsLocally("k", row.Balance)
	})
}
