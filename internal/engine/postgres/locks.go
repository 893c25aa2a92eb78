package postgres

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// SQL on the row t.
const (
	leased      = "(t.owner <> 0 AND t.expires > " + now + ")"
	clock       = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
	lockColumns = " AS t (lock_name, token, owner, holder, description, metadata, expires, next_owner, next_grace) "
)

// named starts the search for a name, with two conditions that are always true. While
// the table has one row or none, the planner would as soon read all of the index on
// (token, lock_name), and that plan would be kept. The first condition costs a little
// more in that index, and the second needs a column that it lacks.
const named = "token <= ANY('{9223372036854775807}') AND owner >= owner AND lock_name = "

// lockRow is the fields of [engine.LockRow] up to the clock.
var lockRow = "t.token, t.owner, " + between(now, "t.expires") + " AS remaining, t.next_owner, " +
	"COALESCE(" + between("t.next_since", now) + ", 0) AS waited, t.next_grace"

// freeFor holds if the lock is not held, and nobody but the claimant is next.
func freeFor(claimant string) string {
	return "(NOT " + leased + " AND (t.next_owner IN (0, " + claimant + ") OR t.expires + t.next_grace * interval '1 microsecond' <= " + now + "))"
}

// locks is the table of locks.
//
// A guard is FOR KEY SHARE on the row. The unique index on (token, lock_name)
// makes the token part of a key, so a guard keeps only that from changing, and
// the row from being deleted. Whatever would do so locks the row FOR NO KEY UPDATE,
// and then asks for it FOR UPDATE SKIP LOCKED, which only a guard can deny.
type locks struct {
	name string // quoted
	// These are the statements for a call that is alone.
	acquire, renew, release string
	// These take arrays.
	read  locking
	write string
}

// Locks implements [engine.Engine].
func (Engine) Locks(table string) engine.Locks {
	t := quotes.Quote(table)
	// Asking about a guard would hold up a holder that is about to set one. So a
	// leased row counts as guarded, unless $2 says that it matters.
	read := func(skip string) string {
		return `SELECT p.name, COALESCE(token, -1), COALESCE(owner, 0), COALESCE(remaining, 0), COALESCE(next_owner, 0),
				COALESCE(waited, 0), COALESCE(next_grace, 0), ` + clock + `,
				CASE WHEN token IS NULL OR (leased AND NOT $2::bool) THEN true
					ELSE (SELECT true FROM ` + t + ` WHERE ` + named + `p.name FOR UPDATE SKIP LOCKED) IS NULL END
			FROM ` + unnest("bytea") + ` p (name)
			LEFT JOIN LATERAL (SELECT ` + lockRow + `, ` + leased + ` AS leased FROM ` + t + ` t WHERE ` + named + `p.name FOR NO KEY UPDATE` + skip + `) t ON true
			WHERE token IS NOT NULL OR (SELECT true FROM ` + t + ` WHERE ` + named + `p.name)`
	}
	return &locks{
		name: t,

		// It returns the token, or 0 if the lock is taken, or NULL if it cannot say.
		// The floor's row is held shared, so that a sweep cannot pass a new token.
		acquire: `WITH seen AS (
				SELECT ` + freeFor("$7::bigint") + ` AS free FROM ` + t + ` t WHERE ` + named + `$1
			), taken AS (
				UPDATE ` + t + ` SET token = GREATEST(token + 1, ` + clock + `), owner = $2, holder = $3, description = $4, metadata = $5,
					expires = ` + later("$6") + `, next_owner = 0
				WHERE ` + named + `(SELECT lock_name FROM ` + t + ` WHERE ` + named + `(
					SELECT lock_name FROM ` + t + ` t WHERE ` + named + `$1 AND ` + freeFor("$7::bigint") + ` FOR NO KEY UPDATE
				) FOR UPDATE SKIP LOCKED)
				RETURNING token
			), created AS (
				INSERT INTO ` + t + lockColumns + `
				SELECT $1, GREATEST(next_grace + 1, ` + clock + `), $2, $3, $4, $5, ` + later("$6") + `, 0, 0
				FROM ` + t + ` WHERE ` + named + `$8 AND NOT EXISTS (SELECT FROM seen) FOR SHARE
				ON CONFLICT DO NOTHING RETURNING token
			)
			SELECT COALESCE((SELECT token FROM taken), (SELECT token FROM created), (SELECT 0 FROM seen WHERE NOT free))`,

		renew: "UPDATE " + t + " t SET expires = GREATEST(expires, " + later("$3") + ") WHERE " + named + "$1 AND owner = $2 AND " + leased,

		release: "UPDATE " + t + " t SET owner = 0, expires = " + now + " WHERE " + named + "$1 AND owner = $2 AND " + leased,

		read: bothWays(read),

		// Upserts, because they always go by the index. One that sets the token waits
		// for a guard even if that stays the same, so each action has its own. It
		// returns the new names that have a row by now.
		write: `WITH p AS MATERIALIZED (
				SELECT action, name, token, owner, holder, description, metadata, ` + later("COALESCE(ttl, 0)") + ` AS expires
				FROM ` + unnest("text", "bytea", "bigint", "bigint", "text", "text", "text", "bigint") + `
					p (action, name, token, owner, holder, description, metadata, ttl)
				WHERE ` + limitWait("$9") + `
			), created AS (
				INSERT INTO ` + t + lockColumns + `SELECT name, token, owner, holder, description, metadata, expires, 0, 0 FROM p WHERE action = 'create'
				ON CONFLICT DO NOTHING RETURNING lock_name
			), taken AS (
				INSERT INTO ` + t + lockColumns + `SELECT name, token, owner, holder, description, metadata, expires, 0, 0 FROM p WHERE action = 'take'
				ON CONFLICT (lock_name) DO UPDATE SET token = excluded.token, owner = excluded.owner, holder = excluded.holder,
					description = excluded.description, metadata = excluded.metadata, expires = excluded.expires, next_owner = 0
			), kept AS (
				INSERT INTO ` + t + lockColumns + `SELECT name, token, owner, '', '', '', expires, 0, 0 FROM p WHERE action = 'keep'
				ON CONFLICT (lock_name) DO UPDATE SET owner = excluded.owner, expires = excluded.expires
			)
			SELECT name FROM p WHERE action = 'create' AND name NOT IN (SELECT lock_name FROM created)`,
	}
}

func (l *locks) WriteSQL(op *engine.LockOp) string {
	switch op.Kind {
	case engine.Acquire:
		return l.acquire
	case engine.Renew:
		return l.renew
	default:
		return l.release
	}
}

func (l *locks) Apply(ctx context.Context, c run.Conn, ops []*engine.LockOp) (err error) {
	var n int64
	switch op := ops[0]; {
	case len(ops) > 1 || !c.Direct() || op.Kind == engine.Evict:
	case op.Kind == engine.Acquire:
		var token sql.NullInt64
		_, err = returning(ctx, c, run.SQL(l.acquire, []byte(op.Name), op.Owner, note(c, op.Holder), note(c, op.Description), string(jsonNote(c, op.Metadata)),
			engine.Micros(op.TTL), op.Claimant, []byte(engine.FloorName)), &token)
		if op.Done, op.Token = token.Int64 > 0, token.Int64; err != nil || token.Valid {
			return err
		}
	case op.Kind == engine.Renew:
		n, err = exec(ctx, c, run.SQL(l.renew, []byte(op.Name), op.Owner, engine.Micros(op.TTL)))
		op.Done = n > 0
		return err
	default:
		n, err = exec(ctx, c, run.SQL(l.release, []byte(op.Name), op.Owner))
		op.Done = n > 0
		return err
	}
	return split(c, engine.ByKey(ops, func(op *engine.LockOp) string { return op.Name }), func(groups [][]*engine.LockOp, wait any) error {
		for {
			err := briefly(ctx, c, func(ctx context.Context, c run.Conn) error { return l.applyAll(ctx, c, slices.Concat(groups...), wait) })
			if !errors.Is(err, errNoFloor) {
				return err
			}
			// It commits by itself, or every new lock would wait for this batch.
			if err := l.raiseFloor(ctx, c, 0); err != nil {
				return err
			}
		}
	})
}

var errNoFloor = errors.New("the floor has no row yet")

func (l *locks) applyAll(ctx context.Context, c run.Conn, ops []*engine.LockOp, wait any) error {
	evicts := slices.ContainsFunc(ops, func(op *engine.LockOp) bool { return op.Kind == engine.Evict })
	rows := make(map[string]engine.LockRow, len(ops))
	err := engine.ScanLocks(ctx, c, run.SQL(l.read[c.MayWait()], keyArray(engine.LockNames(ops)), evicts), rows)
	for _, op := range ops {
		if op.Err = nil; rows[op.Name].Token < 0 {
			op.Err = errHeld
		}
	}
	var firstToken int64
	if err == nil && engine.NeedsFloor(ops, rows) {
		var found bool
		floor := run.SQL("SELECT GREATEST(next_grace + 1, "+clock+") FROM "+l.name+" WHERE "+named+"$1 FOR SHARE", []byte(engine.FloorName))
		if found, err = c.Row(ctx, floor, &firstToken); !found && err == nil {
			err = errNoFloor
		}
	}
	if err != nil {
		return err
	}
	changes := engine.DecideLocks(ops, rows, firstToken)
	var actions, names, tokens, owners, holders, descriptions, metadata, ttls array
	for _, change := range changes {
		action, by := "take", change.By
		if change.New {
			action = "create"
		} else if by == nil {
			action, by = "keep", &engine.LockOp{}
			if change.Token != rows[change.Name].Token { // evicted
				if _, err := c.Exec(ctx, run.SQL("UPDATE "+l.name+" SET token = $2 WHERE "+named+"$1", []byte(change.Name), change.Token)); err != nil {
					return err
				}
			}
		}
		actions.addText([]byte(action))
		names.addBytes(change.Name)
		tokens.addInt(change.Token)
		owners.addInt(change.Owner)
		holders.addText(append([]byte{}, note(c, by.Holder)...))
		descriptions.addText(append([]byte{}, note(c, by.Description)...))
		metadata.addText(jsonNote(c, by.Metadata))
		ttls.addMicros(engine.Micros(change.TTL))
	}
	if len(changes) == 0 {
		return nil
	}
	raced, err := run.Column[string](ctx, c, run.Stmt{SQL: l.write, Writes: true, Args: []any{
		actions.arg(), names.arg(), tokens.arg(), owners.arg(), holders.arg(), descriptions.arg(), metadata.arg(), ttls.arg(), wait,
	}})
	for _, op := range ops {
		if slices.Contains(raced, op.Name) {
			op.Err = errHeld
		}
	}
	return err
}

// raiseFloor makes the floor at least token, and creates its row if need be. That
// row's token is random, or two who create it at once could clash in the other index.
func (l *locks) raiseFloor(ctx context.Context, c run.Conn, token int64) error {
	_, err := exec(ctx, c, run.SQL("INSERT INTO "+l.name+lockColumns+"VALUES ($1, (random() * 1e9)::bigint, 0, '', '', 'null', '2000-01-01', 0, $2) "+
		"ON CONFLICT (lock_name) DO UPDATE SET next_grace = GREATEST(t.next_grace, excluded.next_grace)", []byte(engine.FloorName), token))
	return err
}

const staleSnapshot = "could not serialize access: the lock was acquired after this transaction began"

// Guard cannot lock a row that is newer than the transaction's snapshot. The
// lease may well be held then, so that is a serialization failure, and no loss.
func (l *locks) Guard(ctx context.Context, tx run.Conn, name string, token int64) (held bool, _ error) {
	var stale bool
	_, err := tx.Row(ctx, run.SQL("SELECT (SELECT true FROM "+l.name+" WHERE lock_name = $1 AND token = $2 FOR KEY SHARE) IS NOT NULL, "+
		"current_setting('transaction_isolation') IN ('repeatable read', 'serializable') AND "+
		"COALESCE((SELECT token FROM "+l.name+" WHERE "+named+"$1), (SELECT next_grace FROM "+l.name+" WHERE "+named+"$3), 0) < $2",
		[]byte(name), token, []byte(engine.FloorName)), &held, &stale)
	if err == nil && stale {
		_, err = tx.Exec(ctx, run.SQL("DO $$ BEGIN RAISE serialization_failure USING MESSAGE = '"+staleSnapshot+"'; END $$"))
	}
	return held, err
}

func (l *locks) Watch(ctx context.Context, c run.Conn, names []string) (map[string]engine.LockRow, error) {
	rows := make(map[string]engine.LockRow, len(names))
	return rows, engine.ScanLocks(ctx, c, run.SQL("SELECT p.name, t.*, 0, false FROM unnest("+param(1, "bytea")+") p (name), "+
		"LATERAL (SELECT "+lockRow+" FROM "+l.name+" t WHERE "+named+"p.name LIMIT 1) t", keyArray(names)), rows)
}

func (l *locks) Claim(ctx context.Context, c run.Conn, claims []engine.Claim, claimant int64, grace time.Duration) error {
	names, waits := make([]string, len(claims)), make([]int64, len(claims))
	for i, claim := range claims {
		names[i], waits[i] = claim.Name, -claim.Waited.Truncate(time.Millisecond).Microseconds()
	}
	since := later("($3::bigint[])[array_position($1::bytea[], lock_name)]")
	_, err := exec(ctx, c, run.SQL("UPDATE "+l.name+" SET next_owner = $2, next_since = "+since+", next_grace = $4 "+
		"WHERE "+l.unheld(names)+" AND (next_owner = 0 OR next_since > "+since+")", keyArray(names), claimant, intArray(waits), engine.Micros(grace)))
	return err
}

func (l *locks) Withdraw(ctx context.Context, c run.Conn, names []string, claimant int64) error {
	_, err := exec(ctx, c, run.SQL("UPDATE "+l.name+" SET next_owner = 0 WHERE "+l.unheld(names)+" AND next_owner = $2", keyArray(names), claimant))
	return err
}

// unheld is the condition for the names in $1. Of several it leaves out those that
// are held, or an UPDATE would keep the others' holders from renewing while it waited.
func (l *locks) unheld(names []string) string {
	if len(names) == 1 {
		return named + "($1::bytea[])[1]"
	}
	return "lock_name = ANY(ARRAY(SELECT lock_name FROM " + l.name + " WHERE lock_name = ANY($1::bytea[]) FOR NO KEY UPDATE SKIP LOCKED))"
}

func (l *locks) List(ctx context.Context, c run.Conn, from, to string) ([]engine.LockInfo, error) {
	held, err := engine.ScanLockInfo(ctx, c, run.SQL("SELECT lock_name, token, holder, description, metadata, "+between(now, "expires")+
		" FROM "+l.name+" t WHERE lock_name >= $1 AND lock_name < $2 AND "+leased+" ORDER BY lock_name", []byte(from), []byte(to)))
	for i := range held {
		held[i].Holder, held[i].Description = readNote(held[i].Holder), readNote(held[i].Description)
	}
	return held, err
}

func (l *locks) Age(ctx context.Context, c run.Conn, d time.Duration) error {
	return age(ctx, c, l.name, "expires", d)
}

func (l *locks) Sweep(ctx context.Context, c run.Conn, limit int64) (int64, error) {
	var floor int64
	found, err := c.Row(ctx, run.SQL("SELECT token FROM "+l.name+" t WHERE lock_name <> $1 AND "+freeFor("0")+" ORDER BY token DESC LIMIT 1", []byte(engine.FloorName)), &floor)
	if found { // the floor commits first, so no later row can start below these tokens
		err = l.raiseFloor(ctx, c, floor)
	}
	if !found || err != nil {
		return 0, err
	}
	return sweep(ctx, c, limit, l.name, "token", "0", "token <= $3 AND lock_name <> $4 AND "+freeFor("0"), floor, []byte(engine.FloorName))
}
