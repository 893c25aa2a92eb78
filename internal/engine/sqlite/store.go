package sqlite

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/schema"
)

// store is the key-value table.
type store struct{ name, get string }

// Store implements [engine.Engine].
func (Engine) Store(table string) engine.Store {
	t := schema.Quote(table)
	return store{name: t, get: "SELECT CAST(v AS BLOB) FROM " + t + " WHERE k = ? AND (e IS NULL OR e > " + now + ")"}
}

func (s store) ReadSQL(*engine.Read) string { return s.get }

func (s store) WriteSQL(op *engine.Op) string {
	if op.Kind == engine.Delete || op.Kind == engine.DeleteIf {
		return s.deletion([]string{""}).SQL
	}
	return s.upsert(make([]engine.Change, 1)).SQL
}

func (s store) entries(keys []string, limit int) run.Stmt {
	return run.SQL("SELECT k, CASE WHEN LENGTH(CAST(v AS BLOB)) <= ? THEN CAST(v AS BLOB) END, "+between("'now'", "e")+
		" FROM "+s.name+" WHERE k IN ("+engine.Repeat("?", len(keys))+")", engine.Args(keys, limit)...)
}

func (s store) upsert(rows []engine.Change) run.Stmt {
	st := run.SQL("INSERT INTO " + s.name + " (k, v, e) VALUES " + engine.Repeat("(?, CAST(? AS TEXT), "+later+")", len(rows)) +
		" ON CONFLICT (k) DO UPDATE SET v = excluded.v, e = excluded.e")
	for _, row := range rows {
		st.Args = append(st.Args, row.Key, row.Value, engine.Micros(row.TTL))
	}
	return st
}

func (s store) deletion(keys []string) run.Stmt {
	return run.SQL("DELETE FROM "+s.name+" WHERE k IN ("+engine.Repeat("?", len(keys))+")", engine.Args(keys)...)
}

func (s store) Get(ctx context.Context, c run.Conn, reads []*engine.Read, limit int) (err error) {
	if r := reads[0]; len(reads) == 1 && r.Kind == engine.Get {
		r.Entries[0].Exists, err = c.Row(ctx, run.SQL(s.get, r.Keys[0]), &r.Entries[0].Value)
		return err
	}
	return engine.GetEach(ctx, c, reads, limit, s.entries)
}

func (s store) Apply(ctx context.Context, c run.Conn, ops []*engine.Op) error {
	if op := ops[0]; len(ops) == 1 && op.Kind == engine.Set { // needs no read
		return s.SetAll(ctx, c, []engine.Change{{Key: op.Key, Value: op.Value, TTL: op.TTL}})
	}
	keys, limit := engine.Needs(ops)
	return s.change(ctx, c, keys, limit, func(rows map[string]engine.Entry) []engine.Change { return engine.Decide(ops, rows) })
}

func (s store) Update(ctx context.Context, c run.Conn, key string, decide func(engine.Entry) *engine.Change) error {
	return s.change(ctx, c, []string{key}, math.MaxInt32, func(rows map[string]engine.Entry) []engine.Change {
		if change := decide(rows[key]); change != nil {
			return []engine.Change{*change}
		}
		return nil
	})
}

// change reads the rows of keys, and writes what decide makes of them.
func (s store) change(ctx context.Context, c run.Conn, keys []string, limit int, decide func(map[string]engine.Entry) []engine.Change) error {
	return writing(ctx, c, s.name, func(ctx context.Context, c run.Conn) error {
		rows := map[string]engine.Entry{}
		if err := engine.ScanEntries(ctx, c, s.entries(keys, limit), rows); err != nil {
			return err
		}
		var writes []run.Stmt
		var whole []engine.Change
		for _, change := range decide(rows) {
			switch {
			case change.Remove:
				writes = append(writes, s.deletion([]string{change.Key}))
			case change.Extend > 0:
				writes = append(writes, run.SQL("UPDATE "+s.name+" SET v = CAST(? AS TEXT), e = "+moved("e")+" WHERE k = ?", change.Value, change.Extend.Microseconds(), change.Key))
			case change.KeepTTL:
				writes = append(writes, run.SQL("UPDATE "+s.name+" SET v = CAST(? AS TEXT) WHERE k = ?", change.Value, change.Key))
			case change.Value == nil:
				writes = append(writes, run.SQL("UPDATE "+s.name+" SET e = "+later+" WHERE k = ?", engine.Micros(change.TTL), change.Key))
			default:
				whole = append(whole, change)
			}
		}
		if len(whole) > 0 {
			writes = append(writes, s.upsert(whole))
		}
		_, err := exec(ctx, c, writes...)
		return err
	})
}

func (s store) SetAll(ctx context.Context, c run.Conn, rows []engine.Change) error {
	var writes []run.Stmt
	for _, some := range engine.Chunks(rows, c.MaxPacket) {
		writes = append(writes, s.upsert(some))
	}
	_, err := exec(ctx, c, writes...)
	return err
}

func (s store) DeleteAll(ctx context.Context, c run.Conn, keys []string) error {
	var writes []run.Stmt
	for some := range slices.Chunk(keys, engine.MaxList) {
		writes = append(writes, s.deletion(some))
	}
	_, err := exec(ctx, c, writes...)
	return err
}

func (s store) Keys(ctx context.Context, c run.Conn, from, to string) (keys []string, err error) {
	read := func(ctx context.Context, c run.Conn) (err error) {
		keys, err = run.Column[string](ctx, c, run.SQL("SELECT k FROM "+s.name+" WHERE k >= ? AND k < ? ORDER BY k LIMIT ?", from, to, engine.MaxList))
		return err
	}
	if c.InTx() {
		err = writing(ctx, c, s.name, read)
	} else {
		err = read(ctx, c)
	}
	return keys, err
}

func (s store) List(ctx context.Context, c run.Conn, from, to string, values bool) ([]engine.Pair, error) {
	return engine.ScanPairs(ctx, c, run.SQL("SELECT k, "+engine.OrNull(values, "CAST(v AS BLOB)")+" FROM "+s.name+
		" WHERE k >= ? AND k < ? AND (e IS NULL OR e > "+now+") ORDER BY k LIMIT ?", from, to, engine.MaxList))
}

func (s store) Sweep(ctx context.Context, c run.Conn, limit int64) (int64, error) {
	dead := "SELECT k FROM " + s.name + " WHERE e <= " + now + " AND e NOT BETWEEN " + later + " AND " + later + " LIMIT ?"
	oldest, newest := engine.Micros(-engine.Century), engine.Micros(engine.ClaimTTL)
	return sweep(ctx, c, limit, run.SQL(dead, oldest, newest, 1), run.SQL("DELETE FROM "+s.name+" WHERE k IN ("+dead+")", oldest, newest, engine.MaxList))
}

func (s store) Age(ctx context.Context, c run.Conn, d time.Duration) error {
	return age(ctx, c, s.name, "e", d)
}

func age(ctx context.Context, c run.Conn, table, column string, d time.Duration) error {
	_, err := exec(ctx, c, run.SQL("UPDATE "+table+" SET "+column+" = "+moved(column), -d.Microseconds()))
	return err
}

// moved is the SQL for a column's time plus an argument's microseconds.
func moved(column string) string {
	return "strftime('%Y-%m-%d %H:%M:%f', " + column + ", (? / 1000000.0) || ' seconds')"
}
