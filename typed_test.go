package inkanstore_test

import (
	"context"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/inkanstore/inkanstore"
)

var typedBehaviours = []behaviour{
	everywhere(typedCallsReturnValues),
	perEngine(typedCallsReturnNothingHalfDecoded),
	perEngine(typedValuesUsePointerMarshalers),
	everywhere(updateSetsATTLOrDeletes),
	perEngine(updateThatDeletesVoidsAComputation),
	everywhere(typedCallsJoinATransaction, appDatabase),
	everywhere(keysListsANamespace),
	perEngine(keysGoesOnWhileTheLoopDeletes),
	perEngine(keysReportsThoseThatItCannotName),
}

type basket struct {
	Items []string
	Total int
}

func typedCallsReturnValues(f *fixture) {
	baskets, tea, jam := inkanstore.Of[basket](f.store), basket{[]string{"tea"}, 1}, basket{[]string{"jam"}, 2}
	is := func(want basket, wantOK bool) func(basket, bool, error) {
		return func(got basket, ok bool, err error) {
			f.t.Helper()
			f.NoError(err)
			f.Equal([]any{want, wantOK}, []any{got, ok})
		}
	}
	is(basket{}, false)(baskets.Get(f.ctx, "a"))
	f.no(baskets.Replace(f.ctx, "a", tea, 0))
	f.yes(baskets.Add(f.ctx, "a", jam, 0))
	f.yes(baskets.Replace(f.ctx, "a", tea, long))
	is(tea, false)(baskets.AddOrGet(f.ctx, "a", jam, 0))
	is(jam, true)(baskets.AddOrGet(f.ctx, "b", jam, 0))
	is(jam, true)(baskets.Take(f.ctx, "b"))
	is(basket{}, false)(baskets.Take(f.ctx, "b"))
	f.holds("a", map[string]any{"Items": []any{"tea"}, "Total": 1.0})

	f.NoError(baskets.SetMany(f.ctx, map[string]basket{"c": jam}, 0))
	found, err := baskets.GetMany(f.ctx, []string{"a", "b", "c"})
	f.NoError(err)
	f.Equal(map[string]basket{"a": tea, "c": jam}, found)

	f.NoError(baskets.Namespace("n").Set(f.ctx, "a", jam, 0))
	is(jam, true)(inkanstore.Of[basket](f.peer.Namespace("n")).Get(f.ctx, "a"))
	is(tea, true)(baskets.Get(f.ctx, "a"))

	for _, computed := range []basket{tea, jam} {
		got, err := baskets.Remember(f.ctx, "d", long, func(context.Context) (basket, error) { return computed, nil })
		is(tea, true)(got, true, err)
	}
}

func typedCallsReturnNothingHalfDecoded(f *fixture) {
	f.set("k", map[string]any{"Items": []string{"tea"}, "Total": "one"}, 0)
	baskets := inkanstore.Of[basket](f.store)
	for _, read := range []func(context.Context, string) (basket, bool, error){baskets.Get, baskets.Take} {
		got, found, err := read(f.ctx, "k")
		f.ErrorContains(err, "cannot decode")
		f.Equal([]any{basket{}, false}, []any{got, found})
	}
	f.yes(f.store.Get(f.ctx, "k", nil))
	f.ErrorContains(errOf(baskets.Update(f.ctx, "k", 0, nil)), "needs a function")
	f.ErrorContains(errOf(baskets.Remember(f.ctx, "k", 0, nil)), "needs a function")
	f.ErrorIs(inkanstore.Of[int](nil).Set(f.ctx, "k", 1, 0), inkanstore.ErrNotRegistered)

	type account struct {
		Hash string `json:"-"`
	}
	_, err := inkanstore.Of[account](f.store).Remember(f.ctx, "lossy", 0, func(context.Context) (account, error) { return account{"x"}, nil })
	f.ErrorContains(err, "Hash")
}

func typedValuesUsePointerMarshalers(f *fixture) {
	f.NoError(inkanstore.Of[big.Int](f.store).Set(f.ctx, "k", *big.NewInt(42), 0))
	f.holds("k", 42)
}

// change is an Update that adds 1 to the key "k", and then calls also.
func change(f *fixture, store *inkanstore.Store, also func(*inkanstore.Edit[int])) (int, error) {
	return inkanstore.Of[int](store).Update(f.ctx, "k", long, func(e *inkanstore.Edit[int]) error {
		e.Value++
		also(e)
		return nil
	})
}

func updateSetsATTLOrDeletes(f *fixture) {
	setTTL := func(ttl time.Duration) func(*inkanstore.Edit[int]) {
		return func(e *inkanstore.Edit[int]) { e.SetTTL(ttl) }
	}
	var found bool
	var left time.Duration
	look := func(e *inkanstore.Edit[int]) { found, left = e.Found, e.TTL() }

	f.setExpired("k")
	f.NoError(expect(1)(change(f, f.store, look)))
	f.Equal([]any{false, time.Duration(0)}, []any{found, left})
	f.expiresIn("k", long)
	f.NoError(expect(2)(change(f, f.store, setTTL(3*long))))
	f.NoError(expect(3)(change(f, f.store, look)))
	f.True(found)
	f.nearly(3*long, left)
	f.expiresIn("k", 3*long)
	f.NoError(expect(4)(change(f, f.store, setTTL(0))))
	f.expiresIn("k", 0)

	f.ErrorIs(errOf(change(f, f.store, setTTL(-time.Second))), inkanstore.ErrInvalidTTL)
	f.ErrorIs(errOf(inkanstore.Of[int](f.store).Update(f.ctx, "k", 0, func(e *inkanstore.Edit[int]) error {
		e.Delete()
		return errApp
	})), errApp)
	f.holds("k", 4)

	for range 2 {
		f.NoError(errOf(change(f, f.store, (*inkanstore.Edit[int]).Delete)))
		f.misses("k")
	}
}

func updateThatDeletesVoidsAComputation(f *fixture) {
	f.NoError(expect(7)(inkanstore.Of[int](f.store).Remember(f.ctx, "k", long, func(context.Context) (int, error) {
		return 7, errOf(change(f, f.peer, (*inkanstore.Edit[int]).Delete))
	})))
	f.misses("k")
}

func typedCallsJoinATransaction(f *fixture) {
	outside := inkanstore.Of[int](f.store).Namespace("n")
	before := map[string]int{"k": 1, "quota": 5}
	f.NoError(outside.SetMany(f.ctx, before, 0))
	for _, commit := range []bool{false, true} {
		tx := f.begin()
		inside, after := outside.WithTx(tx), map[string]int{"new": 3, "quota": 0}
		f.NoError(inside.Set(f.ctx, "new", 3, 0))
		f.NoError(errOf(change(f, inside.Store, (*inkanstore.Edit[int]).Delete)))
		for _, ok := range []bool{true, false} {
			f.NoError(expect(inkanstore.Counted{OK: ok, Found: true})(inside.IncrementIf(f.ctx, "quota", -5, 0, inkanstore.AtLeast(0))))
		}
		f.NoError(expect(inkanstore.Counted{})(inside.IncrementIf(f.ctx, "none", 1, 0, inkanstore.Exists())))
		f.allAre(after)(inside.All(f.ctx))

		f.NoError(pick(commit, tx.Commit, tx.Rollback)().Error)
		f.allAre(pick(commit, after, before))(outside.All(f.ctx))
	}
}

func (f *fixture) allAre(want map[string]int) func(map[string]int, error) {
	return func(got map[string]int, err error) {
		f.t.Helper()
		f.NoError(err)
		f.Equal(want, got)
	}
}

// listed returns the keys that a loop gets, and the error that ends it.
func (f *fixture) listed(store *inkanstore.Store) (keys []string, _ error) {
	for key, err := range store.Keys(f.ctx) {
		if err != nil {
			return keys, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

func keysListsANamespace(f *fixture) {
	_, err := f.listed(f.store)
	f.ErrorContains(err, "Keys needs a Namespace")

	users, want := f.store.Namespace("users"), []string{"", "A", "a", "a ", "ä", awkward}
	for _, store := range []*inkanstore.Store{f.store, users.Namespace("inner"), f.store.Namespace("users2")} {
		f.NoError(store.Set(f.ctx, "other", 1, 0))
	}
	for _, key := range want {
		f.NoError(users.Set(f.ctx, key, 1, long))
	}
	f.NoError(users.Set(f.ctx, "expired", 1, time.Millisecond))
	f.until("the key expires", func() bool {
		found, err := users.Get(f.ctx, "expired", nil)
		return err == nil && !found
	})
	got, err := f.listed(f.peer.Namespace("users"))
	f.NoError(err)
	f.Equal(want, got)
}

func keysGoesOnWhileTheLoopDeletes(f *fixture) {
	many, want := inkanstore.Of[int](f.store).Namespace("many"), numbered("k", 1800) // two full pages
	slices.Sort(want)
	values := map[string]int{}
	for i, key := range want {
		values[key] = i
	}
	f.NoError(many.SetMany(f.ctx, values, long))
	f.allAre(values)(many.All(f.ctx))

	var got []string
	for key, err := range many.Keys(f.ctx) {
		if f.NoError(err); len(got)%100 == 99 {
			f.NoError(many.Delete(f.ctx, key))
		}
		got = append(got, key)
	}
	f.Equal(want, got)
	for key, err := range many.Keys(f.ctx) {
		f.NoError(err)
		f.Equal(want[0], key)
		break
	}
	f.NoError(many.Clear(f.ctx))
}

func keysReportsThoseThatItCannotName(f *fixture) {
	mixed := inkanstore.Of[int](f.store).Namespace("mixed")
	f.NoError(mixed.SetMany(f.ctx, map[string]int{"a": 1, strings.Repeat("m", 300): 2, "z": 3}, long))
	keys, err := f.listed(mixed.Store)
	f.ErrorIs(err, inkanstore.ErrHashedKeys)
	f.Equal([]string{"a", "z"}, keys)
	values, err := mixed.All(f.ctx)
	f.ErrorIs(err, inkanstore.ErrHashedKeys)
	f.Equal(map[string]int{"a": 1, "z": 3}, values)

	f.NoError(mixed.Store.Set(f.ctx, "b", "no number", long))
	values, err = mixed.All(f.ctx)
	f.ErrorContains(err, "cannot decode")
	f.Nil(values)
}
