package mysql

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/schema"
)

const (
	live    = "(e IS NULL OR e > " + now + ")"
	claimed = "e < " + now + " - INTERVAL 50 YEAR"
	expired = "'2000-01-01 00:00:00'"
	// value is the column's bytes, whatever the connection's charset.
	value = "CAST(v AS BINARY)"
	// anyExpiry always holds; see byKey.
	anyExpiry = "(e IS NULL OR e IS NOT NULL)"
)

// Pieces of the statements that count.
const (
	integer = "CAST(? AS SIGNED)"
	count   = "CAST(" + value + " AS SIGNED)"
)

var (
	// plainCount fails unless the value is an integer in its plain spelling.
	plainCount = "IF(" + assertNot("CAST("+count+" AS BINARY) <> "+value) + ", " + count + ", 0)"
	// boundedSum is a row's value after an IncrementIf. It reports a live key's
	// count, doubled and plus 1, so that 0 can stand for a key that is not live.
	// Its arguments are by, floor, ceiling, by and by.
	boundedSum = "CONVERT(IF(" + live + ", " + count + " + IF(LAST_INSERT_ID(" + plainCount + " * 2 + 1) AND " +
		count + " + " + integer + " BETWEEN " + integer + " AND " + integer + ", " + integer + ", 0), " + integer + ") USING utf8mb4)"
	// ticks is how many have passed since a Meter last added, given the microseconds
	// in one. It fails for a row that never expires.
	ticks = "IF(" + assertNot("e IS NULL") + ", GREATEST(TIMESTAMPDIFF(MICROSECOND, e, VALUES(e)), 0) DIV " + integer + ", 0)"
)

// store is the key-value table.
type store struct {
	name string // quoted
	gaps gaps
	// get and lone are the statements for a call that is alone.
	get  string
	lone map[engine.Kind]string
	// incrementLive is the one for an IncrementIf that cannot create its key.
	incrementLive string
	// entries and findHeld lack only their list of keys.
	entries, findHeld string
}

// Store implements [engine.Engine].
func (Engine) Store(table string) engine.Store {
	t := schema.Quote(table)
	return &store{
		name: t,
		get:  "SELECT " + value + " FROM " + t + " WHERE k = ? AND " + live,
		entries: "SELECT k, IF(LENGTH(v) <= ?, " + value + ", NULL), TIMESTAMPDIFF(MICROSECOND, " + now + ", e) " +
			"FROM " + t + byKey + " WHERE k IN",
		// The outer read sees every row, and the inner one skips those that are held.
		findHeld: "SELECT k FROM " + t + " a" + byKey + " WHERE " +
			"(SELECT " + anyExpiry + " FROM " + t + " b" + byKey + " WHERE b.k = a.k FOR UPDATE SKIP LOCKED) IS NULL AND k IN",

		incrementLive: "UPDATE " + t + " SET v = " + boundedSum + ", e = IF(" + live + ", e, " + expired + ") " +
			"WHERE k = ? AND (" + live + " OR " + claimed + ")",

		// A count of changed rows cannot be a result: clientFoundRows alters it for an
		// upsert, and it is 0 for an UPDATE that writes the same value.
		lone: map[engine.Kind]string{
			engine.Set: "INSERT INTO " + t + " (k, v, e) VALUES (?, " + text + ", " + later + ") " +
				"ON DUPLICATE KEY UPDATE v = VALUES(v), e = VALUES(e)",

			engine.Add: "INSERT INTO " + t + " (k, v, e) VALUES (?, " + text + ", IF(LAST_INSERT_ID(1), " + later + ", NULL)) " +
				"ON DUPLICATE KEY UPDATE v = IF(LAST_INSERT_ID(NOT " + live + "), VALUES(v), v), e = IF(" + live + ", e, VALUES(e))",

			engine.Replace: "UPDATE " + t + " SET v = " + text + ", e = IF(LAST_INSERT_ID(" + live + "), " + later + ", " + expired + ") " +
				"WHERE k = ? AND (" + live + " OR " + claimed + ")",

			engine.Expire: "UPDATE " + t + " SET e = IF(LAST_INSERT_ID(" + live + "), " + later + ", " + expired + ") " +
				"WHERE k = ? AND (" + live + " OR " + claimed + ")",

			// It adds only to an integer in its plain spelling, and else fails.
			engine.Increment: "INSERT INTO " + t + " (k, v, e) " +
				"VALUES (?, CONVERT(CAST(LAST_INSERT_ID(CAST(? AS SIGNED)) AS SIGNED) USING utf8mb4), " + later + ") " +
				"ON DUPLICATE KEY UPDATE v = CONVERT(CAST(LAST_INSERT_ID(" +
				"IF(e <= " + now + ", 0, " + plainCount + ") " +
				"+ CAST(CAST(VALUES(v) AS BINARY) AS SIGNED)" +
				") AS SIGNED) USING utf8mb4), e = IF(" + live + ", e, VALUES(e))",

			engine.IncrementIf: "INSERT INTO " + t + " (k, v, e) VALUES (?, CONVERT(" + integer + " USING utf8mb4), " + later + ") " +
				"ON DUPLICATE KEY UPDATE v = " + boundedSum + ", e = IF(" + live + ", e, VALUES(e))",

			// It reports the count that it met, once drained. That is also how the second
			// assignment knows it, after the first has changed v.
			engine.Meter: "INSERT INTO " + t + " (k, v, e) VALUES (?, CONVERT(" + integer + " USING utf8mb4), " + later + ") " +
				"ON DUPLICATE KEY UPDATE v = CONVERT(IF(" +
				"LAST_INSERT_ID(IF(e <= " + now + ", 0, GREATEST(" + plainCount + " - " + ticks + " * " + integer + ", 0))) <= " + integer + ", " +
				"CAST(LAST_INSERT_ID() AS SIGNED) + " + integer + ", " + count + ") USING utf8mb4), " +
				"e = IF(e <= " + now + ", VALUES(e), IF(LAST_INSERT_ID() <= " + integer + ", e + INTERVAL " + ticks + " * " + integer + " MICROSECOND, e))",

			engine.Delete: "DELETE FROM " + t + " WHERE k = ?",

			engine.DeleteIf: "DELETE FROM " + t + " WHERE k = ? AND " + live + " AND " + value + " = CONVERT(? USING binary)",

			engine.Fill: "UPDATE " + t + " SET v = " + text + ", e = " + later + " " +
				"WHERE k = ? AND " + claimed + " AND " + value + " = CONVERT(? USING binary)",

			// The verdict is kept for e, because a JSON column cannot be read again once it is assigned.
			engine.Stake: "INSERT INTO " + t + " (k, v, e) VALUES (?, " + text + ", IF(LAST_INSERT_ID(1), " + later + ", NULL)) " +
				"ON DUPLICATE KEY UPDATE v = IF(LAST_INSERT_ID(IF(" + live + ", " + value + " <=> CONVERT(? USING binary), NOT (" + claimed + "))), VALUES(v), v), " +
				"e = IF(LAST_INSERT_ID(), VALUES(e), e)",

			engine.Void: "UPDATE " + t + " SET e = " + expired + " WHERE k = ? AND " + claimed,
		},
	}
}

func (s *store) WriteSQL(op *engine.Op) string {
	if op.Kind == engine.IncrementIf && !op.Creates() {
		return s.incrementLive
	}
	return s.lone[op.Kind]
}

func (s *store) ReadSQL(r *engine.Read) string {
	if r.Kind == engine.Get {
		return s.get
	}
	return s.entries + " (?)"
}

func (s *store) Get(ctx context.Context, c run.Conn, reads []*engine.Read, limit int) error {
	if r := reads[0]; len(reads) == 1 && r.Kind == engine.Get {
		var err error
		entry := &r.Entries[0]
		entry.Exists, err = c.Row(ctx, run.Kept(s.get, r.Keys[0]), &entry.Value)
		return err
	}
	return engine.GetEach(ctx, c, reads, limit, func(keys []string, limit int) run.Stmt {
		if len(keys) == 2 { // as each hit in a cache is, so it gets a shape of its own
			return run.Kept(s.entries+" (?, ?)", limit, keys[0], keys[1])
		}
		return listing(s.entries, keys, "", limit)
	})
}

func (s *store) Apply(ctx context.Context, c run.Conn, ops []*engine.Op) error {
	if len(ops) == 1 && c.Direct() {
		// A count that met another spelling, a text or an overflow is decided below.
		if err := s.applyAlone(ctx, c, ops[0]); !ops[0].Counts() || !badNumber(err) {
			return err
		}
	}
	return s.applyAll(ctx, c, ops)
}

func (s *store) applyAlone(ctx context.Context, c run.Conn, op *engine.Op) error {
	st, ttl := run.Kept(s.WriteSQL(op)), engine.Micros(op.TTL)
	st.Quiet = op.Counts()
	switch op.Kind {
	case engine.Set, engine.Add:
		st.Args = []any{op.Key, op.Value, ttl}
	case engine.Replace:
		st.Args = []any{op.Value, ttl, op.Key}
	case engine.Expire:
		st.Args = []any{ttl, op.Key}
	case engine.Increment:
		st.Args = []any{op.Key, op.By, ttl}
	case engine.IncrementIf:
		if st.Args = []any{op.By, op.Floor, op.Ceiling, op.By, op.By, op.Key}; op.Creates() {
			st.Args = []any{op.Key, op.By, ttl, op.By, op.Floor, op.Ceiling, op.By, op.By}
		}
	case engine.Meter:
		tick, room := op.Tick.Microseconds(), op.Ceiling-op.By
		st.Args = []any{op.Key, op.By, ttl, tick, op.Drain, room, op.By, room, tick, tick}
	case engine.Delete, engine.Void:
		st.Args = []any{op.Key}
	case engine.DeleteIf:
		if st.Args = []any{op.Key, op.Old}; len(op.Old) > 64<<10 { // from here on, hashing is quicker than sending
			digest := sha256.Sum256(op.Old)
			st = run.SQL("DELETE FROM "+s.name+" WHERE k = ? AND "+live+" AND UNHEX(SHA2("+value+", 256)) = CONVERT(? USING binary)", op.Key, digest[:])
		}
	case engine.Stake:
		st.Args = []any{op.Key, op.Value, ttl, op.Old}
	case engine.Fill:
		st.Args = []any{op.Value, ttl, op.Key, op.Old}
	}
	if c.InTx() && op.Kind == engine.Delete {
		return s.DeleteAll(ctx, c, []string{op.Key})
	}
	if c.InTx() && !op.Creates() {
		if err := s.reserve(ctx, c, op.Key); err != nil {
			return err
		}
	}
	result, err := exec(ctx, c, st)
	switch op.Kind {
	case engine.DeleteIf, engine.Fill:
		op.Done = result.Affected > 0
	case engine.IncrementIf:
		op.Met(result.InsertID>>1, result.InsertID != 0)
	case engine.Meter:
		op.Met(result.InsertID, true)
	default:
		op.Done, op.Count = result.InsertID != 0, result.InsertID
	}
	return err
}

// reserve locks a key until the transaction ends, and gives a missing one an
// expired row. At REPEATABLE READ any other way to lock a missing key locks the
// gap around it, and with that other keys.
func (s *store) reserve(ctx context.Context, c run.Conn, key string) error {
	_, err := exec(ctx, c, run.Kept("INSERT INTO "+s.name+" (k, v, e) VALUES (?, 'null', "+expired+") ON DUPLICATE KEY UPDATE k = k", key))
	return err
}

func (s *store) Keys(ctx context.Context, c run.Conn, from, to string) ([]string, error) {
	st := run.SQL("SELECT k FROM "+s.name+byKey+" WHERE k >= ? AND k < ? AND "+anyExpiry+" ORDER BY k LIMIT ?", from, to, engine.MaxList)
	if c.InTx() {
		// A row at each end keeps the gap locks of the read inside the range.
		for _, end := range []string{from, to} {
			if err := s.reserve(ctx, c, end); err != nil {
				return nil, err
			}
		}
		st.SQL += " FOR UPDATE"
	}
	return run.Column[string](ctx, c, latest(c, st))
}

func (s *store) List(ctx context.Context, c run.Conn, from, to string, values bool) ([]engine.Pair, error) {
	return engine.ScanPairs(ctx, c, run.Kept("SELECT k, "+engine.OrNull(values, value)+" FROM "+s.name+
		byKey+" WHERE k >= ? AND k < ? AND "+live+" ORDER BY k LIMIT ?", from, to, engine.MaxList))
}

func (s *store) Age(ctx context.Context, c run.Conn, d time.Duration) error {
	_, err := c.Exec(ctx, run.SQL("UPDATE "+s.name+" SET e = e - INTERVAL ? MICROSECOND WHERE e IS NOT NULL", d.Microseconds()))
	return err
}

// Sweep goes on from the last row that it saw. While any snapshot is open, the
// deleted rows stay in the index, and a read from its start would pass them all again.
func (s *store) Sweep(ctx context.Context, c run.Conn, limit int64) (deleted int64, err error) {
	const sweepable = "e <= " + now + " AND e NOT BETWEEN " + later + " AND " + later
	dead := " FROM " + s.name + " FORCE INDEX (inkan_e) WHERE " + sweepable
	oldest, newest := engine.Micros(-engine.Century), engine.Micros(engine.ClaimTTL)
	// A read first, so that an idle sweep opens no transaction.
	more, err := c.Row(ctx, run.Kept("SELECT 1"+dead+" LIMIT 1", oldest, newest), new(int))
	for expiry, key := "1000-01-01", ""; more && deleted+engine.MaxList <= limit; {
		var keys []string
		var last string
		err = briefly(ctx, c, func(ctx context.Context, c run.Conn) error {
			// It takes its locks in the opposite order to a write, so it must never wait. Without the condition
			// on v, MySQL scans the whole index once it has sampled only deleted rows, and takes the table for empty.
			st := run.SQL("SELECT k, CAST(e AS BINARY)"+dead+" AND v IS NOT NULL AND (e > ? OR (e = ? AND k > ?)) ORDER BY e, k LIMIT ? FOR UPDATE SKIP LOCKED",
				oldest, newest, expiry, expiry, key, engine.MaxList)
			keys = keys[:0]
			err := c.Each(ctx, st, func(rows *sql.Rows) error {
				keys = append(keys, "")
				return rows.Scan(&keys[len(keys)-1], &last)
			})
			if err == nil && len(keys) > 0 {
				_, err = c.Exec(ctx, s.deletion(keys))
			}
			return err
		})
		if err != nil || len(keys) == 0 {
			break
		}
		deleted, more = deleted+int64(len(keys)), len(keys) == engine.MaxList
		expiry, key = last, keys[len(keys)-1]
	}
	return deleted, err
}

func (s *store) deletion(keys []string) run.Stmt {
	return listing("DELETE "+s.name+" FROM "+s.name+byKey+" WHERE "+anyExpiry+" AND k IN", keys, "")
}
