package mysql

import (
	"context"
	"encoding/hex"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// work is a transaction on the key-value table.
type work struct {
	*store
	c run.Conn
	// rows is what it has locked, and inserts the keys that it gives a row.
	rows    map[string]engine.Entry
	inserts []string
}

// transact runs fn in a transaction, and keeps track of the gaps that stall it.
func (s *store) transact(ctx context.Context, c run.Conn, script *run.Script, fn func(context.Context, *work) error) error {
	var w work
	err := c.Tx(ctx, script, func(ctx context.Context, c run.Conn) error {
		w = work{store: s, c: c}
		return fn(ctx, &w)
	})
	if len(w.inserts) > 0 && !c.InTx() {
		if err == nil {
			s.gaps.forget(w.inserts)
		} else if isHeld(err) {
			s.findGaps(ctx, c, w.inserts)
		}
	}
	return err
}

// read locks rows and reads them, with the values of up to limit bytes.
func (w *work) read(ctx context.Context, limit int) func([]string, string, map[string]engine.Entry) error {
	return func(keys []string, clause string, rows map[string]engine.Entry) error {
		return engine.ScanEntries(ctx, w.c, latest(w.c, listing(w.entries, keys, clause, limit)), rows)
	}
}

// lockAll fills w.rows, for a call that needs every key. With creates set, the
// call will give each a row.
func (w *work) lockAll(ctx context.Context, keys []string, limit int, creates bool) error {
	w.rows, w.inserts = map[string]engine.Entry{}, nil
	if err := w.read(ctx, limit)(keys, forUpdate(w.c), w.rows); err != nil {
		return err
	}
	missing := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !creates || w.rows[key].Exists })
	if slices.ContainsFunc(missing, w.blocked) {
		return errHeld
	}
	w.inserts = missing
	return nil
}

// blocked reports whether inserting a key would wait, when it must not.
func (w *work) blocked(key string) bool { return !w.c.MayWait() && w.gaps.covers(key) }

func (s *store) applyAll(ctx context.Context, c run.Conn, ops []*engine.Op) error {
	keys, limit := engine.Needs(ops)
	return s.transact(ctx, c, &serverOf(c).scripts.brief, func(ctx context.Context, w *work) error {
		rows, held, err := hold(ctx, w.c, keys, s.findHeld, w.read(ctx, limit))
		if err != nil {
			return err
		}
		changes := engine.DecideExcept(ops, rows, held, w.blocked, errHeld)
		for _, change := range changes {
			if change.New {
				w.inserts = append(w.inserts, change.Key)
			}
		}
		return w.write(ctx, changes)
	})
}

// write is one statement, and one more for each TTL that changes by itself.
func (w *work) write(ctx context.Context, changes []engine.Change) error {
	var rows []engine.Change
	var removed []string
	expiring := map[time.Duration][]string{}
	for _, change := range changes {
		switch {
		case change.Remove:
			rows, removed = append(rows, engine.Tombstone(change.Key)), append(removed, change.Key)
		case change.Value == nil:
			expiring[change.TTL] = append(expiring[change.TTL], change.Key)
		default:
			rows = append(rows, change)
		}
	}
	var err error
	if len(rows) > len(removed) || (len(rows) > 0 && w.c.InTx()) {
		_, err = exec(ctx, w.c, w.upsert(rows))
	} else if len(removed) > 0 {
		_, err = exec(ctx, w.c, w.deletion(removed))
	}
	for ttl, keys := range expiring {
		if err == nil {
			_, err = exec(ctx, w.c, listing("UPDATE "+w.name+byKey+" SET e = "+later+" WHERE k IN", keys, "", engine.Micros(ttl)))
		}
	}
	return raced(err)
}

// upsert writes rows. A missing key could not be locked, so the statement fails
// if a row that should be new is there by now. An expiry two centuries back
// stands for the row's own, and one a little later extends that by as much.
func (s *store) upsert(rows []engine.Change) run.Stmt {
	const own = -2 * engine.Century
	args := make([]any, 0, 3*len(rows)+2)
	var newKeys strings.Builder
	for _, row := range rows {
		if row.KeepTTL {
			row.TTL = own + row.Extend
		}
		if args = append(args, row.Key, row.Value, engine.Micros(row.TTL)); row.New {
			newKeys.WriteString(",x" + hex.EncodeToString([]byte(row.Key)))
		}
	}
	return run.Stmt{
		SQL: "INSERT INTO " + s.name + " (k, v, e) VALUES " + engine.Repeat("(?, "+text+", "+later+")", len(rows)) +
			" ON DUPLICATE KEY UPDATE v = VALUES(v), e = IF(" + assertNot("FIND_IN_SET(CONCAT('x', LOWER(HEX(k))), ?) > 0") +
			" AND VALUES(e) < " + now + " - INTERVAL 150 YEAR, " +
			"e + INTERVAL TIMESTAMPDIFF(MICROSECOND, " + later + ", VALUES(e)) MICROSECOND, VALUES(e))",
		Args: append(args, newKeys.String(), engine.Micros(own)), Keep: len(rows) == 1,
	}
}

func (s *store) SetAll(ctx context.Context, c run.Conn, rows []engine.Change) error {
	return s.inChunks(ctx, c, engine.Chunks(rows, c.MaxPacket), true, s.upsert)
}

// DeleteAll in the caller's transaction leaves expired rows. Those who waited for
// a row that was really deleted would end up locking the gap, and deadlock.
func (s *store) DeleteAll(ctx context.Context, c run.Conn, keys []string) error {
	rows := make([]engine.Change, len(keys))
	for i, key := range keys {
		rows[i] = engine.Tombstone(key)
	}
	if c.InTx() {
		return s.SetAll(ctx, c, rows)
	}
	return s.inChunks(ctx, c, engine.Chunks(rows, c.MaxPacket), false, func(rows []engine.Change) run.Stmt { return s.deletion(keysOf(rows)) })
}

// inChunks runs a statement for each chunk, all or none.
func (s *store) inChunks(ctx context.Context, c run.Conn, chunks [][]engine.Change, creates bool, build func([]engine.Change) run.Stmt) error {
	if len(chunks) == 1 && c.Direct() {
		var err error
		if keys := keysOf(chunks[0]); len(keys) > 1 && !c.InTx() {
			// Or it might wait long for one row while it holds the others.
			check := listing(s.entries, keys, " FOR UPDATE NOWAIT", 0)
			check.Quiet = true
			err = engine.ScanEntries(ctx, c, check, map[string]engine.Entry{})
		}
		if err == nil {
			_, err = exec(ctx, c, build(chunks[0]))
		}
		return err
	}
	return s.transact(ctx, c, &serverOf(c).scripts.brief, func(ctx context.Context, w *work) (err error) {
		for i := 0; i < len(chunks) && err == nil; i++ {
			if !c.InTx() {
				err = w.lockAll(ctx, keysOf(chunks[i]), 0, creates)
			}
			if err == nil {
				_, err = exec(ctx, w.c, build(chunks[i]))
			}
		}
		return err
	})
}

func keysOf(rows []engine.Change) []string {
	keys := make([]string, len(rows))
	for i, row := range rows {
		keys[i] = row.Key
	}
	return keys
}

// Update commits even if there is no change. Rolling back the row that reserve
// gave a missing key would deadlock those who wait for it.
func (s *store) Update(ctx context.Context, c run.Conn, key string, decide func(engine.Entry) *engine.Change) error {
	return s.transact(ctx, c, &serverOf(c).scripts.hold, func(ctx context.Context, w *work) (err error) {
		keys := []string{key}
		if !c.InTx() {
			err = w.lockAll(ctx, keys, math.MaxInt32, true)
		}
		if err == nil && !w.rows[key].Exists {
			if err = s.reserve(ctx, w.c, key); err == nil {
				s.gaps.forget(keys)
				err = w.lockAll(ctx, keys, math.MaxInt32, false)
			}
		}
		if err != nil {
			return err
		}
		if change := decide(w.rows[key]); change != nil {
			return w.write(ctx, []engine.Change{*change})
		}
		return nil
	})
}
