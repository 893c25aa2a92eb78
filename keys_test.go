package inkanstore_test

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/inkanstore/inkanstore"
)

var keyBehaviours = []behaviour{
	everywhere(keysCompareByteForByte),
	everywhere(badKeysAreRefused),
	everywhere(reportedLongKeysStayApart),
	everywhere(prefixesCanMeet),
	everywhere(namespacesCannotMeet),
	everywhere(clearEmptiesOneNamespace),
}

// distinct checks that no two of the keys are the same key.
func (f *fixture) distinct(store *inkanstore.Store, keys ...string) {
	f.t.Helper()
	for i, key := range keys {
		f.yes(store.Add(f.ctx, key, i, 0))
	}
	for i, key := range keys {
		f.holdsIn(store, key, i)
	}
}

func (f *fixture) hasRow(stored string) {
	f.t.Helper()
	f.Len(column[string](f.t, f.tables, "SELECT k FROM inkan_store WHERE k = ?", pick[any](f.site.postgres, []byte(stored), stored)), 1)
}

func hashed(key string) string { return fmt.Sprintf("\x01sha256:%x", sha256.Sum256([]byte(key))) }

func keysCompareByteForByte(f *fixture) {
	f.distinct(f.store, "a", "A", "a ", "ä", "", "%", "😀", "😁", awkward)
	f.distinct(f.store.WithPrefix(""), "12", "012", "12.0")
	f.hasRow(f.prefix + "😀")
}

func badKeysAreRefused(f *fixture) {
	for _, bad := range []string{"a\x00b", "\xff", "\xed\xa0\x80"} {
		for i, err := range []error{
			errOf(f.store.Get(f.ctx, bad, nil)),
			f.store.Set(f.ctx, bad, 1, 0),
			errOf(f.store.Add(f.ctx, bad, 1, 0)),
			errOf(f.store.Take(f.ctx, bad, nil)),
			errOf(f.store.Increment(f.ctx, bad, 1, 0)),
			f.store.Delete(f.ctx, bad),
			f.store.Publish(f.ctx, bad, 1),
			errOf(f.store.Subscribe(f.ctx, bad)),
			errOf(f.store.Lock(f.ctx, bad)),
			f.store.WithPrefix(bad).Set(f.ctx, "key", 1, 0),
			f.store.Namespace(bad).Namespace("good").Set(f.ctx, "key", 1, 0),
		} {
			f.ErrorIs(err, inkanstore.ErrInvalidKey, "call %d with %q", i, bad)
		}
	}
	f.ErrorIs(errOf(f.store.Lock(f.ctx, "")), inkanstore.ErrInvalidKey)
	f.Empty(f.spy.all())
}

func reportedLongKeysStayApart(f *fixture) {
	sized := func(bytes int) string { return strings.Repeat("k", bytes-len(f.prefix)) }
	f.distinct(f.store, sized(255), sized(256), sized(10_000))
	f.hasRow(f.prefix + sized(255))
	f.hasRow(hashed(f.prefix + sized(256)))

	// A key that spells another's hash is hashed in its turn.
	forged := hashed(f.prefix + sized(10_000))
	f.distinct(f.store.WithPrefix(""), forged)
	f.hasRow(hashed(forged))
}

func prefixesCanMeet(f *fixture) {
	f.set("sessions:x", 1, 0)
	f.holdsIn(f.store.WithPrefix(f.prefix+"sessions:"), "x", 1)
	f.holdsIn(f.store.WithPrefix(f.prefix+"sessions"), "x", 1)
	f.holdsIn(f.store.WithPrefix(""), f.prefix+"sessions:x", 1)
}

func namespacesCannotMeet(f *fixture) {
	longName := strings.Repeat("n", 300)
	views := []*inkanstore.Store{
		f.store, f.store.Namespace("a"), f.store.Namespace("a").Namespace("b"), f.store.Namespace("a:b"),
		f.store.Namespace(longName), f.store.Namespace(longName).Namespace("b"),
	}
	for _, view := range views {
		f.distinct(view, "x", "b:x", longName)
		f.NoError(errOf(view.Lock(f.ctx, "name")))
	}
}

func clearEmptiesOneNamespace(f *fixture) {
	for _, name := range []string{"short", strings.Repeat("n", 300)} {
		space, keys := f.store.Namespace(name), []string{"", "\U0010FFFF", name + strings.Repeat("k", 300)}
		others := []*inkanstore.Store{space.Namespace("nested"), f.store.Namespace(name + "2"), f.store}
		f.distinct(space, keys...)
		for _, other := range others {
			f.NoError(other.Set(f.ctx, keys[2], "kept", 0))
		}
		f.NoError(space.Clear(f.ctx))
		for _, key := range keys {
			f.no(space.Get(f.ctx, key, nil))
		}
		for _, other := range others {
			f.holdsIn(other, keys[2], "kept")
		}
	}
	f.ErrorContains(f.store.Clear(f.ctx), "Namespace")
}
