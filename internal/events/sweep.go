package events

import (
	"context"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// staleAfter is how long past its retention a message is deleted by its insert
// time alone. Without that, processes that all exit early would never sweep.
const staleAfter = 24 * time.Hour

// sweeper deletes a message a retention after it saw it committed. The time in
// the row is that of the insert, which may be long before the commit.
type sweeper struct {
	turn   chan struct{} // held during a sweep, and guards the rest
	noted  time.Time
	blocks []engine.Block // what had committed by then
}

// Sweep deletes up to limit messages that are past their retention.
func (f *Feed) Sweep(ctx context.Context, c run.Conn, limit int64) (deleted int64, err error) {
	s := &f.sweeper
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	for ripe := time.Since(s.noted) >= f.retention; ripe && len(s.blocks) > 0; s.blocks = s.blocks[1:] {
		if deleted+engine.MaxList > limit {
			return deleted, nil
		}
		// A block that has changed is left to the next round.
		n, err := f.rows.SweepBlock(ctx, c, s.blocks[0])
		if deleted += n; err != nil {
			return deleted, err
		}
	}
	stale, err := f.rows.SweepOlder(ctx, c, f.retention+staleAfter, limit-deleted)
	if deleted += stale; err != nil {
		return deleted, err
	}
	if len(s.blocks) == 0 && deleted+engine.MaxList <= limit {
		s.blocks, err = f.note(ctx, c)
		s.noted = time.Now()
	}
	return deleted, err
}

func (f *Feed) note(ctx context.Context, c run.Conn) (blocks []engine.Block, err error) {
	for b := (engine.Block{Count: engine.MaxList}); b.Count == engine.MaxList; {
		if b, err = f.rows.Block(ctx, c, b.Hi); err != nil {
			return blocks, err
		}
		if b.Count > 0 {
			blocks = append(blocks, b)
		}
	}
	return blocks, nil
}
