package engine

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/inkanstore/inkanstore/internal/run"
)

// Store is the key-value table.
type Store interface {
	// Get fills in each read. It leaves out the values of over limit bytes.
	Get(ctx context.Context, c run.Conn, reads []*Read, limit int) error
	// Apply runs ops in one commit, those for one key in the order given.
	Apply(ctx context.Context, c run.Conn, ops []*Op) error
	// SetAll writes all rows or none. They are sorted by key.
	SetAll(ctx context.Context, c run.Conn, rows []Change) error
	// DeleteAll removes all keys or none. They are sorted.
	DeleteAll(ctx context.Context, c run.Conn, keys []string) error
	// Update holds a key, even a missing one, while decide looks at its latest row.
	// It then writes the change, unless that is nil.
	Update(ctx context.Context, c run.Conn, key string, decide func(Entry) *Change) error
	// Keys returns up to MaxList keys with from <= k < to, in order, live or not.
	// In a transaction they are the latest, and from and to are held until it ends.
	Keys(ctx context.Context, c run.Conn, from, to string) ([]string, error)
	// List returns up to MaxList live keys with from <= k < to, in order, and their values
	// if asked. It is a plain read.
	List(ctx context.Context, c run.Conn, from, to string, values bool) ([]Pair, error)
	// Sweep deletes about limit expired rows at most, and waits for none.
	Sweep(ctx context.Context, c run.Conn, limit int64) (deleted int64, err error)
	// Age moves every expiry back, as if d had passed.
	Age(ctx context.Context, c run.Conn, d time.Duration) error

	// ReadSQL and WriteSQL are what logs and traces show for a call that may be batched.
	ReadSQL(*Read) string
	WriteSQL(*Op) string
}

// A claim marks a missing key as being computed. It is a row that expired about
// a century ago, so no reader sees it and any write replaces it. The sweep
// leaves it for a day, until it is a full century old.
const (
	// Century is how long ago the oldest claim that stands has expired.
	Century = 100 * 365 * 24 * time.Hour
	// ClaimTTL is the TTL that makes a row a claim.
	ClaimTTL = 24*time.Hour - Century
	// Expired is the TTL of a row that only waits for the sweep.
	Expired = -365 * 24 * time.Hour
)

// Entry is a key's row. The zero Entry is a key that has none.
type Entry struct {
	Exists bool
	// Value is nil if it was left out.
	Value []byte
	// Left is the time until it expires, by the database's clock, or 0 for never.
	// It is negative once it has expired.
	Left time.Duration
}

// Live reports whether the key is there.
func (e Entry) Live() bool { return e.Exists && e.Left >= 0 }

// Claimed reports whether the row is a claim.
func (e Entry) Claimed() bool { return e.Left < -Century/2 }

// ScanEntries runs a read of key, value and microseconds left, into rows.
func ScanEntries(ctx context.Context, c run.Conn, st run.Stmt, rows map[string]Entry) error {
	type row struct {
		Pair
		micros sql.NullInt64
	}
	found, err := run.Collect(ctx, c, st, func(found *sql.Rows, r *row) error { return found.Scan(&r.Key, &r.Value, &r.micros) })
	for _, r := range found {
		rows[r.Key] = Entry{Exists: true, Value: r.Value, Left: Left(r.micros)}
	}
	return err
}

// Left is [Entry.Left], given the microseconds until a row expires.
func Left(micros sql.NullInt64) time.Duration {
	if micros.Valid && micros.Int64 == 0 {
		return -1
	}
	// Clamped, because a Duration holds under three centuries.
	return time.Duration(max(min(micros.Int64, 2*Century.Microseconds()), -2*Century.Microseconds())) * time.Microsecond
}

// Pair is a key of a listing. Value is nil if it was left out.
type Pair struct {
	Key   string
	Value []byte
}

// ScanPairs runs a read of key and value.
func ScanPairs(ctx context.Context, c run.Conn, st run.Stmt) ([]Pair, error) {
	return run.Collect(ctx, c, st, func(rows *sql.Rows, p *Pair) error { return rows.Scan(&p.Key, &p.Value) })
}

// OrNull is a column of a read that selects it only if it is wanted.
func OrNull(wanted bool, column string) string {
	if wanted {
		return column
	}
	return "NULL"
}

// ReadKind is the call that a Read is for.
type ReadKind int

// The kinds of Read. For Get, an engine may leave out Left, and rows that are not live.
const (
	Get ReadKind = iota
	GetMany
	TTL
	// Peek is Get for a caller that must see a claim.
	Peek
)

// Read is a call for some keys.
type Read struct {
	Outcome
	Kind    ReadKind
	Keys    []string
	Entries []Entry // one for each key; callers may share a Value
}

// GetEach is [Store.Get] for an engine whose query selects what [ScanEntries]
// reads, for up to MaxList keys.
func GetEach(ctx context.Context, c run.Conn, reads []*Read, limit int, query func(keys []string, limit int) run.Stmt) error {
	keys, values := make([]string, 0, len(reads)), 0
	for _, r := range reads {
		if keys = append(keys, r.Keys...); r.Kind != TTL {
			values = limit
		}
	}
	rows := make(map[string]Entry, len(keys))
	slices.Sort(keys)
	for some := range slices.Chunk(slices.Compact(keys), MaxList) {
		if err := ScanEntries(ctx, c, query(some, values), rows); err != nil {
			return err
		}
	}
	for _, r := range reads {
		for i, key := range r.Keys {
			r.Entries[i] = rows[key]
		}
	}
	return nil
}

// Change is what to write to a key's row.
type Change struct {
	Key string
	// Value is nil to keep the row's.
	Value []byte
	// TTL is from now; 0 is no expiry. It has no effect with KeepTTL.
	TTL     time.Duration
	KeepTTL bool
	// Extend, with KeepTTL, moves the row's own expiry later, by whole milliseconds.
	Extend time.Duration
	// Remove deletes the row, or leaves it expired.
	Remove bool
	// New is set if the change was decided for a key that had no row.
	New bool
}

// Tombstone is a delete that leaves an expired row for the sweep. It can share a
// statement with other writes, and in a transaction it holds even a missing key.
func Tombstone(key string) Change { return Change{Key: key, Value: []byte("null"), TTL: Expired} }

// Chunks cuts rows into statements of at most MaxList rows and about 1 MiB.
func Chunks(rows []Change, maxPacket int) (chunks [][]Change) {
	for len(rows) > 0 {
		n, size := 1, len(rows[0].Value)
		for ; n < min(len(rows), MaxList); n++ {
			if size += len(rows[n].Key) + len(rows[n].Value); size > min(1<<20, maxPacket/2) {
				break
			}
		}
		chunks, rows = append(chunks, rows[:n]), rows[n:]
	}
	return chunks
}
