package jobs_test

import (
	"context"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/jobs"
)

// wired returns another process on a's server, whose statements pass before first.
func (a *app) wired(before func(testdb.Statement) error, opts ...jobs.Option) *app {
	t := a.t
	wire := &testdb.Wire{Before: func(_ context.Context, st testdb.Statement) error { return before(st) }}
	pool, err := wire.Open(map[string]string{"mysql": "mysql", "postgres": "pgx"}[a.db.Name()], a.dsn)
	require.NoError(t, err)
	dialector := mysql.New(mysql.Config{Conn: pool})
	if testdb.IsPostgres(a.dsn) {
		dialector = postgres.New(postgres.Config{Conn: pool})
	}
	db, err := gorm.Open(dialector, &gorm.Config{Logger: logger.Discard})
	require.NoError(t, err)
	plugin := inkanstore.New(inkanstore.WithSweepInterval(0))
	require.NoError(t, db.Use(plugin))
	t.Cleanup(func() {
		assert.NoError(t, plugin.Close())
		_ = pool.Close() // it fails if the test broke a connection
	})
	return &app{Manager: manager(t, inkanstore.From(db), opts...), t: t, dsn: a.dsn, db: db, plugin: plugin}
}

func TestWhatTheQueueSends(t *testing.T) {
	eachServer(t, func(t *testing.T, there *app) {
		var sent atomic.Int64
		a := there.wired(func(st testdb.Statement) error {
			if !strings.Contains(st.SQL, "ORDER BY line, turn, seq") { // the look for cancels, which goes by the clock
				sent.Add(1)
			}
			return nil
		}, jobs.WithLease(time.Hour))
		cost := func(fn func()) int64 {
			before := sent.Load()
			fn()
			return sent.Load() - before
		}
		start := func(id string) func() {
			return func() {
				require.NoError(t, a.Start(t.Context(), id, returning("result", nil)))
				there.await(id, jobs.Succeeded)
			}
		}
		require.NoError(t, a.Start(t.Context(), "keeps the lease", stepping(nil)))
		assert.EqualValues(t, 3, cost(start("job")))

		kind := a.define("k", nil)
		assert.EqualValues(t, 1, cost(func() { a.enqueue(kind, "x", jobs.Delay(time.Hour)) }))

		began := time.Now()
		idle := cost(func() {
			defer a.work()()
			time.Sleep(time.Second)
		})
		assert.LessOrEqual(t, float64(idle), 15*time.Since(began).Seconds())
	})
}

// On PostgreSQL, where a claim is one statement that the test can apply behind the worker's back.
func TestAClaimWhoseReplyIsLostIsHandedBack(t *testing.T) {
	t.Parallel()
	there := newApp(t, testdb.Postgres(t))
	pool, err := there.db.DB()
	require.NoError(t, err)
	var lost atomic.Bool
	a := there.wired(func(st testdb.Statement) error {
		if !strings.HasPrefix(st.SQL, "WITH picked") || lost.Swap(true) {
			return nil
		}
		_, err := pool.Exec(st.SQL, st.Args...)
		assert.NoError(t, err)
		return io.ErrUnexpectedEOF
	}, jobs.WithLease(time.Hour))
	id := a.enqueue(a.define("k", nil), "x", jobs.MaxAttempts(1))
	a.work()
	assert.Equal(t, jobs.Succeeded, end(t, there.Manager, id).State)
	assert.True(t, lost.Load())
}

// rowsRead returns how many rows and index entries the app's one connection has read.
func (a *app) rowsRead() (n int64) {
	if testdb.IsPostgres(a.dsn) {
		if a.db.Exec("SELECT pg_stat_force_next_flush()").Error != nil {
			a.t.Skip("before PostgreSQL 15 the counts come late")
		}
		require.NoError(a.t, a.db.Raw("SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid)::bigint "+
			"FROM pg_stat_user_tables t WHERE relid = 'inkan_jobs'::regclass").Scan(&n).Error)
		return n
	}
	var counts []struct{ Value int64 }
	require.NoError(a.t, a.db.Raw("SHOW SESSION STATUS LIKE 'Handler_read%'").Scan(&counts).Error)
	for _, count := range counts {
		n += count.Value
	}
	return n
}

// The table grows after the server has planned each statement for a tiny one.
func TestJobsThatCannotRunAreNotRead(t *testing.T) {
	eachServer(t, func(t *testing.T, a *app) {
		pool, err := a.db.DB()
		require.NoError(t, err)
		pool.SetMaxOpenConns(1)
		kind := a.define("k", failIfBad, hourly)
		a.enqueue(kind, "bad", jobs.Limit("busy", 1))
		a.enqueue(kind, "blocked", jobs.Limit("busy", 1))
		a.enqueue(kind, "delayed", jobs.Delay(time.Hour))
		a.enqueue(kind, "finished")
		a.enqueue(jobs.Define[string](a.Manager, "unknown", nil), "x")
		if testdb.IsPostgres(a.dsn) {
			require.NoError(t, a.db.Exec("ANALYZE inkan_jobs").Error)
		}
		round := func() {
			a.enqueue(kind, "x")
			a.enqueue(kind, "x", jobs.Limit("free", 1), jobs.Unique("u"))
			a.drain()
		}
		for range 6 {
			round()
		}
		a.multiply("seq BETWEEN 2 AND 5", 11)
		round()
		before := a.rowsRead()
		round()
		assert.Less(t, a.rowsRead()-before, int64(1000), "of 2,048 of each sort")
	})
}

// The statistics say that the table has pages and no row, as they do when a burst meets an idle queue.
func TestABurstIntoAnAnalyzedEmptyTableIsNotScanned(t *testing.T) {
	t.Parallel()
	a := newApp(t, testdb.Postgres(t))
	pool, err := a.db.DB()
	require.NoError(t, err)
	pool.SetMaxOpenConns(1)
	kind := a.define("k", nil)
	a.enqueue(kind, "x")
	a.multiply("seq > 0", 13)
	for _, query := range []string{"ALTER TABLE inkan_jobs SET (autovacuum_enabled = false)", "DELETE FROM inkan_jobs", "ANALYZE inkan_jobs"} {
		require.NoError(t, a.db.Exec(query).Error)
	}
	a.enqueue(kind, "delayed", jobs.Delay(time.Hour))
	a.multiply("seq > 0", 13)
	a.enqueue(kind, "x")
	counts := func() (n struct{ IdxScan, SeqTupRead int64 }) {
		a.rowsRead() // brings the counts up to date
		require.NoError(t, a.db.Raw("SELECT i.idx_scan, seq_tup_read FROM pg_stat_user_indexes i JOIN pg_stat_user_tables USING (relid) "+
			"WHERE indexrelid = 'inkan_jobs_pkey'::regclass").Scan(&n).Error)
		return n
	}
	before := counts()
	a.drain()
	after := counts()
	assert.GreaterOrEqual(t, after.IdxScan-before.IdxScan, int64(2), "the claim and the success go by the primary key")
	assert.Equal(t, before.SeqTupRead, after.SeqTupRead)
}
