package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/ratelimit"
)

// storeRequests are the typed calls, the quotas and the limits, on small and large inputs.
var storeRequests = []request{
	{"typed Get, 200 bytes", typedGet(200)},
	{"typed Get, 100 KiB", typedGet(100 << 10)},
	{"typed Update with a new TTL, 200 bytes", typedUpdate(200)},
	{"typed Update with a new TTL, 100 KiB", typedUpdate(100 << 10)},
	{"IncrementIf, within its floor", quota(1, true)},
	{"IncrementIf, refused", quota(1<<60, false)},
	{"Keys, 10 of them", listing(10, countKeys)},
	{"Keys, 10,000 of them", listing(10_000, countKeys)},
	{"All, 10 keys", listing(10, countValues)},
	{"All, 10,000 keys", listing(10_000, countValues)},
	{"ratelimit, a cost of 1,000", spending(ratelimit.New, 1000, false)},
	{"ratelimit, sliding", spending(ratelimit.NewSliding, 1, false)},
	{"ratelimit, sliding, a cost of 1,000", spending(ratelimit.NewSliding, 1000, false)},
	{"ratelimit, sliding, one key for all", spending(ratelimit.NewSliding, 1, true)},
}

// forEachCaller returns a new namespace in which each caller's name has value.
func forEachCaller[T any](ctx context.Context, store *inkanstore.Store, callers []*caller, value T) (inkanstore.Typed[T], error) {
	values, typed := map[string]T{}, inkanstore.Of[T](store.Namespace(rand.Text()))
	for _, c := range callers {
		values[c.name] = value
	}
	return typed, typed.SetMany(ctx, values, ttl)
}

type note struct {
	Text  string
	Edits int
}

func typedGet(bytes int) preparation {
	return func(ctx context.Context, store *inkanstore.Store, callers []*caller) (operation, error) {
		notes, err := forEachCaller(ctx, store, callers, note{Text: strings.Repeat("x", bytes)})
		return func(ctx context.Context, c *caller) error {
			got, _, err := notes.Get(ctx, c.name)
			return must(len(got.Text) == bytes, err)
		}, err
	}
}

func typedUpdate(bytes int) preparation {
	return func(ctx context.Context, store *inkanstore.Store, callers []*caller) (operation, error) {
		notes, err := forEachCaller(ctx, store, callers, note{Text: strings.Repeat("x", bytes)})
		return func(ctx context.Context, c *caller) error {
			got, err := notes.Update(ctx, c.name, ttl, func(e *inkanstore.Edit[note]) error {
				e.Value.Edits++
				e.SetTTL(ttl)
				return nil
			})
			return must(len(got.Text) == bytes, err)
		}, err
	}
}

func quota(cost int64, fits bool) preparation {
	return func(ctx context.Context, store *inkanstore.Store, callers []*caller) (operation, error) {
		quotas, err := forEachCaller(ctx, store, callers, 1<<40)
		return func(ctx context.Context, c *caller) error {
			spend, err := quotas.IncrementIf(ctx, c.name, -cost, 0, inkanstore.Exists(), inkanstore.AtLeast(0))
			return must(spend.Found && spend.OK == fits, err)
		}, err
	}
}

func listing(keys int, count func(context.Context, inkanstore.Typed[int]) (int, error)) preparation {
	return func(ctx context.Context, store *inkanstore.Store, callers []*caller) (operation, error) {
		keys := min(keys, callers[0].Values) // fewer in a run that only tries the rows
		values, numbers := map[string]int{}, inkanstore.Of[int](store.Namespace(fmt.Sprint("listing of ", keys)))
		for i := range keys {
			values[strconv.Itoa(i)] = i
		}
		return func(ctx context.Context, _ *caller) error {
			n, err := count(ctx, numbers)
			return must(n == keys, err)
		}, numbers.SetMany(ctx, values, ttl)
	}
}

func countKeys(ctx context.Context, numbers inkanstore.Typed[int]) (n int, _ error) {
	for _, err := range numbers.Keys(ctx) {
		if err != nil {
			return n, err
		}
		n++
	}
	return n, nil
}

func countValues(ctx context.Context, numbers inkanstore.Typed[int]) (int, error) {
	all, err := numbers.All(ctx)
	return len(all), err
}

func spending(newLimiter func(*inkanstore.Store, string, int64, time.Duration) (*ratelimit.Limiter, error), cost int64, oneKey bool) preparation {
	return func(_ context.Context, store *inkanstore.Store, _ []*caller) (operation, error) {
		limiter, err := newLimiter(store, rand.Text(), ratelimit.MaxLimit, ttl)
		return func(ctx context.Context, c *caller) error {
			key := c.name
			if oneKey {
				key = "all"
			}
			result, err := limiter.AllowN(ctx, key, cost)
			return must(result.Allowed, err)
		}, err
	}
}
