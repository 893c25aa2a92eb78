package run

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/inkanstore/inkanstore/internal/group"
)

// pool is one of the app's connection pools, with the plugin's share of it.
type pool struct {
	*budget
	db      *sql.DB
	dialect Dialect
	traits  Traits
	deaf    bool // see [Traits.Cancels]
	group   *group.Group
	hosts   atomic.Int32 // calls of Host in progress

	mu     sync.Mutex           // guards all below
	kept   map[string]*sql.Stmt // nil while being prepared in the background
	users  int
	idle   []*session
	closed bool
	shedAt time.Time // when the server last had no room for statements
}

func newPool(db *sql.DB, dialect Dialect, g *group.Group) *pool {
	traits := dialect.Traits()
	return &pool{
		budget: &budget{maxOpen: func() int { return db.Stats().MaxOpenConnections }, oneWriter: traits.OneWriter},
		db:     db, dialect: dialect, traits: traits, group: g, kept: map[string]*sql.Stmt{}, closed: g.Closed(),
		deaf: traits.Cancels && fmt.Sprintf("%T", db.Driver()) != traits.Heedful,
	}
}

func (p *pool) reserve(ctx context.Context, use Use) (*slot, error) {
	held, place := p.take(use, true)
	if held != nil {
		return held, nil
	}
	return p.wait(ctx, use, place)
}

// steady returns the context for a statement that has its connection.
func (p *pool) steady(ctx context.Context) context.Context {
	if p.traits.Embedded {
		return context.WithoutCancel(ctx)
	}
	return ctx
}

// borrow returns the kept statement for query, or nil. Unless it is nil, the
// caller must call giveBack.
func (p *pool) borrow(query string) (stmt *sql.Stmt, keeping bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.keeping() {
		return nil, false
	}
	if stmt = p.kept[query]; stmt != nil {
		p.users++
	}
	return stmt, true
}

func (p *pool) keeping() bool {
	return !p.closed && (p.shedAt.IsZero() || time.Since(p.shedAt) > time.Minute)
}

// shed frees the kept statements, and keeps none for a minute. The server's
// limit on them is shared with the app.
func (p *pool) shed() {
	p.mu.Lock()
	p.shedAt = time.Now()
	p.unlockAndTidy()
	p.closeIdle()
}

func (p *pool) giveBack() {
	p.mu.Lock()
	p.users--
	p.unlockAndTidy()
}

// keep prepares query for borrow, unless the pool is closed.
func (p *pool) keep(ctx context.Context, query string) error {
	stmt, err := p.db.PrepareContext(ctx, query)
	if err != nil {
		return err
	}
	p.mu.Lock()
	if p.kept[query] == nil && p.keeping() {
		p.kept[query], stmt = stmt, nil
	}
	p.mu.Unlock()
	if stmt != nil {
		closeAll(map[string]*sql.Stmt{query: stmt})
	}
	return nil
}

// keepLater is keep for a transaction, which must not wait for a second
// connection while it holds one.
func (p *pool) keepLater(query string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, begun := p.kept[query]; begun {
		return
	}
	p.kept[query] = nil
	p.group.Go(func() {
		held, err := p.reserve(p.group.Context(), Read)
		if err == nil {
			p.makeRoom()
			err = p.keep(p.group.Context(), query)
			held.release()
		}
		if err != nil {
			p.mu.Lock()
			defer p.mu.Unlock()
			if p.kept[query] == nil {
				delete(p.kept, query)
			}
		}
	})
}

// close frees the kept statements, at once or when the last call on one ends.
func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	p.unlockAndTidy()
	p.closeIdle()
}

func (p *pool) closeIdle() {
	all := func(*session) bool { return true }
	for s := p.takeIdle(all); s != nil; s = p.takeIdle(all) {
		p.closeSession(s)
	}
}

func (p *pool) unlockAndTidy() {
	var unused map[string]*sql.Stmt
	if p.users == 0 && !p.keeping() {
		unused, p.kept = p.kept, map[string]*sql.Stmt{}
	}
	p.mu.Unlock()
	if len(unused) > 0 {
		group.Sleep(context.Background(), 100*time.Millisecond, closeAll(unused))
	}
}

// closeAll closes statements on a goroutine of its own. Closing waits for each
// connection that the statement was prepared on, whatever the app runs there.
func closeAll(stmts map[string]*sql.Stmt) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, stmt := range stmts {
			if stmt != nil {
				_ = stmt.Close() // fails only if the connection is gone, and the statement with it
			}
		}
	}()
	return done
}
