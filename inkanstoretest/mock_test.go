package inkanstoretest_test

import (
	"context"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/DATA-DOG/go-sqlmock"
	"github.com/glebarez/sqlite"
	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/inkanstore/inkanstore"
	kit "github.com/inkanstore/inkanstore/inkanstoretest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errDown = errors.New("the database is down")

// storeCall is a call that writes "new" for an hour, with its expectation.
type storeCall struct {
	expect func(*kit.Mock) *kit.Call
	call   func(*inkanstore.Store) (any, error)
	want   any
}

func writes(c *kit.Call) *kit.Call { return c.WithValue("new").WithTTL(time.Hour) }

// reading turns a call that decodes into one that returns the text, or "none".
func reading(read func(*inkanstore.Store, context.Context, string, any) (bool, error)) func(*inkanstore.Store) (any, error) {
	return func(s *inkanstore.Store) (any, error) {
		got := "none"
		found, err := read(s, ctx, "k", &got)
		return []any{got, found}, err
	}
}

func add(s *inkanstore.Store) (any, error)     { return s.Add(ctx, "k", "new", time.Hour) }
func replace(s *inkanstore.Store) (any, error) { return s.Replace(ctx, "k", "new", time.Hour) }
func expire(s *inkanstore.Store) (any, error)  { return s.Expire(ctx, "k", time.Hour) }

func addOrGet(s *inkanstore.Store) (any, error) {
	got := "none"
	added, err := s.AddOrGet(ctx, "k", "new", time.Hour, &got)
	return []any{got, added}, err
}

func update(s *inkanstore.Store) (any, error) {
	var value, old string
	err := s.Update(ctx, "k", &value, time.Hour, func(bool) error {
		old, value = value, "new"
		return nil
	})
	return old, err
}

func edit(change func(*inkanstore.Edit[string])) func(*inkanstore.Store) (any, error) {
	return func(s *inkanstore.Store) (any, error) {
		return inkanstore.Of[string](s).Update(ctx, "k", 0, func(e *inkanstore.Edit[string]) error {
			change(e)
			return nil
		})
	}
}

func ttl(s *inkanstore.Store) (any, error) {
	left, found, err := s.TTL(ctx, "k")
	return []any{left, found}, err
}

var (
	get, take = reading((*inkanstore.Store).Get), reading((*inkanstore.Store).Take)
	held      = inkanstore.LockInfo{Name: "k", Holder: "host:1", Description: "why", Metadata: json.RawMessage(`{"a":1}`), Token: 9, TTL: time.Minute}
)

var storeCalls = map[string]storeCall{
	"get":          {func(m *kit.Mock) *kit.Call { return m.ExpectGet("k", "old") }, get, []any{"old", true}},
	"get null":     {func(m *kit.Mock) *kit.Call { return m.ExpectGet("k", nil) }, get, []any{"none", true}},
	"get the word": {func(m *kit.Mock) *kit.Call { return m.ExpectGet("k", "missing") }, get, []any{"missing", true}},
	"get missing":  {func(m *kit.Mock) *kit.Call { return m.ExpectGet("k", kit.Missing) }, get, []any{"none", false}},
	"take":         {func(m *kit.Mock) *kit.Call { return m.ExpectTake("k", "old") }, take, []any{"old", true}},
	"take missing": {func(m *kit.Mock) *kit.Call { return m.ExpectTake("k", kit.Missing) }, take, []any{"none", false}},
	"add":          {func(m *kit.Mock) *kit.Call { return writes(m.ExpectAdd("k", true)) }, add, true},
	"add loses":    {func(m *kit.Mock) *kit.Call { return writes(m.ExpectAdd("k", false)) }, add, false},
	"replace":      {func(m *kit.Mock) *kit.Call { return writes(m.ExpectReplace("k", true)) }, replace, true},
	"replace none": {func(m *kit.Mock) *kit.Call { return writes(m.ExpectReplace("k", false)) }, replace, false},
	"expire":       {func(m *kit.Mock) *kit.Call { return m.ExpectExpire("k", true).WithTTL(time.Hour) }, expire, true},
	"expire none":  {func(m *kit.Mock) *kit.Call { return m.ExpectExpire("k", false) }, expire, false},
	"add or get":   {func(m *kit.Mock) *kit.Call { return writes(m.ExpectAddOrGet("k", "old")) }, addOrGet, []any{"old", false}},
	"add, no get":  {func(m *kit.Mock) *kit.Call { return writes(m.ExpectAddOrGet("k", kit.Missing)) }, addOrGet, []any{"none", true}},
	"update":       {func(m *kit.Mock) *kit.Call { return m.ExpectUpdate("k", "old").WithValue("new") }, update, "old"},
	"update new":   {func(m *kit.Mock) *kit.Call { return writes(m.ExpectUpdate("k", kit.Missing)) }, update, ""},
	"ttl":          {func(m *kit.Mock) *kit.Call { return m.ExpectTTL("k", time.Hour, true) }, ttl, []any{time.Hour, true}},
	"ttl missing":  {func(m *kit.Mock) *kit.Call { return m.ExpectTTL("k", 0, false) }, ttl, []any{time.Duration(0), false}},
	"set": {
		func(m *kit.Mock) *kit.Call { return writes(m.ExpectSet("k")) },
		func(s *inkanstore.Store) (any, error) { return "", s.Set(ctx, "k", "new", time.Hour) }, "",
	},
	"increment": {
		func(m *kit.Mock) *kit.Call { return m.ExpectIncrement("k", -2, -5).WithTTL(0) },
		func(s *inkanstore.Store) (any, error) { return s.Increment(ctx, "k", -2, 0) }, int64(-5),
	},
	"increment to 0": {
		func(m *kit.Mock) *kit.Call { return m.ExpectIncrement("k", 1, 0) },
		func(s *inkanstore.Store) (any, error) { return s.Increment(ctx, "k", 1, time.Hour) }, int64(0),
	},
	"increment if": {
		func(m *kit.Mock) *kit.Call {
			return m.ExpectIncrementIf("k", -9, inkanstore.Counted{Found: true, Count: 4}).WithTTL(time.Hour)
		},
		func(s *inkanstore.Store) (any, error) {
			return s.IncrementIf(ctx, "k", -9, time.Hour, inkanstore.AtLeast(0))
		},
		inkanstore.Counted{Found: true, Count: 4},
	},
	"update the TTL": {
		func(m *kit.Mock) *kit.Call { return writes(m.ExpectUpdateSetTTL("k", "old")) },
		edit(func(e *inkanstore.Edit[string]) { e.Value = "new"; e.SetTTL(time.Hour) }), "new",
	},
	"update deletes": {func(m *kit.Mock) *kit.Call { return m.ExpectUpdateDelete("k", "old") }, edit((*inkanstore.Edit[string]).Delete), "old"},
	"update deletes none": {
		func(m *kit.Mock) *kit.Call { return m.ExpectUpdateDelete("k", kit.Missing) }, edit((*inkanstore.Edit[string]).Delete), "",
	},
	"keys": {
		func(m *kit.Mock) *kit.Call { return m.Namespace("n").ExpectKeys("b", "a") },
		func(s *inkanstore.Store) (_ any, failed error) {
			var keys []string
			for key, err := range s.Namespace("n").Keys(ctx) {
				keys, failed = append(keys, key), err
			}
			return keys, failed
		}, []string{"a", "b"},
	},
	"all": {
		func(m *kit.Mock) *kit.Call { return m.Namespace("n").ExpectAll(map[string]any{"a": 1, "b": 2}) },
		func(s *inkanstore.Store) (any, error) { return inkanstore.Of[int](s).Namespace("n").All(ctx) }, map[string]int{"a": 1, "b": 2},
	},
	"delete": {
		func(m *kit.Mock) *kit.Call { return m.ExpectDelete("k") },
		func(s *inkanstore.Store) (any, error) { return "", s.Delete(ctx, "k") }, "",
	},
	"delete several": {
		func(m *kit.Mock) *kit.Call { return m.ExpectDelete("b", "a", "c") },
		func(s *inkanstore.Store) (any, error) { return "", s.Delete(ctx, "c", "b", "a") }, "",
	},
	"get many": {
		func(m *kit.Mock) *kit.Call { return m.ExpectGetMany(map[string]any{"a": []int{1}, "b": kit.Missing}) },
		func(s *inkanstore.Store) (any, error) {
			var got map[string][]int
			err := s.GetMany(ctx, []string{"b", "a"}, &got)
			return got, err
		}, map[string][]int{"a": {1}},
	},
	"set many": {
		func(m *kit.Mock) *kit.Call { return m.ExpectSetMany(map[string]any{"a": 1, "b": 2}).WithTTL(time.Hour) },
		func(s *inkanstore.Store) (any, error) {
			return "", s.SetMany(ctx, map[string]any{"a": 1, "b": 2}, time.Hour)
		}, "",
	},
	"clear": {
		func(m *kit.Mock) *kit.Call { return m.Namespace("n").ExpectClear() },
		func(s *inkanstore.Store) (any, error) { return "", s.Namespace("n").Clear(ctx) }, "",
	},
	"publish": {
		func(m *kit.Mock) *kit.Call { return m.ExpectPublish("k").WithValue("new") },
		func(s *inkanstore.Store) (any, error) { return "", s.Publish(ctx, "k", "new") }, "",
	},
	"is not locked": {
		func(m *kit.Mock) *kit.Call { return m.ExpectInspectLock("k", nil) },
		func(s *inkanstore.Store) (any, error) { return s.IsLocked(ctx, "k") }, false,
	},
	"inspect": {
		func(m *kit.Mock) *kit.Call { return m.ExpectInspectLock("k", &held) },
		func(s *inkanstore.Store) (any, error) {
			info, _, err := s.InspectLock(ctx, "k")
			return info, err
		}, held,
	},
	"list": {
		func(m *kit.Mock) *kit.Call { return m.ExpectListLocks(held) },
		func(s *inkanstore.Store) (any, error) { return s.ListLocks(ctx) }, []inkanstore.LockInfo{held},
	},
}

// onEachMock runs a test on each way in which an app may have set up its mock.
func onEachMock(t *testing.T, test func(*testing.T, *gorm.DB, *kit.Mock)) {
	t.Run("new", func(t *testing.T) {
		db, mock := kit.NewMock(t)
		test(t, db, mock)
	})
	for _, name := range []string{"equal matcher", "PrepareStmt", "postgres", "sqlite"} {
		t.Run(name, func(t *testing.T) {
			pool, mock, err := sqlmock.New(sqlmock.QueryMatcherOption(sqlmock.QueryMatcherEqual))
			require.NoError(t, err)
			t.Cleanup(func() { _ = pool.Close() })
			dialector := mysql.New(mysql.Config{Conn: pool, SkipInitializeWithVersion: true})
			switch name {
			case "postgres":
				dialector = postgres.New(postgres.Config{Conn: pool})
			case "sqlite":
				mock.ExpectQuery("select sqlite_version()").WillReturnRows(sqlmock.NewRows([]string{""}).AddRow("3.41.2"))
				dialector = sqlite.Dialector{Conn: pool}
			}
			db, err := gorm.Open(dialector, &gorm.Config{Logger: logger.Discard, TranslateError: true})
			require.NoError(t, err)
			if name == "PrepareStmt" { // without GORM's cache, whose goroutine never ends
				db.ConnPool = &gorm.PreparedStmtDB{ConnPool: pool}
				db.Statement.ConnPool = db.ConnPool
			}
			test(t, db, kit.Attach(t, db, mock, inkanstore.WithPrefix("app"), inkanstore.WithTable("other")))
		})
	}
}

func TestEachCallInsideAndOutsideATransaction(t *testing.T) {
	onEachMock(t, func(t *testing.T, db *gorm.DB, mock *kit.Mock) {
		for name, c := range storeCalls {
			check := func(db *gorm.DB) error {
				got, err := c.call(inkanstore.From(db))
				require.NoError(t, err, name)
				require.Equal(t, c.want, got, name)
				return nil
			}
			c.expect(mock)
			mock.ExpectBegin()
			c.expect(mock)
			mock.ExpectCommit()
			require.NoError(t, check(db))
			require.NoError(t, db.Transaction(check), name)
			require.NoError(t, mock.ExpectationsWereMet(), name)
		}
	})
}

func TestEachCallFailsWithAnInjectedError(t *testing.T) {
	onEachMock(t, func(t *testing.T, db *gorm.DB, mock *kit.Mock) {
		for name, c := range storeCalls {
			c.expect(mock).WillReturnError(errDown)
			_, err := c.call(inkanstore.From(db))
			require.ErrorIs(t, err, errDown, name)
			require.NoError(t, mock.ExpectationsWereMet(), name)
		}
	})
}

func TestEachCallChecksItsPrefixAndNamespace(t *testing.T) {
	for name, c := range storeCalls {
		for _, view := range []func(*kit.Mock) *kit.Mock{
			func(m *kit.Mock) *kit.Mock { return m.WithPrefix("other") },
			func(m *kit.Mock) *kit.Mock { return m.Namespace("other") },
		} {
			assert.Contains(t, failures(func(t testing.TB) {
				db, mock := kit.NewMock(t)
				c.expect(view(mock))
				_, _ = c.call(inkanstore.From(db))
			}), "did not match", name)
		}
	}
}

func TestViewsAndLongKeys(t *testing.T) {
	db, mock := kit.NewMock(t)
	key := strings.Repeat("k", 1000)
	mock.WithPrefix("p").Namespace("a").Namespace("b").ExpectSet(key)
	require.NoError(t, inkanstore.From(db).WithPrefix("p:").Namespace("a").Namespace("b").Set(ctx, key, 1, time.Second))
}

func TestValuesMatchAsJSON(t *testing.T) {
	db, mock := kit.NewMock(t)
	mock.ExpectSet("k").WithValue(map[string]any{"a": 1, "b": "<"})
	require.NoError(t, inkanstore.From(db).Set(ctx, "k", json.RawMessage(`{"b": "<", "a": 1}`), 0))
}

func TestAWrongCallFailsTheTestEvenIfTheAppDropsTheError(t *testing.T) {
	for want, expect := range map[string]func(*kit.Mock){
		`sent "inkan:k", not "inkan:K"`:                 func(m *kit.Mock) { m.ExpectSet("K") },
		`sent 9007199254740993, not 9007199254740992`:   func(m *kit.Mock) { m.ExpectSet("k").WithValue(1 << 53) },
		`sent 9007199254740993, not "9007199254740993"`: func(m *kit.Mock) { m.ExpectSet("k").WithValue("9007199254740993") },
		`sent 1000000, not no TTL`:                      func(m *kit.Mock) { m.ExpectSet("k").WithTTL(0) },
		`sent 1000000, not 60000000`:                    func(m *kit.Mock) { m.ExpectSet("k").WithTTL(time.Minute) },
		`inkanstore add;`:                               func(m *kit.Mock) { m.ExpectAdd("k", true) },
		`UPDATE first`:                                  func(m *kit.Mock) { m.ExpectExec("UPDATE first"); m.ExpectSet("k") },
	} {
		assert.Contains(t, failures(func(t testing.TB) {
			db, mock := kit.NewMock(t)
			expect(mock)
			_ = inkanstore.From(db).Set(ctx, "k", 1<<53+1, time.Second)
		}), want)
	}
}

func TestMisuseFailsTheTestAtOnce(t *testing.T) {
	for want, misuse := range map[string]func(*kit.Mock){
		`"get" sends no TTL`:       func(m *kit.Mock) { m.ExpectGet("k", 1).WithTTL(time.Hour) },
		`"delete" sends no value`:  func(m *kit.Mock) { m.ExpectDelete("k").WithValue(1) },
		"Missing is no value":      func(m *kit.Mock) { m.ExpectSet("k").WithValue(kit.Missing) },
		"cannot encode chan int":   func(m *kit.Mock) { m.ExpectGet("k", make(chan int)) },
		"contains a NUL":           func(m *kit.Mock) { m.ExpectSet("\x00") },
		"namespace is empty":       func(m *kit.Mock) { m.Namespace("") },
		"needs a Namespace":        func(m *kit.Mock) { m.ExpectClear() },
		"1 to 900 keys, not 0":     func(m *kit.Mock) { m.ExpectDelete() },
		"needs an error":           func(m *kit.Mock) { m.ExpectSet("k").WillReturnError(nil) },
		"use mysql.ErrInvalidConn": func(m *kit.Mock) { m.ExpectSet("k").WillReturnError(driver.ErrBadConn) },
		"use ExpectLock alone":     func(m *kit.Mock) { m.ExpectLockedTransaction("k", nil).WillReturnError(errDown) },
	} {
		assert.Contains(t, failures(func(t testing.TB) {
			_, mock := kit.NewMock(t)
			misuse(mock)
		}), want)
	}
	assert.Contains(t, failures(func(t testing.TB) { kit.NewMock(t, inkanstore.WithTable("a b")) }), "WithTable")
}

func TestInjectedErrorsAreHandledAsRealOnes(t *testing.T) {
	db, mock := kit.NewMock(t)
	store := inkanstore.From(db)

	mock.ExpectSet("k").WillReturnError(mysqldriver.ErrInvalidConn)
	require.ErrorIs(t, store.Set(ctx, "k", 1, 0), inkanstore.ErrOutcomeUnknown)

	mock.ExpectSet("k").WillReturnError(&mysqldriver.MySQLError{Number: 1213})
	mock.ExpectSet("k")
	require.NoError(t, store.Set(ctx, "k", 1, 0))

	mock.ExpectIncrement("k", 1, 0).WillReturnError(inkanstore.ErrNotInteger)
	_, err := store.Increment(ctx, "k", 1, 0)
	require.ErrorIs(t, err, inkanstore.ErrNotInteger)
}

func TestPostgresErrorsAreHandledAsRealOnes(t *testing.T) {
	pool, sqlMock, err := sqlmock.New()
	require.NoError(t, err)
	defer pool.Close()
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: pool}), &gorm.Config{Logger: logger.Discard})
	require.NoError(t, err)
	mock, store := kit.Attach(t, db, sqlMock), inkanstore.From(db)

	mock.ExpectSet("k").WillReturnError(&pgconn.PgError{Code: "57P01"})
	require.ErrorIs(t, store.Set(ctx, "k", 1, 0), inkanstore.ErrOutcomeUnknown)

	mock.ExpectSet("k").WillReturnError(&pgconn.PgError{Code: "40001"})
	mock.ExpectSet("k")
	require.NoError(t, store.Set(ctx, "k", 1, 0))
}

func TestExpectationsInAnyOrder(t *testing.T) {
	db, mock := kit.NewMock(t)
	mock.MatchExpectationsInOrder(false)
	mock.ExpectIncrement("a", 1, 10)
	mock.ExpectIncrement("b", 1, 20)
	for _, want := range []struct {
		key   string
		count int64
	}{{"b", 20}, {"a", 10}} {
		count, err := inkanstore.From(db).Increment(ctx, want.key, 1, 0)
		require.NoError(t, err)
		require.Equal(t, want.count, count)
	}
}
