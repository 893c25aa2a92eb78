package engine

import (
	"context"
	"database/sql"
	"strconv"
	"time"

	"github.com/inkanstore/inkanstore/internal/run"
)

// Events is the table of messages.
type Events interface {
	// Append inserts messages in one commit, in order.
	Append(ctx context.Context, c run.Conn, messages []*Message) error
	// AppendSQL is what logs and traces show for a message.
	AppendSQL() string

	// Heads returns up to limit committed rows, in order and from one snapshot:
	// those in spans, and those whose id is at least from.
	Heads(ctx context.Context, c run.Conn, spans []Span, from, limit int64) ([]Head, error)
	// Newest returns the committed row that was inserted last, if there is one. It
	// may leave it out unless its Stamp is above after.
	Newest(ctx context.Context, c run.Conn, after int64) ([]Head, error)
	// Bodies calls found for each of those ids that has a row, in order.
	Bodies(ctx context.Context, c run.Conn, ids []int64, found func(id int64, body []byte)) error
	// Pending returns the ids in spans that have a row, committed or not, in order.
	Pending(ctx context.Context, c run.Conn, spans []Span) ([]int64, error)

	// Block returns the next MaxList committed ids after one, summed up.
	Block(ctx context.Context, c run.Conn, after int64) (Block, error)
	// SweepBlock deletes a block's rows, unless it has changed or any is held.
	SweepBlock(ctx context.Context, c run.Conn, b Block) (deleted int64, err error)
	// SweepOlder deletes about limit rows at most that were inserted over age ago.
	SweepOlder(ctx context.Context, c run.Conn, age time.Duration, limit int64) (deleted int64, err error)
}

// Message is a channel and the JSON text to publish on it.
type Message struct {
	Outcome
	Channel string
	Body    []byte
}

// Head is a message without its text. Stamp is when it was inserted, in microseconds.
type Head struct {
	ID, Stamp int64
	Channel   string
}

// ScanHeads runs a read of id, channel and stamp.
func ScanHeads(ctx context.Context, c run.Conn, st run.Stmt) ([]Head, error) {
	return run.Collect(ctx, c, st, func(rows *sql.Rows, h *Head) error { return rows.Scan(&h.ID, &h.Channel, &h.Stamp) })
}

// ScanBodies runs a read of id and text.
func ScanBodies(ctx context.Context, c run.Conn, st run.Stmt, found func(id int64, body []byte)) error {
	return c.Each(ctx, st, func(rows *sql.Rows) error {
		var id int64
		var body []byte
		err := rows.Scan(&id, &body)
		if err == nil {
			found(id, body)
		}
		return err
	})
}

// Span is the ids from Lo to Hi, both included.
type Span struct{ Lo, Hi int64 }

// InSpans is the condition "id BETWEEN 3 AND 5 OR …". Ids are no user data, and
// written out they need no prepared statement for each number of spans. The
// brackets keep it within SQLite's limit on an expression's depth.
func InSpans(spans []Span) string {
	if half := len(spans) / 2; half > 0 {
		return "(" + InSpans(spans[:half]) + " OR " + InSpans(spans[half:]) + ")"
	}
	return "id BETWEEN " + strconv.FormatInt(spans[0].Lo, 10) + " AND " + strconv.FormatInt(spans[0].Hi, 10)
}

// Block is a run of committed ids. The count and the checksum, which is the sum
// of id % 65521, show whether a late commit has landed in it since.
type Block struct {
	Span
	Count, Checksum int64
}

// ScanBlock runs a read of count, lowest id, highest id and checksum.
func ScanBlock(ctx context.Context, c run.Conn, st run.Stmt) (b Block, err error) {
	_, err = c.Row(ctx, st, &b.Count, &b.Lo, &b.Hi, &b.Checksum)
	return b, err
}
