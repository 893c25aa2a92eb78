package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/schema"
)

// events is the table of messages.
type events struct {
	name  string // quoted
	heads string
	// remove lacks only its list of ids.
	remove string
	// end has the one gap that matters here, after the last row, while it is locked.
	end gaps
}

// Events implements [engine.Engine].
func (Engine) Events(table string) engine.Events {
	t := schema.Quote(table)
	return &events{
		name:   t,
		heads:  "SELECT id, c, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', at) FROM " + t + byKey,
		remove: "DELETE " + t + " FROM " + t + byKey + " WHERE LENGTH(c) >= 0 AND id IN",
	}
}

func (e *events) AppendSQL() string { return e.insert(1) }

func (e *events) insert(n int) string {
	return "INSERT INTO " + e.name + " (c, m, at) VALUES " + engine.Repeat("(?, "+text+", "+now+")", n)
}

func (e *events) Append(ctx context.Context, c run.Conn, messages []*engine.Message) error {
	st := run.Stmt{SQL: e.insert(len(messages)), Keep: len(messages) == 1}
	for _, m := range messages {
		st.Args = append(st.Args, m.Channel, m.Body)
	}
	insert := func(ctx context.Context, c run.Conn) error {
		_, err := c.Exec(ctx, st)
		return err
	}
	if c.Direct() {
		return insert(ctx, c)
	}
	const anyKey = ""
	if !c.MayWait() && e.end.covers(anyKey) {
		return errHeld
	}
	err := briefly(ctx, c, insert) // for its limit on waiting
	if err == nil || isHeld(err) {
		e.end.forget([]string{anyKey})
	}
	if isHeld(err) {
		e.end.note(gap{})
	}
	return err
}

func (e *events) Heads(ctx context.Context, c run.Conn, spans []engine.Span, from, limit int64) ([]engine.Head, error) {
	if len(spans) == 0 {
		return engine.ScanHeads(ctx, c, run.Kept(e.heads+" WHERE id >= ? ORDER BY id LIMIT ?", from, limit))
	}
	return engine.ScanHeads(ctx, c, run.SQL(fmt.Sprintf("%s WHERE %s OR id >= %d ORDER BY id LIMIT %d", e.heads, engine.InSpans(spans), from, limit)))
}

func (e *events) Newest(ctx context.Context, c run.Conn, _ int64) ([]engine.Head, error) {
	return engine.ScanHeads(ctx, c, run.SQL(e.heads+" ORDER BY id DESC LIMIT 1"))
}

// Bodies converts the text, because inkan's column may have another charset.
func (e *events) Bodies(ctx context.Context, c run.Conn, ids []int64, found func(int64, []byte)) error {
	query := "SELECT id, CAST(CONVERT(m USING utf8mb4) AS BINARY) FROM " + e.name + byKey + " WHERE id IN"
	return engine.ScanBodies(ctx, c, listing(query, ids, " ORDER BY id"), found)
}

// Pending relies on a transaction of ours reading at READ UNCOMMITTED.
func (e *events) Pending(ctx context.Context, c run.Conn, spans []engine.Span) (ids []int64, err error) {
	err = briefly(ctx, c, func(ctx context.Context, c run.Conn) (err error) {
		ids, err = run.Column[int64](ctx, c, run.SQL("SELECT id FROM "+e.name+byKey+" WHERE "+engine.InSpans(spans)+" ORDER BY id"))
		return err
	})
	return ids, err
}

const blockOf = "SELECT COUNT(*), COALESCE(MIN(id), 0), COALESCE(MAX(id), 0), COALESCE(SUM(id % 65521), 0) FROM "

func (e *events) Block(ctx context.Context, c run.Conn, after int64) (engine.Block, error) {
	return engine.ScanBlock(ctx, c, run.SQL(blockOf+"(SELECT id FROM "+e.name+" WHERE id > ? ORDER BY id LIMIT ?) x", after, engine.MaxList))
}

func (e *events) SweepBlock(ctx context.Context, c run.Conn, b engine.Block) (int64, error) {
	query := run.SQL("SELECT id FROM "+e.name+byKey+" WHERE id BETWEEN ? AND ? FOR UPDATE SKIP LOCKED", b.Lo, b.Hi)
	return reap(ctx, c, query, e.remove, func(ids []int64) bool {
		var checksum int64
		for _, id := range ids {
			checksum += id % 65521
		}
		return int64(len(ids)) == b.Count && checksum == b.Checksum
	})
}

// SweepOlder goes on from the last row that it saw, and names a column outside its index, as the store's sweep does.
func (e *events) SweepOlder(ctx context.Context, c run.Conn, age time.Duration, limit int64) (deleted int64, err error) {
	query := "SELECT id, CAST(at AS BINARY) FROM " + e.name + " FORCE INDEX (inkan_at) " +
		"WHERE c IS NOT NULL AND at < " + later + " AND (at > ? OR (at = ? AND id > ?)) ORDER BY at, id LIMIT ?"
	for at, id := "1000-01-01", int64(0); deleted+engine.MaxList <= limit; {
		var ids []int64
		err := c.Each(ctx, run.SQL(query, engine.Micros(-age), at, at, id, engine.MaxList), func(rows *sql.Rows) error {
			err := rows.Scan(&id, &at)
			ids = append(ids, id)
			return err
		})
		if err != nil || len(ids) == 0 {
			return deleted, err
		}
		n, err := reap[int64](ctx, c, listing("SELECT id FROM "+e.name+byKey+" WHERE id IN", ids, " FOR UPDATE SKIP LOCKED"), e.remove, nil)
		if deleted += n; err != nil || len(ids) < engine.MaxList {
			return deleted, err
		}
	}
	return deleted, nil
}
