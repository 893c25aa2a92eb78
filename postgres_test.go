package inkanstore_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/lib/pq"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// These are for PostgreSQL's traps. Those that another server can show run there too.
var postgresBehaviours = []behaviour{
	everywhere(noAnswerAbortsATransaction),
	everywhere(keysExpireInsideATransaction),
	everywhere(serializationFailuresAreTheApps, postgresServer, secondConnection),
	everywhere(guardUnderAnOlderSnapshot, postgresServer, secondConnection),
	everywhere(searchPathOfATransactionHasNoEffect, postgresServer),
	perEngine(ourSerializationFailuresAreRetried, postgresServer),
	perEngine(noFieldOfAnErrorHoldsData, postgresServer),
	perEngine(unfitTablesAreNamed, postgresServer),
}

var atRepeatableRead = &sql.TxOptions{Isolation: sql.LevelRepeatableRead}

func noAnswerAbortsATransaction(f *fixture) {
	f.NoError(f.store.SetMany(f.ctx, map[string]any{"text": "text", "full": int64(math.MaxInt64), "half": 1.5}, 0))
	lost := f.lock(f.store, "lost")
	f.yes(f.peer.ForceUnlock(f.ctx, "lost"))
	f.lock(f.peer, "lost")

	tx := f.begin()
	store := f.store.WithTx(tx)
	f.NoError(store.Set(f.ctx, "first", 1, 0))
	f.no(store.Get(f.ctx, "missing", nil))
	f.no(store.Take(f.ctx, "missing", nil))
	f.no(store.Replace(f.ctx, "missing", 1, 0))
	f.no(store.Expire(f.ctx, "missing", long))
	f.no(store.Add(f.ctx, "text", 1, 0))
	f.no(store.AddOrGet(f.ctx, "text", 1, 0, new(string)))
	f.no(store.IsLocked(f.ctx, "free"))
	f.ErrorIs(errOf(store.Increment(f.ctx, "text", 1, 0)), inkanstore.ErrNotInteger)
	f.ErrorIs(errOf(store.Increment(f.ctx, "half", 1, 0)), inkanstore.ErrNotInteger)
	f.ErrorIs(errOf(store.Increment(f.ctx, "full", 1, 0)), inkanstore.ErrOverflow)
	f.ErrorIs(errOf(store.Increment(f.ctx, "first", math.MaxInt64, 0)), inkanstore.ErrOverflow)
	f.ErrorIs(store.Update(f.ctx, "missing", new(int), 0, func(bool) error { return errApp }), errApp)
	f.ErrorIs(errOf(store.Lock(f.ctx, "lost")), inkanstore.ErrInTransaction)
	f.ErrorIs(lost.Guard(tx), inkanstore.ErrLockLost)
	f.NoError(store.Set(f.ctx, "last", 1, 0))
	f.NoError(tx.Commit().Error)
	f.allHold([]string{"first", "last", "text", "missing"}, func(i int) any { return []any{1, 1, "text", nil}[i] })
}

func keysExpireInsideATransaction(f *fixture) {
	store := f.store.WithTx(f.begin())
	f.NoError(store.SetMany(f.ctx, map[string]any{"add": 7, "count": 7}, brief))
	f.until("the keys expire", func() bool {
		found, err := store.Get(f.ctx, "add", nil)
		f.NoError(err)
		return !found
	})
	f.yes(store.Add(f.ctx, "add", 1, long))
	f.Equal(1, f.number(store.Increment(f.ctx, "count", 1, 0)))
}

// mustRetry checks for a serialization failure, in the driver's own type.
func (f *fixture) mustRetry(err error, call string) {
	f.t.Helper()
	f.ErrorAs(err, pick[any](f.site.driver == withPQ, new(*pq.Error), new(*pgconn.PgError)), call)
	f.Equal("40001", codeOf(err), call)
	f.NotErrorIs(err, inkanstore.ErrOutcomeUnknown, call)
}

// snapshot begins a transaction that sees nothing which commits later.
func (f *fixture) snapshot() *gorm.DB {
	tx := f.begin(atRepeatableRead)
	f.no(f.store.WithTx(tx).Get(f.ctx, "snapshot", nil))
	return tx
}

func serializationFailuresAreTheApps(f *fixture) {
	for name, r := range f.rivals() {
		for _, changed := range []bool{false, true} { // or else it is new
			store := f.store.Namespace(fmt.Sprint(name, changed))
			if changed {
				f.NoError(store.Set(f.ctx, "key", 6, 0))
			} else if name == "clear" { // it goes by the keys in its snapshot
				continue
			}
			tx := f.snapshot()
			f.NoError(store.Set(f.ctx, "key", 7, 0))
			f.mustRetry(r.write(store.WithTx(tx)), name)
			f.NoError(tx.Rollback().Error)
			f.holdsIn(store, "key", 7)
		}
	}
}

func guardUnderAnOlderSnapshot(f *fixture) {
	for _, row := range []string{"new", "released"} {
		tx := f.snapshot()
		lease := f.lock(f.store, "name")
		f.mustRetry(lease.Guard(tx), row)
		f.NoError(tx.Rollback().Error)
		f.NoError(lease.Context().Err(), "the lease goes on")

		tx = f.snapshot()
		f.NoError(lease.Extend(f.ctx, long))
		f.NoError(lease.Guard(tx), "a renewal is no conflict")
		f.NoError(lease.Unlock(f.ctx))
		f.taken("name")
		f.NoError(tx.Commit().Error)
	}

	// In the snapshot, the lease is still held.
	lease, tx := f.lock(f.store, "name"), f.snapshot()
	f.yes(f.peer.ForceUnlock(f.ctx, "name"))
	f.lock(f.peer, "name")
	f.mustRetry(lease.Guard(tx), "after a takeover")
}

func searchPathOfATransactionHasNoEffect(f *fixture) {
	f.distinct(f.store, "taken", "deleted")
	lease, sub, tx := f.lock(f.store, "name"), f.subscribe(f.peer, "channel"), f.begin()
	// Temporary tables come first on any path.
	f.NoError(tx.Exec("CREATE TEMPORARY TABLE inkan_store (LIKE inkan_store INCLUDING ALL) ON COMMIT DROP").Error)
	f.NoError(tx.Exec("SET LOCAL search_path = tenant").Error)
	f.NoError(lease.Guard(tx))
	f.writeEachWay(f.store.WithTx(tx))
	f.NoError(tx.Commit().Error)
	f.holds("set", awkward)
	f.misses("taken")
	f.receives(sub, "inside")
}

// inTrigger has a table run some PL/pgSQL before each row is written.
func (f *fixture) inTrigger(table, body string) {
	execAll(f.t, f.tables, "CREATE OR REPLACE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "+body+"; RETURN NEW; END $$",
		"CREATE OR REPLACE TRIGGER meddle BEFORE INSERT OR UPDATE ON "+table+" FOR EACH ROW EXECUTE FUNCTION meddle()")
}

// The plugin writes at READ COMMITTED, so only a trigger can make it meet one.
func ourSerializationFailuresAreRetried(f *fixture) {
	f.unswept()
	f.exec("CREATE SEQUENCE attempts")
	for _, table := range []string{"inkan_store", "inkan_events", "inkan_locks"} {
		f.inTrigger(table, "IF nextval('attempts') < 3 THEN RAISE serialization_failure; END IF")
	}
	for i, call := range append(f.writeCalls(),
		func(key string) error { return f.store.Publish(f.ctx, key, 1) },
		func(key string) error { return errOf(f.store.Lock(f.ctx, key)) },
	) {
		f.exec("SELECT setval('attempts', 1, false)")
		f.tap.reset()
		f.NoError(call(fmt.Sprint(i)), "call %d", i)
		f.Equal(2, f.tap.count("Error 40001"), "call %d", i)
	}
	f.holds("2", 1)
	f.Equal(1, f.rows("inkan_events"))
}

func noFieldOfAnErrorHoldsData(f *fixture) {
	refusals := func(code string) {
		f.t.Helper()
		store := inkanstore.From(f.db.Debug())
		for _, err := range []error{
			store.Set(f.ctx, secret, secret, 0),
			store.SetMany(f.ctx, map[string]any{secret: secret, "other": secret}, 0),
			store.WithTx(f.begin()).Set(f.ctx, secret, secret, 0),
		} {
			f.Equal(code, codeOf(err))
			f.discreet(err)
		}
		f.NotContains(f.log.String()+f.spy.String(), secret)
	}
	f.exec("ALTER TABLE inkan_store ADD CONSTRAINT odd CHECK (false)")
	refusals("23514") // its Detail is the whole row
	f.inTrigger("inkan_store", "PERFORM NEW.v::int")
	refusals("22P02")
	f.inTrigger("inkan_store", "RAISE 'no % here', btrim(NEW.v, '\"') USING HINT = NEW.v, DETAIL = NEW.k")
	refusals("P0001")
	f.inTrigger("inkan_store", "RAISE check_violation USING MESSAGE = 'no ' || btrim(NEW.v, '\"')")
	refusals("23514")
}

func unfitTablesAreNamed(f *fixture) {
	like := func(table string) string { return fmt.Sprintf(postgresDialect.copyTable, table) + "; " }
	const serial = "ALTER TABLE odd ALTER id DROP IDENTITY; CREATE SEQUENCE odd_ids OWNED BY odd.id; ALTER TABLE odd ALTER id SET DEFAULT nextval('odd_ids')"
	for _, c := range []struct {
		option       func(string) inkanstore.Option
		made, naming string
	}{
		{inkanstore.WithTable, "CREATE TABLE odd (key text PRIMARY KEY, value jsonb NOT NULL, expires_at timestamptz)", "inkanstore.WithTable"},
		{inkanstore.WithTable, "CREATE TABLE odd (LIKE inkan_store INCLUDING ALL) PARTITION BY HASH (k)", "plain table"},
		{inkanstore.WithTable, like("inkan_store") + "ALTER TABLE odd ENABLE ROW LEVEL SECURITY", "DISABLE ROW LEVEL SECURITY"},
		{inkanstore.WithEventsTable, like("inkan_events") + "ALTER TABLE odd ALTER id SET CACHE 20", "CACHE 1"},
		{inkanstore.WithEventsTable, like("inkan_events") + "ALTER TABLE odd ALTER id DROP IDENTITY", "AS IDENTITY"},
		{inkanstore.WithEventsTable, like("inkan_events") + serial, "GRANT USAGE ON SEQUENCE"},
		{inkanstore.WithLocksTable, like("inkan_locks") + "DROP INDEX odd_token_lock_name_idx", "CREATE UNIQUE INDEX ON"},
	} {
		execAll(f.t, f.tables, strings.Split(c.made, "; ")...)
		f.refusesSchema(use(f.t, asUserWith(f.t, f.site.dsn, fourGrants), c.option("odd")), "table odd", c.naming)
		f.exec("DROP TABLE odd")
	}
}

// No read shows an uncommitted insert, so each is found only by waiting for it.
// TestHeldRowsStarveNothing has the transaction commit.
func TestCallsGoOnWhenManyInsertsRollBack(t *testing.T) {
	t.Parallel()
	f := setup{postgres: true, pool: 10}.start(t).fixture(t, "inkan:")
	held, tx := numbered("new", 240), f.peersTx()
	f.NoError(f.peer.WithTx(tx).SetMany(f.ctx, zeros(held...), 0))
	f.goesOnWhileStuck(func(returned *atomic.Int32) error { return f.writeAll(held, returned) }, func() error { return tx.Rollback().Error })
	f.allHold(held, func(i int) any { return pick[any](i%6 == 5, large, 1) })
}

// The suite's pools are opened for GORM, with a tap. These GORM opens itself, as in an app.
func TestPoolsThatGORMOpensOnPostgres(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]func(testing.TB) postgres.Config{
		"time zone": func(t testing.TB) postgres.Config {
			return postgres.Config{DSN: testdb.With(testdb.Postgres(t), "TimeZone=Asia/Shanghai")}
		},
		"pgbouncer": func(t testing.TB) postgres.Config {
			return postgres.Config{DSN: testdb.PgBouncer(t), PreferSimpleProtocol: true}
		},
		"pq": func(t testing.TB) postgres.Config {
			return postgres.Config{DriverName: "postgres", DSN: testdb.Postgres(t)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			db, err := gorm.Open(postgres.New(config(t)), &gorm.Config{Logger: logger.Discard})
			require.NoError(t, err)
			pool, err := db.DB()
			require.NoError(t, err)
			defer pool.Close()
			plugin := inkanstore.New()
			require.NoError(t, db.Use(plugin))
			defer plugin.Close()

			store := inkanstore.From(db)
			require.NoError(t, together(crowd, func(int) error {
				return errors.Join(errOf(store.Increment(t.Context(), awkward, 1, long)), store.WithWaitLock(t.Context(), awkward, doNothing))
			}))
			var entry inkanstore.StoreEntry
			require.NoError(t, db.Take(&entry, &inkanstore.StoreEntry{Key: "inkan:" + awkward}).Error)
			require.EqualValues(t, fmt.Sprint(crowd), entry.Value)
			require.WithinDuration(t, time.Now().Add(long), entry.Expires.Time, 2*patience)
		})
	}
}

// The tap stands in for a link that has gone silent, on which lib/pq heeds no context.
func TestStatementsThatLibPQCannotEndLeaveTheAppItsConnections(t *testing.T) {
	t.Parallel()
	f := libPQ.start(t).fixture(t, "inkan:")
	f.pool.SetMaxOpenConns(12)
	silence, speak := context.WithCancel(f.ctx)
	defer speak()
	hook(&f.tap.before, func(st statement) {
		if strings.Contains(st.SQL, "inkan_store") {
			<-silence.Done()
		}
	})
	for range 20 {
		ctx, cancel := context.WithTimeout(f.ctx, 5*brief)
		f.ErrorIs(errOf(f.store.Get(ctx, "key", nil)), context.DeadlineExceeded)
		cancel()
	}
	f.LessOrEqual(f.pool.Stats().InUse, 9)
	f.NoError(f.db.WithContext(f.ctx).Exec("SELECT 1").Error)
	speak()
	f.no(f.store.Get(f.ctx, "key", nil))
}

// Update gives up its place after 13 s, when the server has ended its transaction. Not so while lib/pq keeps the connection.
func TestAnUpdateThatLibPQCannotEndKeepsItsPlace(t *testing.T) {
	t.Parallel()
	f := libPQ.start(t).fixture(t, "inkan:")
	f.pool.SetMaxOpenConns(3)
	silence, speak := context.WithTimeout(f.ctx, 15*time.Second)
	defer speak()
	var stuck atomic.Int32
	hook(&f.tap.before, func(st statement) {
		if strings.Contains(st.SQL, "inkan_store") && silence.Err() == nil {
			stuck.Add(1)
			<-silence.Done()
		}
	})
	_ = together(2, func(i int) error { // the one that was stuck fails
		return f.store.Update(f.ctx, fmt.Sprint(i), new(int), 0, func(bool) error { return nil })
	})
	f.EqualValues(1, stuck.Load())
}
