package postgres

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Conditions on the row t.
const (
	live    = "(t.e IS NULL OR t.e > " + now + ")"
	claimed = "t.e < " + now + " - interval '50 years'"
	expired = "(" + now + " - interval '1 year')"
	// smallCount holds for a number to which any sum of small steps can be added in SQL.
	// Other values are for [engine.Decide] to judge. A regular expression would be slower.
	smallCount = "(octet_length(t.v) <= 18 AND rtrim(t.v, '0123456789') IN ('', '-') AND t.v NOT IN ('', '-'))"
	smallStep  = 1e15
)

// store is the key-value table.
type store struct {
	name string // quoted
	// get and lone are the statements for a call that is alone.
	get  string
	lone map[engine.Kind]string
	// The others take arrays.
	entries, reserve, setAll, write string
	lock, batch                     locking
	stuck                           stuck
}

// Store implements [engine.Engine].
func (Engine) Store(table string) engine.Store {
	t := quotes.Quote(table)
	insert := "INSERT INTO " + t + " AS t (k, v, e) "
	const overwrite = " ON CONFLICT (k) DO UPDATE SET v = excluded.v, e = excluded.e"
	return &store{
		name: t,
		get:  "SELECT v FROM " + t + " t WHERE k = $1 AND " + live,

		// The order and the limit draw the planner to the index while the table is young.
		entries: "SELECT k, CASE WHEN octet_length(v) <= $2 THEN v END, " + between(now, "e") +
			" FROM " + t + " WHERE k = ANY(" + param(1, "bytea") + ") ORDER BY k LIMIT (SELECT cardinality($1::bytea[]))",

		// It locks keys until the transaction ends, and gives a missing one an expired row.
		reserve: insert + "SELECT k, 'null', " + expired + " FROM " + unnest("bytea") + " k WHERE " + limitWait("$2") +
			" ON CONFLICT (k) DO UPDATE SET e = t.e WHERE false",

		setAll: insert + "SELECT k, v, " + later("ttl") +
			" FROM " + unnest("bytea", "text", "bigint") + " p (k, v, ttl)" +
			" WHERE " + limitWait("$4") + overwrite,

		lock:  bothWays(func(skip string) string { return lockSQL(t, skip) }),
		batch: bothWays(func(skip string) string { return batchSQL(t, skip) }),
		write: writeSQL(t),

		lone: map[engine.Kind]string{
			engine.Set: insert + "VALUES ($1, $2, " + later("$3") + ")" + overwrite,

			engine.Add: insert + "VALUES ($1, $2, " + later("$3") + ")" + overwrite + " WHERE NOT " + live,

			engine.Replace: "UPDATE " + t + " t SET v = CASE WHEN " + live + " THEN $2 ELSE v END, " +
				"e = CASE WHEN " + live + " THEN " + later("$3") + " ELSE " + expired + " END " +
				"WHERE k = $1 AND (" + live + " OR " + claimed + ") RETURNING " + live,

			engine.Expire: "UPDATE " + t + " t SET e = CASE WHEN " + live + " THEN " + later("$2") + " ELSE " + expired + " END " +
				"WHERE k = $1 AND (" + live + " OR " + claimed + ") RETURNING " + live,

			engine.Increment: insert + "VALUES ($1, $2::bigint::text, " + later("$3") + ") ON CONFLICT (k) DO UPDATE " +
				"SET v = CASE WHEN " + live + " THEN (t.v::bigint + $2::bigint)::text ELSE excluded.v END, " +
				"e = CASE WHEN " + live + " THEN t.e ELSE excluded.e END " +
				"WHERE NOT " + live + " OR " + smallCount + " RETURNING v::bigint",

			engine.IncrementIf: incrementIfSQL(t),

			engine.Meter: meterSQL(t),

			engine.Delete: "DELETE FROM " + t + " WHERE k = $1",

			engine.DeleteIf: "DELETE FROM " + t + " t WHERE k = $1 AND " + live + " AND v = $2",

			engine.Fill: "UPDATE " + t + " t SET v = $2, e = " + later("$3") + " WHERE k = $1 AND " + claimed + " AND v = $4",

			engine.Stake: insert + "VALUES ($1, $2, " + later("$3") + ")" + overwrite +
				" WHERE CASE WHEN " + live + " THEN t.v = $4 ELSE NOT " + claimed + " END",
		},
	}
}

func (s *store) WriteSQL(op *engine.Op) string {
	if query, ok := s.lone[op.Kind]; ok {
		return query
	}
	return s.lone[engine.Set]
}

func (s *store) ReadSQL(r *engine.Read) string {
	if r.Kind == engine.Get {
		return s.get
	}
	return s.entries
}

func (s *store) Get(ctx context.Context, c run.Conn, reads []*engine.Read, limit int) (err error) {
	if r := reads[0]; len(reads) == 1 && r.Kind == engine.Get {
		r.Entries[0].Exists, err = c.Row(ctx, run.SQL(s.get, []byte(r.Keys[0])), &r.Entries[0].Value)
		return err
	}
	return engine.GetEach(ctx, c, reads, limit, func(keys []string, limit int) run.Stmt { return run.SQL(s.entries, keyArray(keys), limit) })
}

func (s *store) Apply(ctx context.Context, c run.Conn, ops []*engine.Op) error {
	for _, op := range ops {
		// Only an insert waits for a transaction that has inserted the key. The claim
		// that it leaves also fails a transaction whose snapshot is too old to see
		// what it should clear.
		if op.Kind == engine.Void {
			op.Kind, op.Value, op.TTL = engine.Add, []byte("null"), engine.ClaimTTL
		}
	}
	if len(ops) == 1 && c.Direct() {
		if decided, err := s.applyAlone(ctx, c, ops[0]); decided || err != nil {
			return err
		}
	}
	return s.applyAll(ctx, c, ops)
}

// applyAlone leaves an op undecided if there is no statement for it, or for the value that it met.
func (s *store) applyAlone(ctx context.Context, c run.Conn, op *engine.Op) (decided bool, err error) {
	st, ttl := run.SQL(s.lone[op.Kind], []byte(op.Key)), engine.Micros(op.TTL)
	switch op.Kind {
	case engine.Set, engine.Add, engine.Replace:
		st.Args = append(st.Args, string(op.Value), ttl)
	case engine.Expire:
		st.Args = append(st.Args, ttl)
	case engine.DeleteIf:
		st.Args = append(st.Args, string(op.Old))
	case engine.Fill, engine.Stake:
		st.Args = append(st.Args, string(op.Value), ttl, string(op.Old))
	case engine.Delete:
		if c.InTx() {
			return true, s.DeleteAll(ctx, c, []string{op.Key})
		}
	case engine.Increment:
		if st.Args = append(st.Args, op.By, ttl); !small(op.By) {
			return false, nil
		}
		return returning(ctx, c, st, &op.Count)
	case engine.IncrementIf:
		st.Args = append(st.Args, op.Reads(), op.By, ttl, op.Floor, op.Ceiling, op.MustExist)
	case engine.Meter:
		st.Args = append(st.Args, op.Reads(), op.By, ttl, op.Ceiling, op.Drain, op.Tick.Microseconds())
	default:
		return false, nil
	}
	if c.InTx() && !op.Creates() {
		if _, err := c.Exec(ctx, run.SQL(s.reserve, keyArray([]string{op.Key}), nil)); err != nil {
			return false, err
		}
	}
	if op.Counts() {
		return countAlone(ctx, c, st, op)
	}
	if op.Done = false; op.Kind == engine.Replace || op.Kind == engine.Expire {
		_, err = returning(ctx, c, st, &op.Done)
		return true, err
	}
	n, err := exec(ctx, c, st)
	op.Done = n > 0
	return true, err
}

func small(by int64) bool { return -smallStep <= by && by <= smallStep }

func (s *store) SetAll(ctx context.Context, c run.Conn, rows []engine.Change) error {
	var writes []run.Stmt
	for _, some := range engine.Chunks(rows, c.MaxPacket) {
		var keys, values, ttls array
		for _, row := range some {
			keys.addBytes(row.Key)
			values.addText(row.Value)
			ttls.addMicros(engine.Micros(row.TTL))
		}
		writes = append(writes, run.SQL(s.setAll, keys.arg(), values.arg(), ttls.arg()))
	}
	return execAll(ctx, c, writes)
}

// DeleteAll in the caller's transaction leaves expired rows, since a key that has none cannot be held.
func (s *store) DeleteAll(ctx context.Context, c run.Conn, keys []string) error {
	keys = slices.Compact(slices.Clone(keys))
	if c.InTx() {
		rows := make([]engine.Change, len(keys))
		for i, key := range keys {
			rows[i] = engine.Tombstone(key)
		}
		return s.SetAll(ctx, c, rows)
	}
	var writes []run.Stmt
	for some := range slices.Chunk(keys, engine.MaxList) {
		// A DELETE alone would wait for a transaction, and then miss the keys which that had added.
		list := keyArray(some)
		writes = append(writes, run.SQL(s.reserve, list), run.SQL("DELETE FROM "+s.name+" WHERE k = ANY($1::bytea[]) AND "+limitWait("$2"), list))
	}
	return execAll(ctx, c, writes)
}

// execAll runs writes, all or none. Each lacks its last argument, for limitWait:
// it holds some rows while it waits for another, so it must not wait long.
func execAll(ctx context.Context, c run.Conn, writes []run.Stmt) error {
	together, wait := briefly, waitOf(c)
	if len(writes) == 1 {
		together = alone
	}
	if c.Direct() && !c.InTx() {
		wait = moment
	}
	return together(ctx, c, func(ctx context.Context, c run.Conn) (err error) {
		for i := 0; i < len(writes) && err == nil; i++ {
			_, err = c.Exec(ctx, run.Stmt{SQL: writes[i].SQL, Args: append(slices.Clip(writes[i].Args), wait), Quiet: !c.InTx()})
		}
		return err
	})
}

func (s *store) Update(ctx context.Context, c run.Conn, key string, decide func(engine.Entry) *engine.Change) error {
	keys := []string{key}
	return c.Tx(ctx, &hold, func(ctx context.Context, c run.Conn) (err error) {
		var rows map[string]engine.Entry
		var held []string
		for !rows[key].Exists {
			if rows, held, err = s.lockRows(ctx, c, keys, math.MaxInt32); err != nil {
				return err
			} else if len(held) > 0 || (!rows[key].Exists && s.stuck.blocks(c, key)) {
				return errHeld
			} else if !rows[key].Exists {
				_, err = c.Exec(ctx, run.SQL(s.reserve, keyArray(keys), waitOf(c)))
				if s.stuck.tried(key, err); err != nil {
					return err
				}
			}
		}
		if change := decide(rows[key]); change != nil {
			_, err = s.writeRows(ctx, c, []engine.Change{*change}, waitOf(c))
		}
		return err
	})
}

func (s *store) Keys(ctx context.Context, c run.Conn, from, to string) ([]string, error) {
	if c.InTx() {
		if _, err := c.Exec(ctx, run.SQL(s.reserve, keyArray([]string{from, to}), nil)); err != nil {
			return nil, err
		}
	}
	return run.Column[string](ctx, c, run.SQL("SELECT k FROM "+s.name+" WHERE k >= $1 AND k < $2 ORDER BY k LIMIT $3", []byte(from), []byte(to), engine.MaxList))
}

func (s *store) List(ctx context.Context, c run.Conn, from, to string, values bool) ([]engine.Pair, error) {
	return engine.ScanPairs(ctx, c, run.SQL("SELECT k, "+engine.OrNull(values, "v")+" FROM "+s.name+
		" t WHERE k >= $1 AND k < $2 AND "+live+" ORDER BY k LIMIT $3", []byte(from), []byte(to), engine.MaxList))
}

func (s *store) Age(ctx context.Context, c run.Conn, d time.Duration) error {
	return age(ctx, c, s.name, "e", d)
}

func age(ctx context.Context, c run.Conn, table, column string, d time.Duration) error {
	_, err := exec(ctx, c, run.SQL("UPDATE "+table+" SET "+column+" = "+column+" - $1::bigint * interval '1 microsecond' WHERE "+column+" IS NOT NULL", d.Microseconds()))
	return err
}

func (s *store) Sweep(ctx context.Context, c run.Conn, limit int64) (int64, error) {
	return sweep(ctx, c, limit, s.name, "e", "-infinity", "e <= "+now+" AND e NOT BETWEEN "+later("$3")+" AND "+later("$4"),
		engine.Micros(-engine.Century), engine.Micros(engine.ClaimTTL))
}

// sweep deletes the rows that meet a condition, whose parameters start at $3, and
// skips those that are held. It follows the index on a column from the last value
// that it saw: while any snapshot is open, a read from the start would pass all the
// deleted rows again.
func sweep(ctx context.Context, c run.Conn, limit int64, table, column, from, condition string, args ...any) (deleted int64, err error) {
	query := "WITH gone AS (DELETE FROM " + table + " WHERE ctid = ANY(ARRAY(" +
		"SELECT ctid FROM " + table + " t WHERE " + column + " >= $1 AND " + condition + " ORDER BY " + column + " LIMIT $2 FOR UPDATE SKIP LOCKED" +
		")) RETURNING " + column + ") SELECT count(*), max(" + column + ")::text FROM gone HAVING count(*) > 0"
	for more := true; more && deleted+engine.MaxList <= limit; {
		var n int64
		if more, err = returning(ctx, c, run.SQL(query, append([]any{from, engine.MaxList}, args...)...), &n, &from); more {
			deleted, more = deleted+n, n > engine.MaxList/2 // one that changes meanwhile is not deleted
		}
	}
	return deleted, err
}
