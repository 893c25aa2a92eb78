package run

import (
	"context"
	"database/sql"
	"sync"
)

// handOver runs give and returns true, unless the caller has left.
type handOver func(give func()) bool

// heed calls the driver through fn, and returns when ctx ends even if the driver
// is deaf. Fn may then go on, so it must reach the caller's variables by its handOver.
func (p *pool) heed(ctx context.Context, fn func(handOver) error) error {
	if !p.deaf {
		return fn(func(give func()) bool { give(); return true })
	}
	var giving sync.Mutex // also guards the next two
	var ended, left bool
	err := until(ctx, func() error {
		defer func() {
			giving.Lock()
			defer giving.Unlock()
			if ended = true; left {
				p.stray(-1)
			}
		}()
		return fn(func(give func()) bool {
			giving.Lock()
			defer giving.Unlock()
			if ctx.Err() != nil {
				return false
			}
			give()
			return true
		})
	})
	giving.Lock()
	defer giving.Unlock()
	if left = !ended; left {
		p.stray(1)
	}
	return err
}

// conn takes a connection from the pool, which may have to open it.
func (p *pool) conn(ctx context.Context) (taken *sql.Conn, _ error) {
	err := p.heed(ctx, func(hand handOver) error {
		conn, err := p.db.Conn(ctx)
		if err == nil && !hand(func() { taken = conn }) {
			_ = conn.Close() // it is open
			return ctx.Err()
		}
		return err
	})
	if taken != nil {
		return taken, nil
	}
	return nil, err
}

// letGo gives a connection back. That waits for its statement, which a deaf
// driver may still be running once ctx has ended.
func (p *pool) letGo(ctx context.Context, conn *sql.Conn) {
	if p.deaf && ctx.Err() != nil {
		go conn.Close()
	} else {
		_ = conn.Close() // fails only if the connection broke
	}
}
