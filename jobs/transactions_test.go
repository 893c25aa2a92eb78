package jobs_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/jobs"
)

func TestStartIsRefusedInATransaction(t *testing.T) {
	eachDSN(t, func(t *testing.T, dsn string) {
		db, plugin := testdb.Open(t, dsn)
		require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
			for _, store := range []*inkanstore.Store{inkanstore.From(tx), inkanstore.From(db).WithTx(tx)} {
				err := manager(t, store).Start(t.Context(), "job", func(context.Context, func(jobs.Progress)) (any, error) {
					t.Error("the job ran")
					return "ran", nil
				})
				require.ErrorIs(t, err, inkanstore.ErrInTransaction)
				require.ErrorContains(t, err, "after the commit")
			}
			return manager(t, inkanstore.From(tx).WithoutTx()).Start(t.Context(), "job", returning(1, nil))
		}))
		assert.Equal(t, "1", string(end(t, manager(t, inkanstore.From(db)), "job").Result))
		require.NoError(t, plugin.Shutdown(t.Context()))
	})
}

func TestCancelIsPartOfATransaction(t *testing.T) {
	eachDSN(t, func(t *testing.T, dsn string) {
		db, _ := testdb.Open(t, dsn)
		m := manager(t, inkanstore.From(db))
		cancel := func(id string) *gorm.DB {
			tx := db.Begin()
			require.NoError(t, manager(t, inkanstore.From(tx)).Cancel(t.Context(), id))
			return tx
		}
		steps := startStepping(t, m)
		require.NoError(t, cancel("job").Rollback().Error)
		requireNotCanceled(t, m, "job", steps)

		require.NoError(t, m.Start(t.Context(), "another", stepping(nil)))
		require.NoError(t, cancel("another").Commit().Error)
		assert.Equal(t, jobs.Canceled, end(t, m, "another").State)
	})
}
