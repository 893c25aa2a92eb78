package inkanstore_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// These show that the plugin is a good neighbour to its app, whatever the load.
var neighbourBehaviours = []behaviour{
	perEngine(renewalsAreBatched),
	perEngine(manyUpdatesCanRefuseAMissingKey),
	perEngine(connectionsGoBackAsFound, aServer),
	perEngine(preparedStatementsAreBoundedAndFreed, mysqlServer),
}

// onPools runs a test on each server, with a pool of each size. A size of 0 is no limit.
// These hold short leases, so they do not share the process with tests that keep both cores busy.
func onPools(t *testing.T, sizes []int, test func(*fixture)) {
	for _, s := range servers {
		for _, s.pool = range sizes {
			t.Run(fmt.Sprint(s.name, " pool of ", s.pool), s.alone(test))
		}
	}
}

// alone returns a parallel test on a database of its own.
func (s setup) alone(test func(*fixture)) func(*testing.T) {
	return func(t *testing.T) {
		t.Parallel()
		test(s.start(t).fixture(t, "inkan:"))
	}
}

var usualPools = []int{3, 10, 0}

// watchConnections slows the link down. The function that it returns checks that
// the plugin has kept to its share of the pool since.
func (f *fixture) watchConnections() (check func()) {
	var mu sync.Mutex
	peak, most := 0, 8
	hook(&f.tap.before, func(st statement) {
		lag(st)
		mu.Lock()
		defer mu.Unlock()
		peak = max(peak, f.pool.Stats().InUse)
	})
	if f.site.pool >= 3 {
		most = min(most, f.site.pool-1)
	}
	return func() {
		f.t.Helper()
		mu.Lock()
		defer mu.Unlock()
		f.Positive(peak)
		f.LessOrEqual(peak, most, "connections in use at once")
	}
}

// renewing acquires leases that would soon end, if they were not renewed.
func (f *fixture) renewing(names []string) []*inkanstore.Lease {
	leases := make([]*inkanstore.Lease, len(names))
	f.NoError(each(names, func(i int, name string) (err error) {
		leases[i], err = f.store.Lock(f.ctx, name, inkanstore.LockTTL(4*renewable), inkanstore.LockRenew())
		return err
	}))
	return leases
}

// untilRenewed waits until each of the marked leases has been in a statement, and
// returns how many statements that took. On SQLite, only commits count.
func (f *fixture) untilRenewed(leases []*inkanstore.Lease) (statements int) {
	f.t.Helper()
	var seen sync.Map
	var renewed, sent atomic.Int32
	hook(&f.tap.after, func(st statement) {
		if int(renewed.Load()) < len(leases) && (f.onServer() || st.SQL == "COMMIT") {
			sent.Add(1)
		}
		for _, i := range st.keys {
			if _, before := seen.Swap(i, true); !before {
				renewed.Add(1)
			}
		}
	})
	f.until("each lease is renewed", func() bool {
		for _, lease := range leases {
			f.NoError(context.Cause(lease.Context()))
		}
		return int(renewed.Load()) == len(leases)
	})
	return int(sent.Load())
}

func (f *fixture) addOne(store *inkanstore.Store, key string) error {
	var n int
	return store.Update(f.ctx, key, &n, 0, func(bool) error { n++; return nil })
}

// writeCalls has a call for each way in which a write reaches the database.
func (f *fixture) writeCalls() []func(key string) error {
	return []func(string) error{
		func(key string) error { return f.store.Set(f.ctx, key, 1, 0) },
		func(key string) error { return errOf(f.store.Add(f.ctx, key, 1, 0)) },
		func(key string) error { return errOf(f.store.Increment(f.ctx, key, 1, 0)) },
		func(key string) error { return f.addOne(f.store, key) },
		func(key string) error { return f.store.SetMany(f.ctx, map[string]any{key: 1, key + "+": 1}, 0) },
		func(key string) error { return f.store.Set(f.ctx, key, large, 0) },
	}
}

// writeAll makes one of writeCalls for each key, all at once, and counts those that have returned.
func (f *fixture) writeAll(keys []string, returned *atomic.Int32) error {
	calls := f.writeCalls()
	return each(keys, func(i int, key string) error {
		defer returned.Add(1)
		return calls[i%len(calls)](key)
	})
}

func TestConnectionsAreBoundedUnderAnyLoad(t *testing.T) {
	onPools(t, append([]int{1}, usualPools...), func(f *fixture) {
		f.set("page", large, 0)
		check := f.watchConnections()
		leases := f.renewing(marked(2 * crowd))
		f.untilRenewed(leases)
		f.subscribe(f.store, "channel")
		f.NoError(together(2, func(i int) error {
			if i == 0 {
				return f.writeAll(numbered("key", 2*crowd), new(atomic.Int32))
			}
			return each(numbered("name", crowd/2), func(_ int, name string) error {
				return errors.Join(
					expect(true)(f.store.Get(f.ctx, "page", nil)),
					f.store.GetMany(f.ctx, numbered(name, 100), nil),
					f.store.Publish(f.ctx, "channel", large),
					f.store.WithWaitLock(f.ctx, name, doNothing),
					errOf(f.store.IsLocked(f.ctx, name)),
					f.store.Delete(f.ctx, name, name+"+"),
				)
			})
		}))
		f.untilRenewed(leases)
		check()
	})
}

func renewalsAreBatched(f *fixture) {
	leases := f.renewing(marked(400))
	f.Less(f.untilRenewed(leases), len(leases)/3)
}

// goesOnWhileStuck starts calls that wait until release. Meanwhile a lease must
// outlast its TTL, and the app's queries and the calls on other keys must return.
func (f *fixture) goesOnWhileStuck(stuck func(returned *atomic.Int32) error, release func() error, otherKeys ...string) {
	f.t.Helper()
	var returned atomic.Int32
	// A pool of three keeps no connection for renewals, so one may wait for a stalled write.
	lengths := pick(f.site.pool == 3, 2, 1)
	check, lease := f.watchConnections(), f.lock(f.store, "lease", inkanstore.LockTTL(time.Duration(lengths)*renewable), inkanstore.LockRenew())
	waiting := inBackground(func() error { return stuck(&returned) })
	for range lengths {
		f.outlastsItsTTL(lease, "lease")
	}
	f.NoError(f.writeAll(append(numbered("z", crowd), otherKeys...), new(atomic.Int32)))
	f.holdsIn(f.store, "z0", 1)
	f.NoError(f.lock(f.store, "name").Unlock(f.ctx))
	check()
	f.NoError(f.db.WithContext(f.ctx).Exec("SELECT 1").Error)
	f.NoError(context.Cause(lease.Context()))
	f.Zero(returned.Load(), "the stuck calls still wait")
	f.NoError(release())
	f.NoError(await(f, waiting))
}

// peersTx begins a transaction in the other process, and has it write. Without
// that, InnoDB would end it at a rollback to its first savepoint.
func (f *fixture) peersTx() *gorm.DB {
	tx := f.site.second.db.Begin()
	f.t.Cleanup(func() { tx.Rollback() })
	f.NoError(tx.Create(&order{}).Error)
	return tx
}

func zeros(keys ...string) map[string]any {
	values := map[string]any{}
	for _, key := range keys {
		values[key] = 0
	}
	return values
}

func TestHeldRowsStarveNothing(t *testing.T) {
	onPools(t, usualPools, func(f *fixture) {
		old, uncommitted := numbered("old", 120), numbered("new", 120)
		held := slices.Concat(old, uncommitted)
		f.NoError(f.peer.SetMany(f.ctx, zeros(append(numbered("y", 300), old...)...), 0)) // y keeps z pages away
		tx := f.peersTx()
		f.NoError(f.peer.WithTx(tx).SetMany(f.ctx, zeros(held...), 0))
		f.goesOnWhileStuck(func(returned *atomic.Int32) error { return f.writeAll(held, returned) }, func() error { return tx.Commit().Error })
		f.allHold(held, func(i int) any { return []any{1, 0, 1, 1, 1, large}[i%6] })
	})
}

// InnoDB has no cure for these. A rollback leaves a transaction with a lock on a
// whole gap between rows, and every insert there waits for it.
func TestALockedGapStopsOnlyTheCallsThatNeedIt(t *testing.T) {
	t.Parallel()
	undo := func(f *fixture, write func(*inkanstore.Store) error) *gorm.DB {
		if isMariaDB(f.t, f.site.dsn) {
			f.t.Skip("MariaDB locks no gap at a rollback to a savepoint")
		}
		tx := f.peersTx()
		f.ErrorIs(tx.Transaction(func(tx *gorm.DB) error { f.NoError(write(f.peer.WithTx(tx))); return errApp }), errApp)
		return tx
	}
	// The gap is from "f" to "h", which are rows, and so free.
	besideKeys := func(f *fixture, lockGap func() *gorm.DB) {
		f.NoError(f.peer.SetMany(f.ctx, zeros("e+", "f", "h"), 0))
		tx, inside := lockGap(), numbered("g", 60)
		f.goesOnWhileStuck(func(returned *atomic.Int32) error { return f.writeAll(inside, returned) }, func() error { return tx.Commit().Error },
			"f", "h", "d", "i")
		f.allHold(inside, func(i int) any { return pick[any](i%6 == 5, large, 1) })
	}
	for name, test := range map[string]func(*fixture){
		"messages after a savepoint": func(f *fixture) {
			tx := undo(f, func(store *inkanstore.Store) error { return store.Publish(f.ctx, "channel", "undone") })
			f.goesOnWhileStuck(func(returned *atomic.Int32) error {
				return together(120, func(i int) error {
					defer returned.Add(1)
					return f.store.Publish(f.ctx, "channel", pick(i%3 == 0, "small", large))
				})
			}, func() error { return tx.Commit().Error })
			f.Equal(120, f.rows("inkan_events"))
		},
		"keys after a savepoint": func(f *fixture) {
			besideKeys(f, func() *gorm.DB {
				return undo(f, func(store *inkanstore.Store) error { return store.Set(f.ctx, "g", 1, 0) })
			})
		},
		"keys after a wait for a row that rolled back": func(f *fixture) {
			besideKeys(f, func() *gorm.DB {
				first, heir := f.peersTx(), f.peersTx()
				f.NoError(f.peer.WithTx(first).Set(f.ctx, "g", 1, 0))
				waiting := inBackground(func() error { return f.peer.WithTx(heir).Set(f.ctx, "g", 2, 0) })
				f.untilBlocked("INSERT")
				f.NoError(first.Rollback().Error)
				f.NoError(await(f, waiting))
				return heir
			})
		},
	} {
		for _, size := range []int{3, 10} {
			t.Run(fmt.Sprint(name, " on a pool of ", size), setup{pool: size}.alone(test))
		}
	}
}

func TestCallsInsideUpdateDoNotDeadlock(t *testing.T) {
	onPools(t, usualPools, func(f *fixture) {
		check, keys := f.watchConnections(), numbered("outer", crowd/2)
		f.NoError(each(keys, func(_ int, key string) error {
			return f.store.Update(f.ctx, key, new(int), 0, func(bool) error {
				return errors.Join(
					f.store.Set(f.ctx, "set "+key, 1, 0),
					expect(true)(f.store.Get(f.ctx, "set "+key, nil)),
					f.store.WithLock(f.ctx, key, doNothing),
					f.addOne(f.store, "inner"),
				)
			})
		}))
		f.holds("inner", len(keys))
		check()
	})
}

// The function's own goroutine is what tells the plugin of a call inside it.
func TestUpdatesThatWaitForOtherGoroutinesDoNotDeadlock(t *testing.T) {
	onPools(t, []int{10}, func(f *fixture) {
		f.NoError(each(numbered("outer", 4), func(_ int, key string) error {
			return f.store.Update(f.ctx, key, new(int), 0, func(bool) error {
				return <-inBackground(func() error { return f.addOne(f.store, "inner "+key) })
			})
		}))
		f.holds("inner outer3", 1)
	})
}

// With one connection or one writer, such a call could only wait for ever.
func TestACallThatNeedsWhatUpdateHoldsIsRefused(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]setup{"mysql": {pool: 1}, "postgres": {postgres: true, pool: 1}, "sqlite": cgoSQLite} {
		t.Run(name, func(t *testing.T) {
			f := s.start(t).fixture(t, "inkan:")
			f.NoError(f.store.Update(f.ctx, "outer", new(int), 0, func(bool) error {
				for _, call := range f.writeCalls() {
					f.ErrorContains(call("inner"), "inside Update's function")
				}
				f.Equal(s.pool == 1, errOf(f.store.Get(f.ctx, "inner", nil)) != nil)
				return nil
			}))
			f.holds("outer", 0)
			f.misses("inner")
		})
	}
}

func manyUpdatesCanRefuseAMissingKey(f *fixture) {
	stores := []*inkanstore.Store{f.store, f.peer, f.open().store, f.open().store}
	f.NoError(together(64, func(i int) error {
		err := stores[i%4].Update(f.ctx, fmt.Sprint("absent", i/16), new(int), 0, func(found bool) error { return pick(found, nil, errApp) })
		return expect(true)(err != nil, unless(errApp, err))
	}))
	f.misses("absent0")
}

// eachConnection takes all of the pool's connections, and then gives them back.
func (f *fixture) eachConnection(visit func(*sql.Conn)) {
	for range f.pool.Stats().MaxOpenConnections {
		conn, err := f.pool.Conn(f.ctx)
		f.NoError(err)
		defer conn.Close()
		visit(conn)
	}
}

func connectionsGoBackAsFound(f *fixture) {
	query, params := f.dialect().settings, f.dialect().unusual
	if f.onMySQL() {
		level := pick(isMariaDB(f.t, f.site.dsn), "tx_isolation", "transaction_isolation")
		query, params = "SELECT CONCAT(("+query+"), @@"+level+")", params+"&"+variable(level, "READ-COMMITTED")
	}
	found := column[string](f.t, plainPool(f.t, testdb.With(f.site.dsn, params)), query)[0]
	f.Contains(found, "1234")
	f.node = f.openWith(params)
	f.store = f.node.store
	f.pool.SetMaxOpenConns(3)
	var newest atomic.Int64
	hook(&f.tap.after, func(st statement) { newest.Store(max(newest.Load(), st.Conn)) })
	asFound := func(after string) {
		f.eachConnection(func(conn *sql.Conn) {
			var settings string
			f.NoError(conn.QueryRowContext(f.ctx, query).Scan(&settings))
			f.Equal(found, settings, "after %s", after)
		})
		f.LessOrEqual(newest.Load(), int64(3), "no connection was replaced after %s", after)
	}

	f.untilBatched(manyWrites, func(keys []string) { f.NoError(f.writeAll(keys, new(atomic.Int32))) })
	asFound("batches")
	f.ErrorIs(f.store.Update(f.ctx, "key", new(int), 0, func(bool) error { return errApp }), errApp)
	asFound("a refusal")
	f.Panics(func() { _ = f.store.Update(f.ctx, "key", new(int), 0, func(bool) error { panic("in fn") }) })
	asFound("a panic")
	f.NoError(f.addOne(f.store, "key"))
	f.NoError(f.plugin.Close())
	f.Zero(f.pool.Stats().InUse)
	asFound("Close")
}

func preparedStatementsAreBoundedAndFreed(f *fixture) {
	const connections = 4
	f.unswept()
	f.pool.SetMaxOpenConns(connections)
	// Only MySQL counts the memory by default.
	measured := !isMariaDB(f.t, f.site.dsn)
	const memory = "SELECT COALESCE(SUM(current_number_of_bytes_used), 0) FROM performance_schema.memory_summary_by_thread_by_event_name " +
		"JOIN performance_schema.threads USING (thread_id) WHERE processlist_db = DATABASE() AND event_name LIKE 'memory/sql/Prepared_statement%'"
	prepared := func() (most int) {
		f.eachConnection(func(conn *sql.Conn) {
			count := func(what string) (n int) {
				f.NoError(conn.QueryRowContext(f.ctx, "SHOW SESSION STATUS LIKE 'Com_stmt_"+what+"'").Scan(new(string), &n))
				return n
			}
			most = max(most, count("prepare")-count("reprepare")-count("close"))
		})
		return most
	}
	for size := 1; size <= 100; size += 7 {
		keys := marked(size)
		for _, call := range f.keyCalls() {
			f.NoError(each(keys, func(_ int, key string) error { return call(key) }))
		}
		f.NoError(f.store.GetMany(f.ctx, keys, nil))
		f.NoError(f.store.Delete(f.ctx, keys...))
		f.NoError(each(keys, func(_ int, key string) error {
			return errors.Join(f.store.Publish(f.ctx, key, 1), f.store.WithLock(f.ctx, key, doNothing))
		}))
		if measured {
			used := column[int](f.t, f.tables, memory)[0]
			f.Positive(used)
			f.Less(used, connections*2<<20)
		}
	}
	f.Positive(f.tap.count(manyWrites))
	f.Positive(prepared())
	f.Less(prepared(), 64)
	f.NoError(f.plugin.Close())
	f.until("the statements are freed", func() bool { return prepared() == 0 })
}
