package mysql

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/schema"
)

const (
	leased = "(owner <> 0 AND expires > " + now + ")"
	// freeFor takes the claimant: not held, and nobody else is next.
	freeFor = "(NOT " + leased + " AND (next_owner IN (0, ?) OR expires + INTERVAL next_grace MICROSECOND <= " + now + "))"
	// clock is as of this moment, not of when the statement began and then waited.
	// New tokens so go at the end of their index, clear of the gap that MariaDB locks
	// in front of a guarded one.
	clock = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + TIMESTAMPDIFF(MICROSECOND, NOW(6), SYSDATE(6))"

	lockColumns = " (lock_name, token, owner, holder, description, metadata, expires, next_owner, next_grace) "
	lockRow     = "SELECT lock_name, token, owner, TIMESTAMPDIFF(MICROSECOND, " + now + ", expires), next_owner, " +
		"COALESCE(TIMESTAMPDIFF(MICROSECOND, next_since, " + now + "), 0), next_grace, "
	// exists is what the statement that creates a lock says of a name that has a
	// row. No token is this low.
	exists = 1
)

// locks is the table of locks.
//
// A guard is a shared lock on a row's entry in the (token, lock_name) index.
// Renewing and releasing leave that entry alone. Whatever changes the token or
// deletes the row first asks whether it is unguarded. It does so with the row
// itself locked, so that only a guard can be what SKIP LOCKED skips.
type locks struct {
	name string // quoted
	// unguarded is 1 or NULL, for the row of the table p.
	unguarded string
	// These are the statements for a call that is alone.
	takeOver, create, renew, release string
	// These lack only their list of names.
	read, findHeld string
}

// Locks implements [engine.Engine].
func (Engine) Locks(table string) engine.Locks {
	t := schema.Quote(table)
	unguarded := "(SELECT 1 FROM " + t + " g FORCE INDEX (inkan_fence) WHERE g.lock_name = p.lock_name AND g.token = p.token FOR UPDATE SKIP LOCKED)"
	return &locks{
		name: t, unguarded: unguarded,

		// MySQL lets an UPDATE read its own table only through a derived one.
		takeOver: "UPDATE " + t + byKey + " SET token = LAST_INSERT_ID(GREATEST(token + 1, " + clock + ")), owner = ?, " +
			"holder = " + text + ", description = " + text + ", metadata = " + text + ", expires = " + later + ", next_owner = 0 " +
			"WHERE lock_name = ? AND (SELECT 1 FROM (" +
			"SELECT 1 FROM " + t + " p" + byKey + " WHERE lock_name = ? AND " + freeFor + " AND " + unguarded + " LIMIT 1 FOR UPDATE) x)",

		// It holds the floor's row shared, so that a sweep cannot pass the new token.
		create: "INSERT INTO " + t + lockColumns +
			"SELECT ?, LAST_INSERT_ID(GREATEST(f.next_grace + 1, " + clock + ")), ?, " + text + ", " + text + ", " + text + ", " + later + ", 0, 0 " +
			"FROM " + t + " f" + byKey + " WHERE f.lock_name = ? LOCK IN SHARE MODE " +
			"ON DUPLICATE KEY UPDATE owner = " + t + ".owner * LAST_INSERT_ID(1)",

		renew: "UPDATE " + t + byKey + " SET expires = GREATEST(expires, " + later + "), owner = LAST_INSERT_ID(owner) " +
			"WHERE lock_name = ? AND owner = ? AND " + leased,

		release: "UPDATE " + t + byKey + " SET owner = 0, expires = " + now + " WHERE lock_name = ? AND owner = ? AND " + leased,

		// Asking about a guard would hold up a holder that is about to set one. So a
		// leased row counts as guarded, unless the argument says that it matters.
		read: lockRow + clock + ", IF(" + leased + " AND NOT ?, 1, " + unguarded + " IS NULL) FROM " + t + " p" + byKey + " WHERE lock_name IN",

		findHeld: "SELECT lock_name FROM " + t + " a" + byKey + " WHERE " +
			"(SELECT owner FROM " + t + " b" + byKey + " WHERE b.lock_name = a.lock_name FOR UPDATE SKIP LOCKED) IS NULL AND lock_name IN",
	}
}

func (l *locks) WriteSQL(op *engine.LockOp) string {
	switch op.Kind {
	case engine.Acquire:
		return l.takeOver
	case engine.Renew:
		return l.renew
	default:
		return l.release
	}
}

func (l *locks) Apply(ctx context.Context, c run.Conn, ops []*engine.LockOp) (err error) {
	var result run.Result
	switch op := ops[0]; {
	case len(ops) > 1 || !c.Direct() || op.Kind == engine.Evict:
		return briefly(ctx, c, func(ctx context.Context, c run.Conn) error { return l.applyAll(ctx, c, ops) })
	case op.Kind == engine.Acquire:
		result, err = l.acquire(ctx, c, op)
		op.Done, op.Token = result.InsertID > exists, result.InsertID
	case op.Kind == engine.Renew:
		result, err = c.Exec(ctx, run.Kept(l.renew, engine.Micros(op.TTL), op.Name, op.Owner))
		op.Done = result.InsertID != 0
	default:
		result, err = c.Exec(ctx, run.Kept(l.release, op.Name, op.Owner))
		op.Done = result.Affected > 0
	}
	return err
}

func (l *locks) acquire(ctx context.Context, c run.Conn, op *engine.LockOp) (run.Result, error) {
	ttl := engine.Micros(op.TTL)
	result, err := c.Exec(ctx, run.Kept(l.takeOver, op.Owner, op.Holder, op.Description, op.Metadata, ttl, op.Name, op.Name, op.Claimant))
	if err != nil || result.InsertID != 0 {
		return result, err
	}
	create := run.Kept(l.create, op.Name, op.Owner, op.Holder, op.Description, op.Metadata, ttl, engine.FloorName)
	if result, err = c.Exec(ctx, create); err != nil || result.InsertID != 0 {
		return result, err
	}
	if err := l.raiseFloor(ctx, c, exists); err != nil { // the first lock in this table
		return result, err
	}
	return c.Exec(ctx, create)
}

// raiseFloor makes the floor at least token, and creates its row if need be.
func (l *locks) raiseFloor(ctx context.Context, c run.Conn, token int64) error {
	_, err := c.Exec(ctx, run.SQL("INSERT INTO "+l.name+lockColumns+"VALUES (?, 0, 0, '', '', 'null', "+expired+", 0, ?) "+
		"ON DUPLICATE KEY UPDATE next_grace = GREATEST(next_grace, VALUES(next_grace))", engine.FloorName, token))
	return err
}

func (l *locks) applyAll(ctx context.Context, c run.Conn, ops []*engine.LockOp) error {
	evicts := slices.ContainsFunc(ops, func(op *engine.LockOp) bool { return op.Kind == engine.Evict })
	rows, held, err := hold(ctx, c, engine.LockNames(ops), l.findHeld, func(names []string, clause string, rows map[string]engine.LockRow) error {
		if serverOf(c).mariaDB && !c.MayWait() {
			// It cannot skip a guard in a statement that has NOWAIT, so that goes first.
			if _, err := run.Column[int64](ctx, c, listing("SELECT owner FROM "+l.name+byKey+" WHERE lock_name IN", names, clause)); err != nil {
				return err
			}
			clause = " FOR UPDATE"
		}
		return engine.ScanLocks(ctx, c, listing(l.read, names, clause, evicts), rows)
	})
	for _, op := range ops {
		if op.Err = nil; slices.Contains(held, op.Name) {
			op.Err = errHeld
		}
	}
	var firstToken int64
	for found := !engine.NeedsFloor(ops, rows); !found && err == nil; {
		floor := run.SQL("SELECT GREATEST(next_grace + 1, "+clock+") FROM "+l.name+" WHERE lock_name = ? LOCK IN SHARE MODE", engine.FloorName)
		if found, err = c.Row(ctx, floor, &firstToken); !found && err == nil {
			err = l.raiseFloor(ctx, c, exists)
		}
	}
	if err != nil {
		return err
	}
	if changes := engine.DecideLocks(ops, rows, firstToken); len(changes) > 0 {
		_, err = c.Exec(ctx, l.upsert(changes))
	}
	return raced(err)
}

// upsert writes rows. Those that are there already are never inserted, so their
// next_grace is free to say what to do: 1 keeps the notes and the claim, 2
// replaces them, and 0 is a row that should have been new.
func (l *locks) upsert(changes []engine.LockChange) run.Stmt {
	args := make([]any, 0, 8*len(changes))
	for _, change := range changes {
		by, action := change.By, 2
		if change.New {
			action = 0
		} else if by == nil {
			by, action = &engine.LockOp{Metadata: []byte("null")}, 1
		}
		ttl := engine.Micros(change.TTL)
		if ttl == nil {
			ttl = 0
		}
		args = append(args, change.Name, change.Token, change.Owner, by.Holder, by.Description, by.Metadata, ttl, action)
	}
	return run.SQL("INSERT INTO "+l.name+lockColumns+"VALUES "+engine.Repeat("(?, ?, ?, "+text+", "+text+", "+text+", "+later+", 0, ?)", len(changes))+
		" ON DUPLICATE KEY UPDATE token = IF("+assertNot("VALUES(next_grace) = 0")+", VALUES(token), 0), owner = VALUES(owner), expires = VALUES(expires), "+
		"holder = IF(VALUES(next_grace) = 1, holder, VALUES(holder)), "+
		"description = IF(VALUES(next_grace) = 1, description, VALUES(description)), "+
		"metadata = IF(VALUES(next_grace) = 1, metadata, VALUES(metadata)), "+
		"next_owner = IF(VALUES(next_grace) = 1, next_owner, 0)", args...)
}

// Guard must read the index alone, or it would block renewal.
func (l *locks) Guard(ctx context.Context, tx run.Conn, name string, token int64) (bool, error) {
	st := run.Kept("SELECT token FROM "+l.name+" FORCE INDEX (inkan_fence) WHERE lock_name = ? AND token = ? LOCK IN SHARE MODE", name, token)
	return tx.Row(ctx, latest(tx, st), &token)
}

func (l *locks) Watch(ctx context.Context, c run.Conn, names []string) (map[string]engine.LockRow, error) {
	rows := make(map[string]engine.LockRow, len(names))
	return rows, engine.ScanLocks(ctx, c, listing(lockRow+"0, 0 FROM "+l.name+byKey+" WHERE lock_name IN", names, ""), rows)
}

func (l *locks) Claim(ctx context.Context, c run.Conn, claims []engine.Claim, claimant int64, grace time.Duration) error {
	waited := map[string]time.Duration{}
	for _, claim := range claims {
		waited[claim.Name] = claim.Waited
	}
	return l.updateUnheld(ctx, c, slices.Sorted(maps.Keys(waited)), func(names []string) run.Stmt {
		var waits []any
		for _, name := range names {
			waits = append(waits, name, waited[name].Truncate(time.Millisecond).Microseconds())
		}
		since := "(" + now + " - INTERVAL (CASE lock_name" + strings.Repeat(" WHEN ? THEN CAST(? AS SIGNED)", len(names)) + " END) MICROSECOND)"
		return run.SQL("UPDATE "+l.name+byKey+" SET next_owner = ?, next_since = "+since+", next_grace = ? "+
			"WHERE lock_name IN ("+engine.Repeat("?", len(names))+") AND (next_owner = 0 OR next_since > "+since+")",
			slices.Concat([]any{claimant}, waits, []any{engine.Micros(grace)}, engine.Args(names), waits)...)
	})
}

func (l *locks) Withdraw(ctx context.Context, c run.Conn, names []string, claimant int64) error {
	return l.updateUnheld(ctx, c, names, func(names []string) run.Stmt {
		return listing("UPDATE "+l.name+byKey+" SET next_owner = 0 WHERE next_owner = ? AND lock_name IN", names, "", claimant)
	})
}

// updateUnheld runs an UPDATE of names. Of several it leaves out those that are
// held, or it would keep the others' holders from renewing while it waited.
func (l *locks) updateUnheld(ctx context.Context, c run.Conn, names []string, build func([]string) run.Stmt) error {
	if len(names) == 1 {
		st := build(names)
		st.Keep = true
		_, err := c.Exec(ctx, st)
		return err
	}
	return briefly(ctx, c, func(ctx context.Context, c run.Conn) error {
		unheld, err := run.Column[string](ctx, c, listing("SELECT lock_name FROM "+l.name+byKey+" WHERE owner >= 0 AND lock_name IN", names, " FOR UPDATE SKIP LOCKED"))
		if err == nil && len(unheld) > 0 {
			_, err = c.Exec(ctx, build(unheld))
		}
		return err
	})
}

func (l *locks) List(ctx context.Context, c run.Conn, from, to string) ([]engine.LockInfo, error) {
	const info = "SELECT lock_name, token, CAST(holder AS BINARY), CAST(description AS BINARY), CAST(metadata AS BINARY), " +
		"TIMESTAMPDIFF(MICROSECOND, " + now + ", expires) FROM "
	if to == from+"\x00" { // as a range, it would lock the next row too at SERIALIZABLE
		return engine.ScanLockInfo(ctx, c, run.Kept(info+l.name+byKey+" WHERE lock_name = ? AND "+leased, from))
	}
	return engine.ScanLockInfo(ctx, c, run.SQL(info+l.name+byKey+" WHERE lock_name >= ? AND lock_name < ? AND "+leased+" ORDER BY lock_name", from, to))
}

func (l *locks) Age(ctx context.Context, c run.Conn, d time.Duration) error {
	_, err := c.Exec(ctx, run.SQL("UPDATE "+l.name+" SET expires = expires - INTERVAL ? MICROSECOND", d.Microseconds()))
	return err
}

func (l *locks) Sweep(ctx context.Context, c run.Conn, limit int64) (deleted int64, err error) {
	unused := "SELECT lock_name, token FROM " + l.name + byKey + " WHERE lock_name >= ? AND lock_name <> ? AND " + freeFor + " ORDER BY lock_name LIMIT ?"
	stillUnused := "SELECT lock_name FROM " + l.name + " p" + byKey + " WHERE token <= ? AND " + freeFor + " AND lock_name IN"
	for from := ""; deleted+engine.MaxList <= limit; {
		var names []string
		var floor int64
		err := c.Each(ctx, run.SQL(unused, from, engine.FloorName, 0, engine.MaxList), func(rows *sql.Rows) error {
			var name string
			var token int64
			err := rows.Scan(&name, &token)
			names, floor = append(names, name), max(floor, token)
			return err
		})
		if err != nil || len(names) == 0 {
			return deleted, err
		}
		// The floor commits first, so no later row can start below these tokens.
		if err := l.raiseFloor(ctx, c, max(floor, exists)); err != nil {
			return deleted, err
		}
		n, err := reap[string](ctx, c, listing(stillUnused, names, " AND "+l.unguarded+" FOR UPDATE SKIP LOCKED", floor, 0),
			"DELETE "+l.name+" FROM "+l.name+byKey+" WHERE owner >= 0 AND lock_name IN", nil)
		if deleted += n; err != nil || len(names) < engine.MaxList {
			return deleted, err
		}
		from = names[len(names)-1] + "\x00"
	}
	return deleted, nil
}
