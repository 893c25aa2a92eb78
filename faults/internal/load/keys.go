package load

import (
	"context"
	"math"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/faults/internal/history"
)

// The search for a legal order is exponential in the calls that are open at
// once, and one of unknown outcome stays open for ever. So a key gives way to a
// new one at these limits.
const maxOpen, maxCalls = 8, 100

// keyWrites is the calls for one key that can share a commit.
var keyWrites = []op{opSet, opAdd, opReplace, opExpire, opTake, opIncrement, opDelete}

// keyOps is the calls that the keys' history has.
var keyOps = append([]op{opGet, opTTL, opUpdate}, keyWrites...)

// keys is a blend of calls, racing on a few keys at a time.
type keys struct {
	history history.History[history.Key]
	values  atomic.Int64

	mu    sync.Mutex // guards all below, and each key's counts
	slots [24]*key
	names []string
}

type key struct {
	name        string
	open, calls int
}

func (k *keys) turn(app *App, random *rand.Rand) {
	// A turn has only a few kinds, so that rarer batches form too, such as one of deletes alone.
	kinds := random.Perm(len(keyOps))[:1+random.IntN(len(keyOps))]
	var plans [crowd]struct {
		kind        op
		slot, hours int
	}
	for i := range plans {
		plans[i].kind, plans[i].slot, plans[i].hours = keyOps[kinds[i%len(kinds)]], random.IntN(len(k.slots)), random.IntN(4)
	}
	together(func(i int) {
		kind, key := plans[i].kind, k.pick(plans[i].slot)
		var call history.Call[history.Key]
		began := history.Now()
		trace := app.queries.follow(kind, stored(key.name))
		err := app.call(kind, func(ctx context.Context) (err error) {
			call, err = k.do(ctx, app.Store, kind, key.name, plans[i].hours)
			return err
		})
		trace.end(err == nil && call != history.Take{}) // which only reads if it finds nothing
		// A call that failed is left out, so its write must never show.
		switch outcomeOf(err) {
		case unknown:
			k.history.Add(key.name, call, began, history.Never)
			return
		case applied:
			k.history.Add(key.name, call, began, history.Now())
		case failed:
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		key.open--
	})
}

func (k *keys) pick(slot int) *key {
	k.mu.Lock()
	defer k.mu.Unlock()
	if old := k.slots[slot]; old == nil || old.open == maxOpen || old.calls == maxCalls {
		k.slots[slot] = &key{name: "key " + strconv.Itoa(len(k.names))}
		k.names = append(k.names, k.slots[slot].name)
	}
	key := k.slots[slot]
	key.open++
	key.calls++
	return key
}

func (k *keys) do(ctx context.Context, s Store, kind op, key string, hours int) (_ history.Call[history.Key], err error) {
	// Each call's number is its own, and no sum of increments is another's value.
	by := k.values.Add(1)
	set, ttl := history.Set{N: by << 32, Hours: hours}, time.Duration(hours)*time.Hour
	var got history.Value
	switch kind {
	case opGet:
		got.Found, err = s.Get(ctx, key, &got.N)
		return history.Get{Got: got}, err
	case opTTL:
		left, found, err := s.TTL(ctx, key)
		return history.TTL{Found: found, Hours: int(math.Round(left.Hours()))}, err
	case opSet:
		return set, s.Set(ctx, key, set.N, ttl)
	case opAdd:
		added, err := s.Add(ctx, key, set.N, ttl)
		return history.Add{Set: set, Added: added, Unknown: err != nil}, err
	case opReplace:
		replaced, err := s.Replace(ctx, key, set.N, ttl)
		return history.Replace{Set: set, Replaced: replaced, Unknown: err != nil}, err
	case opExpire:
		found, err := s.Expire(ctx, key, ttl)
		return history.Expire{Hours: hours, Found: found, Unknown: err != nil}, err
	case opTake:
		got.Found, err = s.Take(ctx, key, &got.N)
		return history.Take{Got: got, Unknown: err != nil}, err
	case opIncrement:
		sum, err := s.Increment(ctx, key, by, ttl)
		return history.Increment{By: by, Sum: sum, Hours: hours, Unknown: err != nil}, err
	case opUpdate:
		err := s.Update(ctx, key, &got.N, ttl, func(bool) error { got.N += by; return nil })
		return history.Increment{By: by, Sum: got.N, Hours: hours, Unknown: err != nil}, err
	default:
		return history.Delete{}, s.Delete(ctx, key)
	}
}

// check ends each key's history with a read of its value and its TTL, so that a lost write shows.
func (k *keys) check(t testing.TB, db *gorm.DB) error {
	for _, name := range k.names {
		for _, kind := range []op{opGet, opTTL} {
			began := history.Now()
			call, err := k.do(t.Context(), inkanstore.From(db), kind, name, 0)
			require.NoError(t, err)
			k.history.Add(name, call, began, history.Now())
		}
	}
	return k.history.Check()
}
