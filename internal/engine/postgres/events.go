package postgres

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// No read shows the rows of an open transaction. So whoever inserts a message
// also marks the range of ids that it is in, with a shared advisory lock, which
// anybody can see and which lasts as long as the transaction. A mark for each
// id could fill the server's table of locks.
const (
	markSize = 4096
	// A lock's number has 31 bits, so the marks repeat after this many ids.
	markCycle = markSize << 31
	mark      = " RETURNING pg_try_advisory_xact_lock_shared(tableoid::int, (id / 4096 % 2147483648)::int)"
)

// events is the table of messages.
type events struct{ name, head, one, many string }

// Events implements [engine.Engine].
func (Engine) Events(table string) engine.Events {
	t := quotes.Quote(table)
	return &events{
		name: t,
		head: "SELECT id, c, (extract(epoch FROM at) * 1000000)::bigint FROM " + t,
		one:  "INSERT INTO " + t + " (c, m, at) VALUES ($1, $2, " + now + ")" + mark,
		many: "INSERT INTO " + t + " (c, m, at) SELECT c, m, " + now + " FROM " + unnest("bytea", "text") + " p (c, m)" + mark,
	}
}

func (e *events) AppendSQL() string { return e.one }

func (e *events) Append(ctx context.Context, c run.Conn, messages []*engine.Message) error {
	if m := messages[0]; len(messages) == 1 {
		_, err := c.Exec(ctx, run.SQL(e.one, []byte(m.Channel), string(m.Body)))
		return err
	}
	var channels, bodies array
	for _, m := range messages {
		channels.addBytes(m.Channel)
		bodies.addText(m.Body)
	}
	_, err := c.Exec(ctx, run.SQL(e.many, channels.arg(), bodies.arg()))
	return err
}

func (e *events) Heads(ctx context.Context, c run.Conn, spans []engine.Span, from, limit int64) ([]engine.Head, error) {
	var lows, highs array
	for _, span := range append(slices.Clip(spans), engine.Span{Lo: from, Hi: math.MaxInt64}) {
		lows.addInt(span.Lo)
		highs.addInt(span.Hi)
	}
	return engine.ScanHeads(ctx, c, run.SQL("SELECT h.* FROM unnest("+param(1, "bigint")+", "+param(2, "bigint")+") span (lo, hi), "+
		"LATERAL ("+e.head+" WHERE id BETWEEN lo AND hi ORDER BY id LIMIT (SELECT $3::bigint)) h ORDER BY id LIMIT (SELECT $3::bigint)", lows.arg(), highs.arg(), limit))
}

// Newest goes by time. While any snapshot is open, a read from the highest id down would pass every swept row.
func (e *events) Newest(ctx context.Context, c run.Conn, after int64) ([]engine.Head, error) {
	return engine.ScanHeads(ctx, c, run.SQL(e.head+" WHERE at > 'epoch'::timestamp + $1::bigint * interval '1 microsecond' ORDER BY at DESC LIMIT 1", after))
}

func (e *events) Bodies(ctx context.Context, c run.Conn, ids []int64, found func(int64, []byte)) error {
	return engine.ScanBodies(ctx, c, run.SQL("SELECT id, m FROM "+e.name+" WHERE id = ANY("+param(1, "bigint")+") ORDER BY id LIMIT (SELECT $2::bigint)", intArray(ids), len(ids)), found)
}

// Pending counts every id in a marked range. It reads the marks first: a commit
// shows its rows before it lets go of them.
func (e *events) Pending(ctx context.Context, c run.Conn, spans []engine.Span) ([]int64, error) {
	marks, err := run.Column[int64](ctx, c, run.SQL("SELECT DISTINCT objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 2 "+
		"AND classid = "+oidOf(e.name)+" AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"))
	if err != nil {
		return nil, err
	}
	var ids []int64
	var lows, highs array
	for _, span := range spans {
		lows.addInt(span.Lo)
		highs.addInt(span.Hi)
		for _, m := range marks {
			for _, cycle := range slices.Compact([]int64{span.Lo / markCycle, span.Hi / markCycle}) {
				first := cycle*markCycle + m*markSize
				for id := max(span.Lo, first); id <= min(span.Hi, first+markSize-1); id++ {
					ids = append(ids, id)
				}
			}
		}
	}
	committed, err := run.Column[int64](ctx, c, run.SQL("SELECT id FROM unnest("+param(1, "bigint")+", "+param(2, "bigint")+") span (lo, hi), "+
		"LATERAL (SELECT id FROM "+e.name+" WHERE id BETWEEN lo AND hi ORDER BY id) h", lows.arg(), highs.arg()))
	ids = append(ids, committed...)
	slices.Sort(ids)
	return slices.Compact(ids), err
}

func (e *events) Block(ctx context.Context, c run.Conn, after int64) (engine.Block, error) {
	return engine.ScanBlock(ctx, c, run.SQL("SELECT count(*), COALESCE(min(id), 0), COALESCE(max(id), 0), COALESCE(sum(id % 65521), 0)::bigint "+
		"FROM (SELECT id FROM "+e.name+" WHERE id > $1 ORDER BY id LIMIT $2) x", after, engine.MaxList))
}

func (e *events) SweepBlock(ctx context.Context, c run.Conn, b engine.Block) (int64, error) {
	return exec(ctx, c, run.SQL("WITH block AS (SELECT ctid AS place, id FROM "+e.name+" WHERE id BETWEEN $1 AND $2 FOR UPDATE SKIP LOCKED) "+
		"DELETE FROM "+e.name+" WHERE ctid = ANY(ARRAY(SELECT place FROM block)) AND (SELECT count(*) = $3 AND sum(id % 65521) = $4::bigint FROM block)",
		b.Lo, b.Hi, b.Count, b.Checksum))
}

func (e *events) SweepOlder(ctx context.Context, c run.Conn, age time.Duration, limit int64) (int64, error) {
	return sweep(ctx, c, limit, e.name, "at", "-infinity", "at < "+later("$3"), engine.Micros(-age))
}
