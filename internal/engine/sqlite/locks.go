package sqlite

import (
	"context"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/schema"
)

const lockColumns = " (lock_name, token, owner, holder, description, metadata, expires, next_owner, next_grace) "

var clock = between("'1970-01-01'", "'now'")

// locks is the table of locks. A guard is the write lock itself.
type locks struct{ name, acquire, update string }

// Locks implements [engine.Engine].
func (Engine) Locks(table string) engine.Locks {
	t := schema.Quote(table)
	return locks{
		name: t,
		acquire: "INSERT INTO " + t + lockColumns + "VALUES (?, ?, ?, ?, ?, CAST(? AS TEXT), COALESCE(" + later + ", " + now + "), 0, 0) " +
			"ON CONFLICT (lock_name) DO UPDATE SET token = excluded.token, owner = excluded.owner, holder = excluded.holder, " +
			"description = excluded.description, metadata = excluded.metadata, expires = excluded.expires, next_owner = 0",
		update: "UPDATE " + t + " SET token = ?, owner = ?, expires = COALESCE(" + later + ", " + now + ") WHERE lock_name = ?",
	}
}

func (l locks) WriteSQL(op *engine.LockOp) string {
	if op.Kind == engine.Acquire {
		return l.acquire
	}
	return l.update
}

func (l locks) Apply(ctx context.Context, c run.Conn, ops []*engine.LockOp) error {
	return writing(ctx, c, l.name, func(ctx context.Context, c run.Conn) error {
		rows, err := l.Watch(ctx, c, engine.LockNames(ops))
		var firstToken int64
		if err == nil && engine.NeedsFloor(ops, rows) {
			_, err = c.Row(ctx, run.SQL("SELECT MAX(COALESCE((SELECT next_grace + 1 FROM "+l.name+" WHERE lock_name = ?), 0), "+clock+")", engine.FloorName), &firstToken)
		}
		if err != nil {
			return err
		}
		var writes []run.Stmt
		for _, change := range engine.DecideLocks(ops, rows, firstToken) {
			ttl := engine.Micros(change.TTL)
			if by := change.By; by != nil {
				writes = append(writes, run.SQL(l.acquire, change.Name, change.Token, change.Owner, by.Holder, by.Description, by.Metadata, ttl))
			} else {
				writes = append(writes, run.SQL(l.update, change.Token, change.Owner, ttl, change.Name))
			}
		}
		_, err = exec(ctx, c, writes...)
		return err
	})
}

func (l locks) Guard(ctx context.Context, tx run.Conn, name string, token int64) (bool, error) {
	n, err := exec(ctx, tx, run.SQL("UPDATE "+l.name+" SET owner = owner WHERE lock_name = ? AND token = ?", name, token))
	return n > 0, err
}

func (l locks) Watch(ctx context.Context, c run.Conn, names []string) (map[string]engine.LockRow, error) {
	rows := make(map[string]engine.LockRow, len(names))
	return rows, engine.ScanLocks(ctx, c, run.SQL("SELECT lock_name, token, owner, "+between("'now'", "expires")+", next_owner, "+
		"COALESCE("+between("next_since", "'now'")+", 0), next_grace, "+clock+", 0 "+
		"FROM "+l.name+" WHERE lock_name IN ("+engine.Repeat("?", len(names))+")", engine.Args(names)...), rows)
}

func (l locks) Claim(ctx context.Context, c run.Conn, claims []engine.Claim, claimant int64, grace time.Duration) error {
	var writes []run.Stmt
	for _, claim := range claims {
		since := -claim.Waited.Truncate(time.Millisecond).Microseconds()
		writes = append(writes, run.SQL("UPDATE "+l.name+" SET next_owner = ?, next_since = "+later+", next_grace = ? "+
			"WHERE lock_name = ? AND (next_owner = 0 OR next_since > "+later+")", claimant, since, engine.Micros(grace), claim.Name, since))
	}
	_, err := exec(ctx, c, writes...)
	return err
}

func (l locks) Withdraw(ctx context.Context, c run.Conn, names []string, claimant int64) error {
	_, err := exec(ctx, c, run.SQL("UPDATE "+l.name+" SET next_owner = 0 WHERE next_owner = ? AND lock_name IN ("+engine.Repeat("?", len(names))+")",
		engine.Args(names, claimant)...))
	return err
}

func (l locks) List(ctx context.Context, c run.Conn, from, to string) ([]engine.LockInfo, error) {
	return engine.ScanLockInfo(ctx, c, run.SQL("SELECT lock_name, token, CAST(holder AS BLOB), CAST(description AS BLOB), CAST(metadata AS BLOB), "+
		between("'now'", "expires")+" FROM "+l.name+" WHERE lock_name >= ? AND lock_name < ? AND owner <> 0 AND expires > "+now+" ORDER BY lock_name", from, to))
}

// Sweep raises the floor to the highest token of all, in the transaction that deletes.
func (l locks) Sweep(ctx context.Context, c run.Conn, limit int64) (int64, error) {
	unused := "SELECT lock_name FROM " + l.name + " WHERE lock_name <> ? AND (owner = 0 OR expires <= " + now + ") " +
		"AND (next_owner = 0 OR " + between("expires", "'now'") + " >= next_grace) LIMIT ?"
	return sweep(ctx, c, limit, run.SQL(unused, engine.FloorName, 1),
		run.SQL("INSERT INTO "+l.name+lockColumns+"VALUES (?, 0, 0, '', '', 'null', '2000-01-01 00:00:00', 0, (SELECT COALESCE(MAX(token), 0) FROM "+l.name+")) "+
			"ON CONFLICT (lock_name) DO UPDATE SET next_grace = MAX(next_grace, excluded.next_grace)", engine.FloorName),
		run.SQL("DELETE FROM "+l.name+" WHERE lock_name IN ("+unused+")", engine.FloorName, engine.MaxList))
}

func (l locks) Age(ctx context.Context, c run.Conn, d time.Duration) error {
	return age(ctx, c, l.name, "expires", d)
}
