// Package cache keeps typed values that are slow to load, in the app's database
// and, if asked, in the process too.
//
// An invalidation can commit with the app's rows, and a load that raced with it
// is never kept. Of all callers that miss a key at once, in any process, one loads.
package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/cached"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/run"
)

// ErrNotFound is how a loader says that a key has no value, and what Get then
// returns. It is GORM's own error, so a loader can pass on that of First.
var ErrNotFound = gorm.ErrRecordNotFound

// Cache holds values of type T under string keys. It is safe for concurrent use.
type Cache[T any] struct {
	*settings
	store *inkanstore.Store // in a namespace of the cache's name, for the observer
	inTx  bool
}

// settings are what all views of a Cache share.
type settings struct {
	options
	cached.Place
	format *cached.Format
	local  *tier // nil without WithLocal
}

// New returns the cache of that name, whose values last for ttl; 0 is no expiry.
// The name identifies it across processes and releases, within the store's
// namespace. If the store is in a transaction, so is the cache.
//
// It refuses a type that would not come back whole, such as one with a field that
// is not exported. A field that is tagged `cache:"-"` is left out. JSON tags have
// no effect.
func New[T any](store *inkanstore.Store, name string, ttl time.Duration, opts ...Option) (*Cache[T], error) {
	if store == nil {
		return nil, errors.New("cache: the store is nil")
	} else if name == "" {
		return nil, fmt.Errorf("cache: %w: the name is empty", inkanstore.ErrInvalidKey)
	}
	view, s := (*core.Handle)(store).View(), new(settings)
	err := view.Check()
	if err == nil {
		s.options, err = newOptions(ttl, opts)
	}
	if err == nil {
		s.Place, err = cached.PlaceOf(view.Space, name)
	}
	if err != nil {
		return nil, fmt.Errorf("cache: %w", err)
	}
	if s.format, err = cached.FormatOf(reflect.TypeFor[T]()); err != nil {
		return nil, fmt.Errorf(`cache: the type would not come back whole: %w; cache another type, or tag the field cache:"-" to leave it out`, err)
	}
	if s.localBytes > 0 {
		s.local = openTier(view.Core, s.Generation, s.localBytes)
	}
	return on[T](s, store.Namespace(name)), nil
}

// WithTx returns this cache inside tx's transaction. There, invalidations commit
// and roll back with the transaction, and Get stores nothing.
func (c *Cache[T]) WithTx(tx *gorm.DB) *Cache[T] { return on[T](c.settings, c.store.WithTx(tx)) }

// Get returns the key's value, which is the caller's own to change. On a miss, one
// of all callers runs its load, and the others wait for the result. If that load
// fails, its caller gets the error and the next one loads.
//
// Give load's context to its queries: under dbresolver they then read the primary.
// A load that reads through a transaction that was open before needs [Cache.WithTx].
func (c *Cache[T]) Get(ctx context.Context, key string, load func(context.Context) (T, error)) (value T, err error) {
	if load == nil {
		return value, errors.New("cache: Get needs a function, not nil")
	}
	if !c.inTx && c.local != nil && c.view().Check() == nil {
		if hit, ok := c.copyOf(c.local.get(key)); ok {
			c.view().Observe(ctx, "cache_get")(0, true, nil)
			return hit.value, hit.err(nil)
		}
	}
	var absence error // the loader's own words for it
	results, err := c.fetch(ctx, "cache_get", []string{key}, func(ctx context.Context, _ []string) (map[string]T, error) {
		value, err := load(ctx)
		if errors.Is(err, ErrNotFound) {
			absence = err
			return map[string]T{}, nil
		}
		return map[string]T{key: value}, err
	})
	if err != nil {
		return value, err
	}
	return results[0].value, results[0].err(absence)
}

// GetMany is Get for several keys. Load is given those that are missing, in one
// call, unless others are loading some of them. A key that it leaves out of its
// map is not found, and is left out of the result.
func (c *Cache[T]) GetMany(ctx context.Context, keys []string, load func(ctx context.Context, missing []string) (map[string]T, error)) (map[string]T, error) {
	if load == nil {
		return nil, errors.New("cache: GetMany needs a function, not nil")
	}
	values := make(map[string]T, len(keys))
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	if !c.inTx && c.local != nil {
		keys = slices.DeleteFunc(keys, func(key string) bool {
			hit, ok := c.copyOf(c.local.get(key))
			if ok && hit.found {
				values[key] = hit.value
			}
			return ok
		})
	}
	results, err := c.fetch(ctx, "cache_get_many", keys, load)
	if err != nil {
		return nil, err
	}
	for i, r := range results {
		if r.found {
			values[keys[i]] = r.value
		}
	}
	return values, nil
}

func (c *Cache[T]) view() *core.View { return (*core.Handle)(c.store).View() }

// result is one caller's copy of what a key has.
type result[T any] struct {
	value T
	found bool
}

func (r result[T]) err(absence error) error {
	if r.found {
		return nil
	}
	return cmp.Or(absence, ErrNotFound)
}

// copyOf copies a *result[T]. It is false for nil, and for what a cache of another type has kept.
func (c *Cache[T]) copyOf(kept any) (result[T], bool) {
	r, ok := kept.(*result[T])
	if !ok {
		return result[T]{}, false
	} else if c.format.Flat() {
		return *r, true
	}
	own := *r
	ok = c.format.Detach(&own.value)
	return own, ok
}

func on[T any](s *settings, store *inkanstore.Store) *Cache[T] {
	c := &Cache[T]{settings: s, store: store}
	c.inTx = c.view().Err == nil && run.InTx(c.view().DB)
	return c
}
