package postgres

import (
	"context"
	"database/sql"
	"slices"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// A batch of the common writes is one statement. For each key it is given a
// plan: what to write, and in which of the key's states to do so.
// It locks the rows, follows the plans, and returns the rows as they were, from
// which [engine.Decide] gives each call its result.
//
// Other batches, and the keys whose rows did not fit their plans, take a
// transaction: lock and read, decide, write.

func batchSQL(t, skip string) string {
	return `WITH met AS MATERIALIZED (
		SELECT p.*, t.k IS NOT NULL AS found, t.v AS old_v, t.e AS old_e,
			CASE WHEN t.k IS NULL THEN 1 WHEN ` + live + ` THEN 4 WHEN ` + claimed + ` THEN 2 ELSE 1 END AS state,
			t.k IS NULL AND (SELECT true FROM ` + t + ` WHERE k = p.k) IS NOT NULL AS held,
			CASE WHEN p.step IS NULL THEN false WHEN ` + smallCount + ` THEN t.v::bigint BETWEEN p.lowest AND p.highest END AS countable
		FROM ` + unnest("bytea", "text", "bigint", "int", "text", "bigint", "bigint", "bigint") + `
			p (k, v, ttl, states, wanted, step, lowest, highest)
		LEFT JOIN LATERAL (SELECT k, v, e FROM ` + t + ` WHERE k = p.k FOR NO KEY UPDATE` + skip + `) t ON true
		WHERE ` + limitWait("$10") + `
	), written AS (
		INSERT INTO ` + t + ` AS t (k, v, e)
		SELECT k,
			CASE WHEN state = 4 AND countable THEN (old_v::bigint + step)::text ELSE COALESCE(v, old_v) END,
			CASE WHEN state = 4 AND countable THEN old_e ELSE ` + later("ttl") + ` END
		FROM met WHERE (state = 4 AND countable) OR (state & states > 0 AND NOT held AND (state = 1 OR wanted IS NULL OR old_v = wanted))
		ON CONFLICT (k) DO UPDATE SET v = excluded.v, e = excluded.e WHERE t.k = ANY(ARRAY(SELECT k FROM met WHERE found))
		RETURNING k
	)
	SELECT found, held, k = ANY(ARRAY(SELECT k FROM written)),
		CASE WHEN octet_length(old_v) <= $9 OR old_v = wanted THEN old_v END, ` + between(now, "old_e") + ` FROM met`
}

func (s *store) applyAll(ctx context.Context, c run.Conn, ops []*engine.Op) error {
	return split(c, engine.ByKey(ops, func(op *engine.Op) string { return op.Key }), func(groups [][]*engine.Op, wait any) (err error) {
		for _, ops := range groups {
			setErr(ops, nil)
		}
		rest, err := s.followPlans(ctx, c, groups, wait)
		if err == nil && len(rest) > 0 {
			if err = s.decide(ctx, c, slices.Concat(rest...), wait); err != nil && len(rest) < len(groups) {
				setErr(slices.Concat(rest...), err) // the others have committed
				return nil
			}
		}
		if len(groups) == 1 && groups[0][0].Err == nil {
			s.stuck.tried(groups[0][0].Key, err)
		}
		return err
	})
}

// followPlans applies the ops of each key, and returns those that it could not.
func (s *store) followPlans(ctx context.Context, c run.Conn, groups [][]*engine.Op, wait any) (rest [][]*engine.Op, _ error) {
	var all plans
	limit := 0
	for _, ops := range groups {
		p, ok := planOf(ops)
		if !ok || c.InTx() || s.stuck.blocks(c, p.Key) {
			return groups, nil
		}
		all.add(p)
		for _, op := range ops {
			limit = max(limit, op.Reads())
		}
	}
	type met struct {
		engine.Entry
		held, written bool
	}
	st := run.Stmt{SQL: s.batch[c.MayWait()], Quiet: true, Args: all.args(limit, wait)}
	rows, err := collect(ctx, c, st, func(ctx context.Context, c run.Conn, st run.Stmt) ([]met, error) {
		rows := make([]met, 0, len(groups))
		var m met
		var micros sql.NullInt64
		err := c.Each(ctx, st, func(found *sql.Rows) error {
			err := found.Scan(&m.Exists, &m.held, &m.written, &m.Value, &micros)
			m.Left = engine.Left(micros)
			rows = append(rows, m)
			return err
		})
		return rows, err
	})
	if err != nil {
		return nil, err
	}
	before := make(map[string]engine.Entry, 1)
	for i, ops := range groups { // a lateral join keeps the order
		clear(before)
		if before[ops[0].Key] = rows[i].Entry; rows[i].held {
			setErr(ops, errHeld)
		} else if changes := engine.Decide(ops, before); len(changes) > 0 && !rows[i].written && !onlyTidies(changes[0], rows[i].Entry) {
			rest = append(rest, ops)
		}
	}
	return rest, nil
}

// onlyTidies reports whether a change just removes a row that the sweep will.
func onlyTidies(change engine.Change, row engine.Entry) bool {
	return change.Remove && !row.Live() && !row.Claimed()
}

// decide applies ops in a transaction.
func (s *store) decide(ctx context.Context, c run.Conn, ops []*engine.Op, wait any) error {
	keys, limit := engine.Needs(ops)
	return briefly(ctx, c, func(ctx context.Context, c run.Conn) error {
		rows, held, err := s.lockRows(ctx, c, keys, limit)
		if err != nil {
			return err
		}
		changes := engine.DecideExcept(ops, rows, held, func(key string) bool { return s.stuck.blocks(c, key) }, errHeld)
		raced, err := s.writeRows(ctx, c, changes, wait)
		engine.Fail(ops, raced, errHeld)
		return err
	})
}

// lockSQL reads the rows that it can lock. One that it cannot has no value and no time left.
func lockSQL(t, skip string) string {
	return `SELECT p.k, t.k IS NULL, CASE WHEN octet_length(t.v) <= $2 THEN t.v END, ` + between(now, "t.e") + `
		FROM ` + unnest("bytea") + ` p (k)
		LEFT JOIN LATERAL (SELECT k, v, e FROM ` + t + ` WHERE k = p.k FOR NO KEY UPDATE` + skip + `) t ON true
		WHERE t.k IS NOT NULL OR (SELECT true FROM ` + t + ` WHERE k = p.k)`
}

// lockRows locks and reads the rows of sorted keys, with the values of up to limit
// bytes. In the caller's transaction it holds a missing key too, and none is left out.
func (s *store) lockRows(ctx context.Context, c run.Conn, keys []string, limit int) (rows map[string]engine.Entry, held []string, err error) {
	if c.InTx() {
		if _, err := c.Exec(ctx, run.SQL(s.reserve, keyArray(keys), nil)); err != nil {
			return nil, nil, err
		}
	}
	rows = make(map[string]engine.Entry, len(keys))
	err = c.Each(ctx, run.SQL(s.lock[c.MayWait()], keyArray(keys), limit), func(found *sql.Rows) error {
		var key string
		var skipped bool
		var value []byte
		var micros sql.NullInt64
		err := found.Scan(&key, &skipped, &value, &micros)
		if skipped {
			held = append(held, key)
		} else {
			rows[key] = engine.Entry{Exists: true, Value: value, Left: engine.Left(micros)}
		}
		return err
	})
	return rows, held, err
}

// writeSQL writes rows that are locked, or new. It returns the new keys that have a row by now.
func writeSQL(t string) string {
	return `WITH written AS (
		INSERT INTO ` + t + ` AS t (k, v, e)
		SELECT k, COALESCE(v, (SELECT v FROM ` + t + ` WHERE k = p.k)),
			CASE WHEN keep_ttl THEN (SELECT e FROM ` + t + ` WHERE k = p.k) + COALESCE(ttl, 0) * interval '1 microsecond' ELSE ` + later("ttl") + ` END
		FROM ` + unnest("bytea", "text", "bigint", "bool") + ` p (k, v, ttl, keep_ttl)
		WHERE ` + limitWait("$6") + `
		ON CONFLICT (k) DO UPDATE SET v = excluded.v, e = excluded.e WHERE t.k <> ALL(` + param(5, "bytea") + `)
		RETURNING k
	)
	SELECT k FROM unnest(` + param(5, "bytea") + `) k WHERE k NOT IN (SELECT k FROM written)`
}

func (s *store) writeRows(ctx context.Context, c run.Conn, changes []engine.Change, wait any) (raced []string, _ error) {
	if len(changes) == 0 {
		return nil, nil
	}
	var keys, values, ttls, keepTTL, newKeys array
	for _, change := range changes {
		if change.Remove {
			change = engine.Tombstone(change.Key)
		} else if change.KeepTTL {
			change.TTL = change.Extend
		}
		keys.addBytes(change.Key)
		values.addText(change.Value)
		ttls.addMicros(engine.Micros(change.TTL))
		if keepTTL.addBool(change.KeepTTL); change.New {
			newKeys.addBytes(change.Key)
		}
	}
	return run.Column[string](ctx, c, run.Stmt{SQL: s.write, Writes: true, Args: []any{keys.arg(), values.arg(), ttls.arg(), keepTTL.arg(), newKeys.arg(), wait}})
}
