package inkanstore_test

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/engine"
)

// These count work, to show that a cost grows no faster than its job.
var growthBehaviours = []behaviour{
	perEngine(rollbacksCostASubscriberLittle, aServer),
	perEngine(longTransactionsCostAPollNothing, postgresServer),
	perEngine(aStampedeComputesOnceAndLeavesTogether),
}

// One publish in twenty rolls back, and leaves a hole in the ids.
func rollbacksCostASubscriberLittle(f *fixture) {
	const rounds, atOnce = 200, 4
	polls := plainPool(f.t, f.site.dsn)
	polls.SetMaxOpenConns(1)
	sub := f.subscribe(f.open(inkanstore.WithBackgroundPool(polls)).store, "channel")
	before := f.rowsRead(polls)
	for round := range rounds {
		if round%(20/atOnce) == 0 {
			f.ErrorIs(f.db.Transaction(func(tx *gorm.DB) error { f.publish(f.store.WithTx(tx), "channel", "undone"); return errApp }), errApp)
		}
		messages := slices.Repeat([]string{"kept"}, atOnce)
		f.NoError(f.db.Transaction(func(tx *gorm.DB) error { f.publish(f.store.WithTx(tx), "channel", messages...); return nil }))
		f.receives(sub, messages...)
	}
	var read int
	f.until("the server has counted", func() bool { read = f.rowsRead(polls) - before; return read >= rounds*atOnce })
	f.Less(read, 10*rounds*atOnce)
}

// While a snapshot is open, deleted rows stay in the index, so a step of the sweep
// must not read past those of the steps before it. The counter of page reads is the
// whole server's, and other tests add to it. So this repeats the last step's read
// until it finds a quiet moment.
func TestSweepUnderASnapshotReadsNoPageTwice(t *testing.T) {
	const rows, rowsToAPage = 8 * engine.MaxList, 16 << 10 / 255
	f := plainMySQL.start(t).fixture(t, "inkan:")
	f.unswept()
	f.exec("INSERT INTO inkan_store (k, v, e) SELECT LPAD(n, 255, '0'), '1', '2001-01-01' + INTERVAL n SECOND FROM ("+
		"WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 99) SELECT a.i * 100 + b.i AS n FROM n a, n b) x WHERE n < ?", rows)
	f.Zero(f.found(f.begin().Model(&order{})), "this read opens the snapshot")

	var last statement
	hook(&f.tap.after, func(st statement) {
		if strings.HasPrefix(st.SQL, "SELECT") && strings.Contains(st.SQL, "inkan_store") {
			last = st
		}
	})
	f.Equal(rows, f.number(f.store.Sweep(f.ctx)))
	f.exec("ANALYZE TABLE inkan_store") // as the server may at any time; it now takes the table for empty
	pagesRead := func() int { return f.status(f.tables, "Innodb_buffer_pool_read_requests") }
	f.until("the last step reads few pages", func() bool {
		before := pagesRead()
		f.exec(last.SQL, last.Args...)
		return pagesRead()-before < rows/rowsToAPage/2
	})
}

// While a transaction is open, PostgreSQL keeps every deleted row in the table and its
// indexes. This runs the poller's reads again, and has the server count their pages.
func longTransactionsCostAPollNothing(f *fixture) {
	const messages, fewPages = 20_000, 25 // their index alone has over 50
	f.unswept()
	sub := f.subscribe(f.store, "channel")
	for kind, open := range map[string]func(tx *gorm.DB){
		"idle":       func(*gorm.DB) {},
		"writing":    func(tx *gorm.DB) { f.NoError(tx.Create(&order{}).Error) },
		"publishing": func(tx *gorm.DB) { f.publish(f.store.WithTx(tx), "other", "late") },
	} {
		tx := f.snapshot()
		open(tx)
		f.exec("INSERT INTO inkan_events (c, m, at) SELECT 'other', '1', '2001-01-01' FROM generate_series(1, ?::int)", messages)
		f.quiet(sub, "channel")
		f.exec("DELETE FROM inkan_events") // as the sweep would

		reads := make(chan statement, 1000)
		hook(&f.tap.after, func(st statement) {
			if strings.HasPrefix(st.SQL, "SELECT") && len(reads) < cap(reads) {
				reads <- st
			}
		})
		// The poller looks for a reset once a second, and for open transactions every two.
		for began := time.Now(); time.Since(began) < 3*time.Second; {
			st := await(f, reads)
			var plans []struct{ Plan map[string]any }
			f.NoError(json.Unmarshal(column[[]byte](f.t, f.tables, "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) "+st.SQL, st.Args...)[0], &plans))
			f.Less(plans[0].Plan["Shared Hit Blocks"].(float64)+plans[0].Plan["Shared Read Blocks"].(float64), float64(fewPages), "beside one that is %s: %s", kind, st.SQL)
		}
		f.tap.after.Store(nil)
		f.NoError(tx.Rollback().Error)
	}
}

// Waiters that left one at a time could outlast the value's TTL, and compute again.
func aStampedeComputesOnceAndLeavesTogether(f *fixture) {
	const callers = 1000
	var computed atomic.Int32
	g := f.gate()
	stampede := inBackground(func() error {
		return together(callers, func(int) error {
			var got int32
			err := f.store.Remember(f.ctx, "key", &got, long, func(context.Context) (any, error) { g.hold(); return computed.Add(1), nil })
			return expect[int32](1)(got, err)
		})
	})
	await(f, g.reached)
	f.until("all have missed", func() bool { return f.spy.count("^SELECT") >= callers })
	f.spy.reset()
	g.open()
	f.NoError(await(f, stampede))
	f.EqualValues(1, computed.Load())
	f.Less(len(f.spy.all()), callers/20, "statements after the computation")
}
