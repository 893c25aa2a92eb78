package faults

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/faults/internal/dialect"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

func expiredRows(t *testing.T, d dialect.Dialect, db *gorm.DB) (n int64) {
	require.NoError(t, db.Raw("SELECT COUNT(*) FROM inkan_store WHERE "+fmt.Sprintf(d.SecondsSince, "e")+" >= 0").Scan(&n).Error)
	return n
}

func TestABackgroundSweepGoesOnPastItsCap(t *testing.T) {
	skipIfShort(t)
	aloneOnEngines(t, func(t *testing.T, d dialect.Dialect) {
		dsn := d.Database(t)
		db, _ := testdb.Open(t, dsn, inkanstore.WithSweepInterval(0))
		require.NoError(t, db.Exec("INSERT INTO inkan_store (k, v, e) WITH RECURSIVE n (i) AS (SELECT 1000 UNION ALL SELECT i + 1 FROM n WHERE i < 1999) "+
			"SELECT CAST(CONCAT(a.i, b.i) AS "+d.KeyType+"), '1', '2000-01-01' FROM n a, n b ORDER BY 1").Error)
		require.NoError(t, inkanstore.From(db).Set(t.Context(), "one more", 1, time.Millisecond))
		require.Eventually(t, func() bool { return expiredRows(t, d, db) == 1_000_001 }, time.Minute, 10*time.Millisecond)

		testdb.Open(t, dsn, inkanstore.WithSweepInterval(time.Hour))
		require.Eventually(t, func() bool { return expiredRows(t, d, db) == 0 }, 10*time.Minute, time.Second)
	})
}

// In the soak the writers share the machine with much else. Here they have it all.
func TestTheSweepKeepsUpWithTheFastestWriter(t *testing.T) {
	skipIfShort(t)
	aloneOnEngines(t, func(t *testing.T, d dialect.Dialect) {
		db, _ := testdb.Open(t, d.Database(t), inkanstore.WithSweepInterval(time.Second))
		ctx, stop := context.WithTimeout(t.Context(), 40*time.Second)
		defer stop()
		var written atomic.Int64
		var writers sync.WaitGroup
		for range soakWriters {
			writers.Go(func() {
				for ctx.Err() == nil {
					assert.NoError(t, inkanstore.From(db).Set(t.Context(), strconv.FormatInt(written.Add(1), 10), soakValue, time.Millisecond))
				}
			})
		}
		writers.Wait()
		left := expiredRows(t, d, db)
		t.Logf("%d keys written, %d left", written.Load(), left)
		require.Less(t, left, written.Load()/5)
	})
}
