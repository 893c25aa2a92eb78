package cache_test

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/cache"
	"github.com/inkanstore/inkanstore/inkanstoretest"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

func TestAValueLastsUntilItIsInvalidatedOrExpires(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		a, b := start(t, dsn), start(t, dsn)
		for _, key := range []string{"", "k", "K", "ä'\"", strings.Repeat("long", 100)} {
			require.Equal(t, 1, a.get(key, 1))
			require.Equal(t, 1, b.get(key, 2))
		}
		require.NoError(t, b.Invalidate(ctx, "k", "k", "missing"))
		require.NoError(t, b.Invalidate(ctx))
		require.Equal(t, []int{3, 1}, []int{a.get("k", 3), a.get("K", 3)})

		other, err := cache.New[int](inkanstore.From(a.db).Namespace("tenant"), "numbers", time.Hour)
		require.NoError(t, err)
		require.Equal(t, 9, get(t, other, "k", 9))
		require.NoError(t, b.InvalidateAll(ctx))
		require.Equal(t, []int{4, 4, 4, 9}, []int{a.get("k", 4), a.get("K", 4), b.get("k", 5), get(t, other, "k", 5)})

		inkanstoretest.Advance(t, a.db, time.Hour)
		require.Equal(t, 6, a.get("k", 6))
	})
}

func TestStatements(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		if testdb.IsSQLite(dsn) {
			t.Skip("there each write is a read and a write, with no round trip")
		}
		shared, local := start(t, dsn), start(t, dsn, withLocal)
		require.Equal(t, 3, shared.cost(func() { shared.get("a", 1) }), "a miss")
		require.Equal(t, 1, shared.cost(func() { shared.get("a", 1) }), "a hit")
		require.Equal(t, 2, shared.cost(func() { require.NoError(t, shared.InvalidateAll(ctx)) }))
		require.Equal(t, 3, shared.cost(func() { shared.get("a", 1) }), "a miss on an old value")
		require.LessOrEqual(t, local.cost(func() { local.get("b", 1) }), 4)
		local.keepsLocally("b", 1)
		require.LessOrEqual(t, shared.cost(func() { getMany(t, shared.Cache, numbered(0, 100), nil) }), 8, "a miss on many keys")
	})
}

func numbered(from, to int) (keys []string) {
	for i := from; i < to; i++ {
		keys = append(keys, strconv.Itoa(i))
	}
	return keys
}

// evens loads the keys that are even numbers, and notes what it was asked for.
func evens(asked func([]string)) func(context.Context, []string) (map[string]int, error) {
	return func(_ context.Context, missing []string) (map[string]int, error) {
		if asked != nil {
			asked(missing)
		}
		values := map[string]int{"not asked for": 1}
		for _, key := range missing {
			if n, _ := strconv.Atoi(key); n%2 == 0 {
				values[key] = n
			}
		}
		return values, nil
	}
}

func getMany(t *testing.T, c *cache.Cache[int], keys []string, asked func([]string)) map[string]int {
	t.Helper()
	values, err := c.GetMany(ctx, keys, evens(asked))
	require.NoError(t, err)
	return values
}

func TestManyKeysLoadInOneCall(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, withLocal, cache.WithNotFound(time.Minute))
		var calls [][]string
		asked := func(missing []string) { calls = append(calls, missing) }
		p.get("2", -2)
		require.Equal(t, map[string]int{"2": -2, "4": 4}, getMany(t, p.Cache, []string{"4", "3", "2", "4"}, asked))
		require.Empty(t, getMany(t, p.Cache, nil, asked))
		require.Equal(t, [][]string{{"3", "4"}}, calls)

		keys := numbered(0, 1100)
		for _, c := range []*cache.Cache[int]{p.Cache, p.Cache, start(t, dsn).Cache} {
			values := getMany(t, c, keys, asked)
			require.Len(t, values, len(keys)/2)
			require.Equal(t, 1098, values["1098"])
		}
		require.Len(t, calls, 2)
		require.NoError(t, p.Invalidate(ctx, keys...))
		require.Equal(t, 2, getMany(t, p.Cache, keys, asked)["2"])
		require.ElementsMatch(t, keys, calls[2])
	})
}

func TestNotFound(t *testing.T) {
	t.Parallel()
	dsn, absent := testdb.SQLite(t), fmt.Errorf("user 7: %w", gorm.ErrRecordNotFound)
	forgets, keeps := start(t, dsn), start(t, dsn, cache.WithNotFound(time.Minute), withLocal)
	_, err := forgets.Get(ctx, "a", fails(absent))
	require.Equal(t, absent, err)
	require.Equal(t, 1, forgets.get("a", 1))

	for _, end := range []func(){
		func() { inkanstoretest.Advance(t, keeps.db, time.Minute) }, func() { require.NoError(t, keeps.Invalidate(ctx, "b")) },
	} {
		require.NoError(t, keeps.Invalidate(ctx, "b"))
		for _, load := range []func(context.Context) (int, error){fails(absent), gives(1), gives(1)} {
			_, err = keeps.Get(ctx, "b", load)
			require.ErrorIs(t, err, cache.ErrNotFound)
		}
		end()
		require.Equal(t, 2, keeps.get("b", 2))
	}
}

func TestAValueOfAnEarlierShapeIsAMiss(t *testing.T) {
	type before struct{ Name string }
	type after struct {
		Name   string
		Banned bool `json:"-"`
	}
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn)
		old, current := open[before](p, withLocal), open[after](p, withLocal)
		get(t, old, "k", before{"mallory"})
		require.Equal(t, after{"mallory", true}, get(t, current, "k", after{"mallory", true}))
		require.Equal(t, after{"mallory", true}, get(t, open[after](p), "k", after{}))
		require.NoError(t, old.Invalidate(ctx, "k"))
		require.Equal(t, after{Name: "bob"}, get(t, current, "k", after{Name: "bob"}))
	})
}

func TestOneCallersChangeReachesNoOther(t *testing.T) {
	t.Parallel()
	type user struct{ Roles []string }
	users, loaded := open[*user](start(t, testdb.SQLite(t)), withLocal), &user{[]string{"guest"}}
	require.NoError(t, together(20, func(int) error {
		for range 20 {
			got, err := users.Get(ctx, "k", gives(loaded))
			if err != nil || got.Roles[0] != "guest" {
				return fmt.Errorf("got %v: %w", got, err)
			}
			got.Roles[0] = "admin"
		}
		return nil
	}))
	loaded.Roles[0] = "admin"
	require.Equal(t, "guest", get(t, users, "k", nil).Roles[0])
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	db, plugin := testdb.Open(t, testdb.SQLite(t), inkanstore.WithMaxValueSize(1<<10))
	store := inkanstore.From(db)
	refusal := func(_ any, err error) error { return err }
	for cause, err := range map[string]error{
		"store is nil":           refusal(cache.New[int](nil, "n", time.Hour)),
		"the name is empty":      refusal(cache.New[int](store, "", time.Hour)),
		"under a millisecond; a": refusal(cache.New[int](store, "n", 60)),
		"is negative":            refusal(cache.New[int](store, "n", time.Hour, cache.WithNotFound(-1))),
		"it takes bytes":         refusal(cache.New[int](store, "n", time.Hour, cache.WithLocal(1000))),
		"WithSlowLoad(30ns)":     refusal(cache.New[int](store, "n", time.Hour, cache.WithSlowLoad(30))),
		"of kind interface":      refusal(cache.New[any](store, "n", time.Hour)),
	} {
		require.ErrorContains(t, err, cause)
	}
	require.ErrorIs(t, refusal(cache.New[int](inkanstore.From(nil), "n", time.Hour)), inkanstore.ErrNotRegistered)

	texts, err := cache.New[string](store, "n", 0, withLocal)
	require.NoError(t, err)
	require.ErrorContains(t, refusal(texts.Get(ctx, "k", nil)), "needs a function")
	require.ErrorContains(t, refusal(texts.GetMany(ctx, []string{"k"}, nil)), "needs a function")
	require.ErrorIs(t, refusal(texts.Get(ctx, "\x00", gives(""))), inkanstore.ErrInvalidKey)
	require.ErrorIs(t, refusal(texts.Get(ctx, "k", gives(strings.Repeat("x", 1<<10)))), inkanstore.ErrTooLarge)
	require.Equal(t, "small", get(t, texts, "k", "small"))
	require.ErrorIs(t, texts.Invalidate(ctx, "k", "\xff"), inkanstore.ErrInvalidKey)
	require.ErrorIs(t, refusal(texts.WithTx(nil).Get(ctx, "k", gives(""))), gorm.ErrInvalidTransaction)
	require.Equal(t, "small", get(t, texts, "k", "other"))

	require.NoError(t, plugin.Close())
	require.ErrorIs(t, refusal(texts.Get(ctx, "k", gives(""))), inkanstore.ErrClosed)
	require.ErrorIs(t, refusal(texts.GetMany(ctx, nil, func(context.Context, []string) (map[string]string, error) { return nil, errApp })), inkanstore.ErrClosed)
}

func TestTheObserverSeesEachCallOnce(t *testing.T) {
	t.Parallel()
	var seen []string
	store := testdb.Store(t, testdb.SQLite(t), inkanstore.WithObserver(func(_ context.Context, o inkanstore.Observation) {
		seen = append(seen, fmt.Sprint(o.Operation, " in ", o.Namespace, ": ", o.Outcome))
	}))
	c, err := cache.New[int](store, "numbers", time.Hour, withLocal)
	require.NoError(t, err)
	get(t, c, "k", 1)
	get(t, c, "k", 1)
	getMany(t, c, []string{"k"}, nil)
	require.NoError(t, c.Invalidate(ctx, "k"))
	require.NoError(t, c.InvalidateAll(ctx))
	require.Equal(t, []string{
		"cache_get in numbers: miss", "cache_get in numbers: ok", "cache_get_many in numbers: ok",
		"cache_invalidate in numbers: ok", "cache_invalidate_all in numbers: ok",
	}, seen)
}

type price struct{ ID, Cents int }

func TestALoaderReadsThePrimary(t *testing.T) {
	t.Parallel()
	replica := testdb.SQLite(t)
	p, lagging := start(t, testdb.SQLite(t)), start(t, replica)
	for cents, db := range map[int]*gorm.DB{200: p.db, 100: lagging.db} {
		require.NoError(t, db.AutoMigrate(&price{}))
		require.NoError(t, db.Create(&price{1, cents}).Error)
	}
	resolver := dbresolver.Register(dbresolver.Config{Replicas: []gorm.Dialector{testdb.Dialector(replica)}})
	require.NoError(t, p.db.Use(resolver))
	t.Cleanup(func() { _ = resolver.Call(func(pool gorm.ConnPool) error { return pool.(io.Closer).Close() }) })

	first := func(db *gorm.DB) (int, error) { var row price; err := db.First(&row).Error; return row.Cents, err }
	for name, c := range map[string]struct {
		read func(*gorm.DB) (int, error)
		want int
	}{
		"First":      {first, 200},
		"Raw":        {func(db *gorm.DB) (n int, err error) { err = db.Raw("SELECT cents FROM prices").Scan(&n).Error; return }, 200},
		"on purpose": {func(db *gorm.DB) (int, error) { return first(db.Clauses(dbresolver.Read)) }, 100},
	} {
		got, err := p.Get(ctx, name, func(ctx context.Context) (int, error) { return c.read(p.db.WithContext(ctx)) })
		require.NoError(t, err)
		require.Equal(t, c.want, got, name)
		got, err = c.read(p.db.WithContext(ctx))
		require.NoError(t, err)
		require.Equal(t, 100, got, "outside a loader")
	}
}
