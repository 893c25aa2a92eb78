package inkanstoretest

import (
	"database/sql/driver"
	"maps"
	"reflect"
	"slices"

	"github.com/inkanstore/inkanstore/internal/cached"
	"github.com/inkanstore/inkanstore/internal/engine"
)

// CacheMock takes the expectations of one cache of package cache. On a mock a
// cache has no local tier, so each of its calls needs one.
type CacheMock struct {
	values     *Mock
	generation string
}

// Cache returns the expectations of the cache of that name, in this view.
func (m *Mock) Cache(name string) *CacheMock {
	m.t.Helper()
	place, err := cached.PlaceOf(m.space, name)
	must(m.t, "Cache", err)
	return &CacheMock{m.in(place.Values), place.Generation}
}

// ExpectHit expects a Get that finds value, which must have the cache's type.
func (c *CacheMock) ExpectHit(key string, value any) *Call {
	c.values.t.Helper()
	return c.ExpectHits(map[string]any{key: value})
}

// ExpectHits expects a GetMany of all the map's keys, that finds their values.
// One that is [Missing] is left to the loader: follow this with what that does,
// and then with an ExpectStore for each value that it returns, sorted by key.
func (c *CacheMock) ExpectHits(values map[string]any) *Call {
	m := c.values
	m.t.Helper()
	stored := m.storedMap(values)
	var rows [][]driver.Value
	for key, value := range stored {
		if _, missing := value.(absence); missing {
			continue
		}
		format, err := cached.FormatOf(reflect.TypeOf(value))
		must(m.t, "a cached value", err)
		held := reflect.New(reflect.TypeOf(value))
		held.Elem().Set(reflect.ValueOf(value))
		text, err := format.Encode(nil, held.Interface())
		must(m.t, "a cached value", err)
		rows = append(rows, []driver.Value{key, text, nil})
	}
	stored[c.generation] = Missing
	return m.read("get many", engine.Args(slices.Sorted(maps.Keys(stored))), rows...)
}

// ExpectMiss expects a Get that misses, loads, and stores the result unless load
// returns an error. It returns the Call that stores. In a transaction, where
// nothing is stored, use ExpectHit with [Missing].
func (c *CacheMock) ExpectMiss(key string, load Body) *Call {
	c.values.t.Helper()
	return c.values.after(c.ExpectHit(key, Missing), load, func() *Call { return c.ExpectStore(key) })
}

// ExpectStore expects a value that was loaded to be stored. If that fails, the
// value is returned all the same.
func (c *CacheMock) ExpectStore(key string) *Call {
	c.values.t.Helper()
	return c.values.write("set", 1, c.values.stored(key), anything, anyTTL)
}

// ExpectInvalidate expects one Invalidate of those keys, in any order.
func (c *CacheMock) ExpectInvalidate(keys ...string) *Call {
	c.values.t.Helper()
	c.values.ExpectDelete(slices.Compact(slices.Sorted(slices.Values(keys)))...)
	return c.expectNotice()
}

// ExpectInvalidateAll expects an InvalidateAll.
func (c *CacheMock) ExpectInvalidateAll() *Call {
	c.values.t.Helper()
	c.values.write("set", 1, c.generation, anything, anything)
	return c.expectNotice()
}

func (c *CacheMock) expectNotice() *Call { return c.values.write("publish", 1, c.generation, anything) }
