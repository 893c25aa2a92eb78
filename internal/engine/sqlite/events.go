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

// events is the table of messages. With one writer, ids commit in order.
type events struct{ name, heads string }

// Events implements [engine.Engine].
func (Engine) Events(table string) engine.Events {
	t := schema.Quote(table)
	return events{name: t, heads: "SELECT id, c, " + between("'1970-01-01'", "at") + " FROM " + t}
}

func (e events) AppendSQL() string { return e.insert(1) }

func (e events) insert(n int) string {
	return "INSERT INTO " + e.name + " (c, m, at) VALUES " + engine.Repeat("(?, CAST(? AS TEXT), "+now+")", n)
}

func (e events) Append(ctx context.Context, c run.Conn, messages []*engine.Message) error {
	st := run.SQL(e.insert(len(messages)))
	for _, m := range messages {
		st.Args = append(st.Args, m.Channel, m.Body)
	}
	_, err := exec(ctx, c, st)
	return err
}

func (e events) Heads(ctx context.Context, c run.Conn, spans []engine.Span, from, limit int64) ([]engine.Head, error) {
	spans = append(slices.Clip(spans), engine.Span{Lo: from, Hi: math.MaxInt64})
	return engine.ScanHeads(ctx, c, run.SQL(e.heads+" WHERE "+engine.InSpans(spans)+" ORDER BY id LIMIT ?", limit))
}

func (e events) Newest(ctx context.Context, c run.Conn, _ int64) ([]engine.Head, error) {
	return engine.ScanHeads(ctx, c, run.SQL(e.heads+" ORDER BY id DESC LIMIT 1"))
}

func (e events) Bodies(ctx context.Context, c run.Conn, ids []int64, found func(int64, []byte)) error {
	return engine.ScanBodies(ctx, c, run.SQL("SELECT id, CAST(m AS BLOB) FROM "+e.name+" WHERE id IN ("+engine.Repeat("?", len(ids))+") ORDER BY id",
		engine.Args(ids)...), found)
}

func (e events) Pending(ctx context.Context, c run.Conn, spans []engine.Span) ([]int64, error) {
	return run.Column[int64](ctx, c, run.SQL("SELECT id FROM "+e.name+" WHERE "+engine.InSpans(spans)+" ORDER BY id"))
}

func (e events) Block(ctx context.Context, c run.Conn, after int64) (engine.Block, error) {
	return engine.ScanBlock(ctx, c, run.SQL("SELECT COUNT(*), COALESCE(MIN(id), 0), COALESCE(MAX(id), 0), COALESCE(SUM(id % 65521), 0) "+
		"FROM (SELECT id FROM "+e.name+" WHERE id > ? ORDER BY id LIMIT ?)", after, engine.MaxList))
}

func (e events) SweepBlock(ctx context.Context, c run.Conn, b engine.Block) (int64, error) {
	return exec(ctx, c, run.SQL("DELETE FROM "+e.name+" WHERE id BETWEEN ?1 AND ?2 AND "+
		"(SELECT COUNT(*) = ?3 AND SUM(id % 65521) = ?4 FROM "+e.name+" WHERE id BETWEEN ?1 AND ?2)", b.Lo, b.Hi, b.Count, b.Checksum))
}

func (e events) SweepOlder(ctx context.Context, c run.Conn, age time.Duration, limit int64) (int64, error) {
	old := "SELECT id FROM " + e.name + " WHERE at < " + later + " LIMIT ?"
	return sweep(ctx, c, limit, run.SQL(old, engine.Micros(-age), 1), run.SQL("DELETE FROM "+e.name+" WHERE id IN ("+old+")", engine.Micros(-age), engine.MaxList))
}
