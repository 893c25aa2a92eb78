// Package engine is the seam between the plugin and a kind of database. Each
// folder below it implements these operations in its own SQL.
//
// What a call means is written here, once: [Decide] and [DecideLocks] take
// calls and the rows that they meet, and give each call its result and the engine
// the rows to write.
package engine

import (
	"context"
	"slices"
	"strings"
	"time"

	gormschema "gorm.io/gorm/schema"

	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/schema"
)

// MaxList is the most keys or ids in one statement. MariaDB turns a list of a
// thousand into a join, which locks other rows than a lookup would.
const MaxList = 900

// Engine is a family of servers that take the same SQL.
type Engine interface {
	run.Dialect
	// ColumnType is the type for a model's field, as GORM's migrator has it too.
	ColumnType(*gormschema.Field) string
	// Now is the SQL for the database's UTC clock.
	Now() string
	// TimeAsText is the SQL for a time column's digits, which no driver shifts.
	TimeAsText(column string) string
	// Key is a key as a statement's argument.
	Key(key string) any
	// DDL returns the statements that create a table, if it is missing.
	DDL(*schema.Table) []string
	// SetUp makes sure that the plugin can work on a table, and creates it if it is
	// missing and that is allowed. It alters nothing.
	SetUp(ctx context.Context, c run.Conn, t *schema.Table, create bool) (run.Limits, error)

	Store(table string) Store
	Locks(table string) Locks
	Events(table string) Events
	Jobs(table, marks string) Jobs
}

// Outcome is part of each call that can share a batch.
//
// An operation on a batch returns an error if it applied nothing, or does not
// know. If it returns nil, it applied every call but those whose Err it has set.
// An Err of class [fault.Held] means that the call may be tried again.
type Outcome struct{ Err error }

// Result returns o, so that shared code can reach it in any kind of call.
func (o *Outcome) Result() *Outcome { return o }

// ByKey returns the calls for each key, in the order given, with the keys sorted.
// It leaves out those that have an Err.
func ByKey[T interface{ Result() *Outcome }](calls []T, key func(T) string) (groups [][]T) {
	calls = slices.DeleteFunc(slices.Clone(calls), func(call T) bool { return call.Result().Err != nil })
	slices.SortStableFunc(calls, func(a, b T) int { return strings.Compare(key(a), key(b)) })
	for len(calls) > 0 {
		n := 1
		for n < len(calls) && key(calls[n]) == key(calls[0]) {
			n++
		}
		groups, calls = append(groups, calls[:n:n]), calls[n:]
	}
	return groups
}

// Micros is a TTL as a statement's argument: NULL for none, else rounded up to
// the columns' millisecond.
func Micros(ttl time.Duration) any {
	if ttl == 0 {
		return nil
	}
	return (ttl + time.Millisecond - 1).Truncate(time.Millisecond).Microseconds()
}

// Repeat returns n copies of item with commas between.
func Repeat(item string, n int) string { return item + strings.Repeat(", "+item, n-1) }

// Args returns before, then a list, as a statement's arguments.
func Args[T any](list []T, before ...any) []any {
	args := append(make([]any, 0, len(before)+len(list)), before...)
	for _, item := range list {
		args = append(args, item)
	}
	return args
}
