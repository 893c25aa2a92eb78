package inkanstore_test

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

var rememberBehaviours = []behaviour{
	perEngine(writesBeatAComputation),
	perEngine(batchedWritesBeatAComputation),
	perEngine(writesInATransactionBeatAComputation),
	perEngine(olderTransactionsBeatAComputation, rowLocks),
	perEngine(uncommittedWritesBeatAComputation, rowLocks),
	perEngine(aComputationSpansASweep),
	everywhere(aKeyBeingComputedIsMissing),
	perEngine(inkanSeesAKeyBeingComputedAsMissing, mysqlServer),
	everywhere(rememberHealsAnUnfitValue),
	perEngine(rememberLosesAFieldOnlyIfToldTo),
	perEngine(observerSeesRememberAsOneCall),
	perEngine(aMissIsFourStatementsAtMost, aServer),
	perEngine(rememberSharesAKeyWithALockingRelease),
	perEngine(rememberKeepsToItsOptions),
	everywhere(rememberRefusesToWaitForItself),
	perEngine(runOnceCountsFromTheStart),
	perEngine(runOncesWaitersNeverRepeatIt),
}

// A rival is a write to "key" while that is missing, and the value that it leaves.
type rival struct {
	write  func(*inkanstore.Store) error
	leaves any
}

func (f *fixture) rivals() map[string]rival {
	type view = *inkanstore.Store
	return map[string]rival{
		"set":         {func(s view) error { return s.Set(f.ctx, "key", 1, 0) }, 1},
		"set many":    {func(s view) error { return s.SetMany(f.ctx, map[string]any{"key": 1, "other": 1}, 0) }, 1},
		"add":         {func(s view) error { return expect(true)(s.Add(f.ctx, "key", 1, 0)) }, 1},
		"increment":   {func(s view) error { return expect[int64](1)(s.Increment(f.ctx, "key", 1, 0)) }, 1},
		"update":      {func(s view) error { return f.addOne(s, "key") }, 1},
		"delete":      {func(s view) error { return s.Delete(f.ctx, "key") }, nil},
		"delete many": {func(s view) error { return s.Delete(f.ctx, "key", "other") }, nil},
		"take":        {func(s view) error { return expect(false)(s.Take(f.ctx, "key", nil)) }, nil},
		"replace":     {func(s view) error { return expect(false)(s.Replace(f.ctx, "key", 1, 0)) }, nil},
		"expire":      {func(s view) error { return expect(false)(s.Expire(f.ctx, "key", long)) }, nil},
		"clear":       {func(s view) error { return s.Clear(f.ctx) }, nil},
	}
}

// computed is what computing gives.
const computed = 100

// computing has Remember miss "key", and calls meanwhile during the computation.
// Its caller must get the computed value, whether or not that is stored.
func (f *fixture) computing(store *inkanstore.Store, meanwhile func() error) error {
	var got int
	err := store.Remember(f.ctx, "key", &got, long, func(context.Context) (any, error) { return computed, meanwhile() })
	return expect(computed)(got, err)
}

// cached checks "key" in a namespace, where nil is a miss.
func (f *fixture) cached(namespace string, want any) {
	f.t.Helper()
	var got any
	f.NoError(errOf(f.peer.Namespace(namespace).Get(f.ctx, "key", &got)))
	f.EqualValues(want, got, namespace)
}

func writesBeatAComputation(f *fixture) {
	for name, r := range f.rivals() {
		f.NoError(f.computing(f.store.Namespace(name), func() error { return r.write(f.peer.Namespace(name)) }), name)
		f.cached(name, r.leaves)
		f.NoError(f.computing(f.store.Namespace("beside "+name), func() error { return r.write(f.peer.Namespace("not " + name)) }), name)
		f.cached("beside "+name, computed)
	}
}

func batchedWritesBeatAComputation(f *fixture) {
	rivals := append(slices.Collect(maps.Values(f.rivals())), rival{func(*inkanstore.Store) error { return nil }, computed})
	f.until("the writes and the results have both been batched", func() bool {
		spaces, g := marked(3*len(rivals)), f.gate()
		var missed atomic.Int32
		all := inBackground(func() error {
			return each(spaces, func(_ int, name string) error {
				return f.computing(f.store.Namespace(name), func() error { missed.Add(1); <-g.opened; return nil })
			})
		})
		f.until("all compute", func() bool { return int(missed.Load()) == len(spaces) })
		writes := f.batched(manyWrites, func() {
			f.NoError(each(spaces, func(i int, name string) error { return rivals[i%len(rivals)].write(f.store.Namespace(name)) }))
		})
		results := f.batched("inkan_store.*"+manyKeys, func() { g.open(); f.NoError(await(f, all)) })
		for i, name := range spaces {
			f.cached(name, rivals[i%len(rivals)].leaves)
		}
		return writes && results
	})
}

func writesInATransactionBeatAComputation(f *fixture) {
	for name, r := range f.rivals() {
		for outcome, end := range map[string]error{" committed": nil, " rolled back": errApp} {
			store := f.store.Namespace(name + outcome)
			f.NoError(f.computing(store, func() error {
				return unless(errApp, f.db.Transaction(func(tx *gorm.DB) error { f.NoError(r.write(store.WithTx(tx)), name); return end }))
			}))
			f.cached(name+outcome, pick[any](end == nil, r.leaves, computed))
		}
	}
}

// The transaction's snapshot is from before the miss.
func olderTransactionsBeatAComputation(f *fixture) {
	for name, r := range f.rivals() {
		store, tx := f.store.Namespace(name), f.begin()
		f.no(store.WithTx(tx).Get(f.ctx, "key", nil))
		f.NoError(f.computing(store, func() error { return errors.Join(r.write(store.WithTx(tx)), tx.Commit().Error) }), name)
		f.cached(name, r.leaves)
	}
}

// The app changes a price and its cached copy in one transaction, which is still
// open when a computation could read the old price, or when one ends.
func uncommittedWritesBeatAComputation(f *fixture) {
	for name, r := range f.rivals() {
		for when, c := range map[string]struct {
			early bool
			level sql.IsolationLevel
		}{
			" before the miss":             {true, sql.LevelRepeatableRead},
			" before it, and locks no gap": {true, sql.LevelReadCommitted},
			" during the computation":      {false, sql.LevelRepeatableRead},
		} {
			store, tx := f.store.Namespace(name+when), f.begin(&sql.TxOptions{Isolation: c.level})
			f.set("price", 100, 0)
			write := sync.OnceValue(func() error {
				return errors.Join(f.store.WithTx(tx).Set(f.ctx, "price", 200, 0), r.write(store.WithTx(tx)))
			})
			if c.early {
				f.NoError(write(), name)
			}
			var price int
			read := make(chan error, 1)
			done := inBackground(func() error {
				return store.Remember(f.ctx, "key", new(int), long, func(ctx context.Context) (any, error) {
					read <- errors.Join(errOf(f.peer.Get(ctx, "price", &price)), write())
					return price, nil
				})
			})
			if !c.early {
				f.NoError(await(f, read), name)
			}
			time.Sleep(2 * brief) // in which Remember would store the old price, if it could
			f.NoError(tx.Commit().Error)
			f.NoError(await(f, done), name+when)
			f.cached(name+when, pick[any](price == 200 && r.leaves == nil, 200, r.leaves))
		}
	}
}

func aComputationSpansASweep(f *fixture) {
	sweep := func() error { return errOf(f.peer.Sweep(f.ctx)) }
	f.NoError(f.computing(f.store.Namespace("kept"), sweep))
	f.cached("kept", computed)

	// In a transaction, a delete leaves a row for the sweep.
	store := f.store.Namespace("deleted")
	f.NoError(f.computing(store, func() error {
		return errors.Join(sweep(), f.db.Transaction(func(tx *gorm.DB) error { return store.WithTx(tx).Delete(f.ctx, "key") }), sweep())
	}))
	f.cached("deleted", nil)

	f.ErrorIs(f.computing(f.store, func() error { return errApp }), errApp)
	f.NoError(sweep())
	markers := pick(f.onPostgres(), 2, 0) // there each namespace keeps one for a day, to fail a Clear whose snapshot is older
	f.Equal([]int{1 + markers}, column[int](f.t, f.tables, "SELECT COUNT(*) FROM inkan_store"), "a failed computation leaves nothing")
}

func aKeyBeingComputedIsMissing(f *fixture) {
	f.NoError(f.computing(f.store, func() error {
		f.misses("key")
		_, found, err := f.peer.TTL(f.ctx, "key")
		f.no(found, err)
		var got map[string]any
		f.NoError(f.peer.GetMany(f.ctx, []string{"key", "other"}, &got))
		f.Empty(got)
		f.Zero(f.found(f.db.Model(&inkanstore.StoreEntry{}).Where("k = ?", f.prefix+"key")))
		f.yes(f.peer.AddOrGet(f.ctx, "key", 1, 0, new(string)))
		return nil
	}))
	f.holds("key", 1)
}

func inkanSeesAKeyBeingComputedAsMissing(f *fixture) {
	const live = "(e IS NULL OR e > UTC_TIMESTAMP(3))"
	for statement, leaves := range map[string]any{
		"DELETE FROM inkan_store WHERE k = 'inkan:key'": nil,
		"DELETE FROM inkan_store WHERE NOT " + live:     nil,
		"INSERT INTO inkan_store (k, v, e) VALUES ('inkan:key', '1', NULL) " +
			"ON DUPLICATE KEY UPDATE v = IF(" + live + ", v, '1'), e = IF(" + live + ", e, NULL)": 1,
	} {
		f.NoError(f.computing(f.store, func() error {
			f.Empty(column[string](f.t, f.tables, "SELECT v FROM inkan_store WHERE "+live))
			return errOf(f.tables.Exec(statement))
		}))
		f.allHold([]string{"key"}, func(int) any { return leaves })
		f.NoError(f.store.Delete(f.ctx, "key"))
	}
}

func gives(value any) func(context.Context) (any, error) {
	return func(context.Context) (any, error) { return value, nil }
}

func rememberHealsAnUnfitValue(f *fixture) {
	f.set("key", "what an earlier release cached", 0)
	var runs atomic.Int32
	f.NoError(together(8, func(i int) error { return f.computing(f.either(i), func() error { runs.Add(1); return nil }) }))
	f.EqualValues(1, runs.Load())
	f.holds("key", computed)
	f.expiresIn("key", long)

	f.ErrorContains(f.store.Remember(f.ctx, "other", new(int), long, gives("no number")), "cannot decode")
	f.misses("other")

	// A value that fits only in part leaves nothing of itself in dest.
	f.set("map", map[string]any{"old": 1, "unfit": "text"}, 0)
	var got map[string]int
	f.NoError(f.store.Remember(f.ctx, "map", &got, long, gives(map[string]int{"new": 2})))
	f.Equal(map[string]int{"new": 2}, got)
}

func rememberLosesAFieldOnlyIfToldTo(f *fixture) {
	type user struct {
		Name   string
		Banned bool `json:"-"`
	}
	banned := gives(user{Name: "mallory", Banned: true})
	for _, dest := range []any{new(user), new(any), nil} {
		err := f.store.Remember(f.ctx, "key", dest, long, banned)
		f.ErrorContains(err, "inkanstore: JSON drops the field user.Banned")
		f.ErrorContains(err, "RememberPartial")
		f.misses("key")
	}
	for _, compute := range []func(context.Context) (any, error){banned, gives("a hit never gets here")} {
		got := user{Banned: true}
		f.NoError(f.store.Remember(f.ctx, "key", &got, long, compute, inkanstore.RememberPartial()))
		f.Equal(user{Name: "mallory"}, got)
	}
	f.ErrorContains(f.store.Remember(f.ctx, "key", new(user), long, banned), "Banned", "on a hit too")
}

func observerSeesRememberAsOneCall(f *fixture) {
	var seen transcript
	store := f.open(inkanstore.WithObserver(func(_ context.Context, o inkanstore.Observation) {
		seen.Printf("%s in %s: %s", o.Operation, o.Namespace, o.Outcome)
	})).store.Namespace("cache")
	f.ErrorIs(f.computing(store, func() error { return errApp }), errApp)
	for range 2 {
		f.NoError(f.computing(store, func() error { return nil }))
	}
	f.yes(store.RunOnce(f.ctx, "job", long, succeed))
	f.no(store.RunOnce(f.ctx, "job", long, succeed))
	f.Equal([]string{
		"remember in cache: error", "remember in cache: miss", "remember in cache: ok", "run_once in cache: ok", "run_once in cache: miss",
	}, seen.all())
}

func aMissIsFourStatementsAtMost(f *fixture) {
	store := f.store.Namespace("cache")
	f.NoError(store.Set(f.ctx, "key", "unfit", 0))
	for range 2 {
		f.spy.reset()
		f.NoError(f.computing(store, func() error { return nil }))
		f.LessOrEqual(len(f.spy.all()), 4)
		f.cached("cache", computed)
		f.NoError(store.Delete(f.ctx, "key"))
	}
}

// A release that guarded its computation with a lock claimed the key with an Add,
// whoever else had a claim, and never renewed that.
func rememberSharesAKeyWithALockingRelease(f *fixture) {
	plugin, claim := core.Of(f.db), []byte(`"claim ABCDEFGHIJKLMNOPQRSTUVWXYZ"`)
	write := func(op engine.Op) (bool, error) {
		op.Key = f.prefix + "key"
		return plugin.KV.Write(f.ctx, plugin.Tables[core.StoreTable].Background(), &op)
	}
	claims := func() error {
		return expect(true)(write(engine.Op{Kind: engine.Add, Value: claim, TTL: engine.ClaimTTL}))
	}
	stores := func() (bool, error) { return write(engine.Op{Kind: engine.Fill, Old: claim, Value: []byte("1")}) }

	f.NoError(f.computing(f.store, func() error { return errors.Join(f.peer.Delete(f.ctx, "key"), claims()) }))
	f.misses("key")
	f.ErrorIs(f.store.Remember(f.ctx, "key", nil, long, gives(2), inkanstore.LockTimeout(brief)), inkanstore.ErrTimeout)
	f.yes(stores())
	f.holds("key", 1)

	f.NoError(errors.Join(f.store.Delete(f.ctx, "key"), claims(), plugin.Advance(f.ctx, 10*time.Second)))
	f.NoError(f.computing(f.store, func() error { return expect(false)(stores()) }))
	f.holds("key", computed)
}

func rememberKeepsToItsOptions(f *fixture) {
	f.ErrorIs(f.store.Remember(f.ctx, "held too long", nil, long, func(ctx context.Context) (any, error) {
		<-ctx.Done()
		return 1, nil
	}, inkanstore.LockMaxHold(brief)), inkanstore.ErrLockLost)
	f.misses("held too long")

	f.NoError(f.computing(f.store, func() error {
		for _, waiter := range []*inkanstore.Store{f.store, f.peer} {
			f.ErrorIs(waiter.Remember(f.ctx, "key", nil, long, gives(2), inkanstore.LockTimeout(brief)), inkanstore.ErrTimeout)
		}
		return nil
	}))
	f.holds("key", computed)
}

func rememberRefusesToWaitForItself(f *fixture) {
	f.ErrorContains(f.store.Remember(f.ctx, "key", nil, long, func(ctx context.Context) (any, error) {
		return 1, f.store.Remember(ctx, "key", nil, long, gives(2))
	}), "asked for that same key")
	f.misses("key")
}

func succeed(context.Context) error { return nil }

func runOnceCountsFromTheStart(f *fixture) {
	const work = 300 * time.Millisecond
	for period, early := range map[time.Duration]time.Duration{time.Hour: 36 * time.Second, 24 * time.Hour: time.Minute} {
		key := period.String()
		f.yes(f.store.RunOnce(f.ctx, key, period, func(context.Context) error { time.Sleep(work); return nil }))
		f.NoError(core.Of(f.db).Advance(f.ctx, period-early-patience))
		f.no(f.peer.RunOnce(f.ctx, key, period, succeed))
		f.NoError(core.Of(f.db).Advance(f.ctx, patience-work+brief))
		f.yes(f.peer.RunOnce(f.ctx, key, period, succeed))
	}
}

// The run outlasts its period, as did the one before it.
func runOncesWaitersNeverRepeatIt(f *fixture) {
	other := f.open()
	for range 2 {
		g := f.gate()
		first := inBackground(func() error {
			return expect(true)(f.store.RunOnce(f.ctx, "job", brief, func(context.Context) error { g.hold(); return nil }))
		})
		await(f, g.reached)
		calls := []<-chan error{first}
		for _, n := range []*node{f.node, f.node, f.site.second, other} {
			n.spy.reset()
			calls = append(calls, inBackground(func() error { return expect(false)(n.store.RunOnce(f.ctx, "job", brief, succeed)) }))
			f.until("the waiter has missed", func() bool { return len(n.spy.all()) > 0 })
		}
		time.Sleep(2 * brief)
		g.open()
		for _, call := range calls {
			f.NoError(await(f, call))
		}
		time.Sleep(brief)
	}
}

func TestRememberMissesAValueOfAnEarlierShape(t *testing.T) {
	t.Parallel()
	type item struct{ Cents int }
	type order struct {
		Items  []item
		Banned bool
	}
	want := order{Items: []item{{100}}, Banned: true}
	store := testdb.Store(t, testdb.SQLite(t))
	for name, c := range map[string]struct {
		stored, computed any
		computes         int
	}{
		"renamed": {map[string]any{"Items": []any{map[string]int{"Price": 100}}, "Banned": true}, want, 1},
		"added":   {map[string]any{"Items": want.Items}, want, 1},
		"removed": {map[string]any{"items": want.Items, "banned": true, "Note": 1}, want, 0},
	} {
		require.NoError(t, store.Set(t.Context(), name, c.stored, 0))
		computes := 0
		for range 2 {
			var got order
			require.NoError(t, store.Remember(t.Context(), name, &got, 0, func(context.Context) (any, error) { computes++; return c.computed, nil }))
			require.Equal(t, want, got, name)
		}
		require.Equal(t, c.computes, computes, name)
	}

	computes := 0
	for range 2 {
		require.NoError(t, store.Remember(t.Context(), "another type", new(order), 0, func(context.Context) (any, error) {
			computes++
			return map[string]bool{"Banned": true}, nil
		}))
	}
	require.Equal(t, 1, computes, "a result that leaves fields out is still cached")
}
