package inkanstoretest

import (
	"database/sql/driver"
	"maps"
	"slices"
	"time"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/engine"
)

// Missing stands, where an expectation takes a key's value, for a key that is
// missing or expired. Nil would be JSON's null, which is a value.
const Missing absence = "missing"

type absence string

// ExpectGet expects a Get that finds value, which may be [Missing]. It also
// stands for a Remember that finds its key, and for a Take or an Update that
// fails after reading it.
func (m *Mock) ExpectGet(key string, value any) *Call {
	m.t.Helper()
	return m.expectEntries("get", map[string]any{m.stored(key): value})
}

// ExpectGetMany expects a GetMany of all the map's keys, that finds their
// values. Any may be [Missing].
func (m *Mock) ExpectGetMany(values map[string]any) *Call {
	m.t.Helper()
	return m.expectEntries("get many", m.storedMap(values))
}

// ExpectSet expects a Set.
func (m *Mock) ExpectSet(key string) *Call {
	m.t.Helper()
	return m.writeRow("set", key, true)
}

// ExpectSetMany expects a SetMany of those values.
func (m *Mock) ExpectSetMany(values map[string]any) *Call {
	m.t.Helper()
	stored := m.storedMap(values)
	var args []any
	for _, key := range slices.Sorted(maps.Keys(stored)) {
		args = append(args, key, m.encode(stored[key]), anyTTL)
	}
	return m.write("set", 1, args...)
}

// ExpectAdd expects an Add that returns added.
func (m *Mock) ExpectAdd(key string, added bool) *Call {
	m.t.Helper()
	return m.writeRow("add", key, added)
}

// ExpectAddOrGet expects an AddOrGet that finds existing, or adds if that is [Missing].
func (m *Mock) ExpectAddOrGet(key string, existing any) *Call {
	m.t.Helper()
	add := m.ExpectAdd(key, existing == Missing)
	if existing != Missing {
		add.fail = m.ExpectGet(key, existing).fail
	}
	return add
}

// ExpectReplace expects a Replace that returns replaced.
func (m *Mock) ExpectReplace(key string, replaced bool) *Call {
	m.t.Helper()
	return m.writeRow("replace", key, replaced)
}

// ExpectTake expects a Take that gets value, which may be [Missing].
func (m *Mock) ExpectTake(key string, value any) *Call {
	m.t.Helper()
	if get := m.ExpectGet(key, value); value == Missing {
		return get
	}
	return m.write("take", 1, m.stored(key))
}

// ExpectIncrement expects an Increment by that much, that returns count.
func (m *Mock) ExpectIncrement(key string, by, count int64) *Call {
	m.t.Helper()
	return m.write("increment", count, m.stored(key), by, anyTTL)
}

// ExpectIncrementIf expects an IncrementIf by that much, that returns result.
func (m *Mock) ExpectIncrementIf(key string, by int64, result inkanstore.Counted) *Call {
	m.t.Helper()
	return m.read("increment if", []any{m.stored(key), by, anyTTL}, []driver.Value{result.OK, result.Found, result.Count})
}

// ExpectUpdate expects an Update that finds old, which may be [Missing], and
// stores a new value. Only a missing key is given a TTL.
func (m *Mock) ExpectUpdate(key string, old any) *Call {
	m.t.Helper()
	if m.ExpectGet(key, old); old == Missing {
		return m.ExpectSet(key)
	}
	return m.write("rewrite", 1, m.stored(key), anyValue)
}

// ExpectUpdateSetTTL expects an Update that finds old, which may be [Missing],
// and whose function calls [inkanstore.Edit.SetTTL].
func (m *Mock) ExpectUpdateSetTTL(key string, old any) *Call {
	m.t.Helper()
	m.ExpectGet(key, old)
	return m.ExpectSet(key)
}

// ExpectUpdateDelete expects an Update that finds old, which may be [Missing],
// and whose function calls [inkanstore.Edit.Delete].
func (m *Mock) ExpectUpdateDelete(key string, old any) *Call {
	m.t.Helper()
	return m.ExpectTake(key, old)
}

// ExpectDelete expects one Delete of those keys, in any order.
func (m *Mock) ExpectDelete(keys ...string) *Call {
	m.t.Helper()
	return m.write("delete", 1, engine.Args(m.storedList(keys))...)
}

// ExpectClear expects a Clear of this view's namespace.
func (m *Mock) ExpectClear() *Call {
	m.t.Helper()
	return m.read("keys", m.keyRange("Clear"))
}

// ExpectKeys expects a loop over the Keys of this view's namespace, that finds those.
func (m *Mock) ExpectKeys(keys ...string) *Call {
	m.t.Helper()
	values := make(map[string]any, len(keys))
	for _, key := range keys {
		values[key] = nil
	}
	return m.expectListing("Keys", values)
}

// ExpectAll expects an All of this view's namespace, that finds those values.
func (m *Mock) ExpectAll(values map[string]any) *Call {
	m.t.Helper()
	return m.expectListing("All", values)
}

func (m *Mock) expectListing(call string, values map[string]any) *Call {
	m.t.Helper()
	if len(values) >= engine.MaxList {
		m.t.Fatalf("inkanstoretest: Expect%s takes fewer than %d keys, not %d", call, engine.MaxList, len(values))
	}
	var rows [][]driver.Value
	for _, key := range slices.Sorted(maps.Keys(values)) {
		rows = append(rows, []driver.Value{m.stored(key), m.encode(values[key])})
	}
	return m.read("list keys", m.keyRange(call), rows...)
}

func (m *Mock) keyRange(call string) []any {
	m.t.Helper()
	if m.space.Path() == "" {
		m.t.Fatalf("inkanstoretest: Expect%s needs a Namespace, as %[1]s does", call)
	}
	from, to := m.space.Range()
	return []any{from, to}
}

// ExpectTTL expects a TTL call that returns left and found.
func (m *Mock) ExpectTTL(key string, left time.Duration, found bool) *Call {
	m.t.Helper()
	stored := m.stored(key)
	if !found {
		return m.read("ttl", []any{stored})
	}
	return m.read("ttl", []any{stored}, []driver.Value{stored, nil, engine.Micros(left)})
}

// ExpectExpire expects an Expire that returns found.
func (m *Mock) ExpectExpire(key string, found bool) *Call {
	m.t.Helper()
	return m.write("expire", oneIf(found), m.stored(key), anyTTL)
}

// ExpectPublish expects a Publish. [Call.WithValue] checks the message.
func (m *Mock) ExpectPublish(channel string) *Call {
	m.t.Helper()
	return m.write("publish", 1, m.stored(channel), anyValue)
}

func (m *Mock) writeRow(name, key string, done bool) *Call {
	m.t.Helper()
	return m.write(name, oneIf(done), m.stored(key), anyValue, anyTTL)
}

// expectEntries expects a read of stored keys, that finds their values.
func (m *Mock) expectEntries(name string, values map[string]any) *Call {
	m.t.Helper()
	var rows [][]driver.Value
	for key, value := range values {
		if value != Missing {
			rows = append(rows, []driver.Value{key, m.encode(value), nil})
		}
	}
	return m.read(name, engine.Args(slices.Sorted(maps.Keys(values))), rows...)
}

// storedMap returns values under their keys as the plugin sends them.
func (m *Mock) storedMap(values map[string]any) map[string]any {
	m.t.Helper()
	m.checkCount(len(values))
	stored := make(map[string]any, len(values))
	for key, value := range values {
		stored[m.stored(key)] = value
	}
	return stored
}

func (m *Mock) checkCount(keys int) {
	m.t.Helper()
	if keys == 0 || keys > engine.MaxList {
		m.t.Fatalf("inkanstoretest: an expectation takes 1 to %d keys, not %d", engine.MaxList, keys)
	}
}

// storedList returns keys as the plugin sends them in one statement.
func (m *Mock) storedList(keys []string) []string {
	m.t.Helper()
	m.checkCount(len(keys))
	stored := make([]string, len(keys))
	for i, key := range keys {
		stored[i] = m.stored(key)
	}
	slices.Sort(stored)
	return stored
}
