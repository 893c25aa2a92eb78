package run

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"
	"time"
)

const (
	// linger is how long an idle session keeps its connection.
	linger = 25 * time.Millisecond
	// maxAge lets the pool's own rules, such as ConnMaxLifetime, reach a busy session.
	maxAge = 10 * time.Second
	// maxParameters bounds a session's prepared statements. Each parameter costs
	// the server about 1.5 KiB.
	maxParameters = 1200
	// closeTimeout ends the restoring of a connection whose link is silent.
	closeTimeout = time.Second
)

// Script says how an engine runs transactions of its own.
type Script struct {
	// Open, unless it is nil, sets up a connection, and returns the statement that undoes that.
	Open func(context.Context, *sql.Conn) (undo string, err error)
	// Begin starts a transaction. It is empty if the first statement does.
	Begin string
	// Abandon, unless it is 0, is when to give up the connection of a Hold,
	// because the server has ended its transaction by then.
	Abandon time.Duration
}

// session is a connection that is set up for the plugin's transactions, and
// that is kept from the app's pool while they follow each other closely. Large
// prepared statements live only here.
type session struct {
	conn       *sql.Conn
	script     *Script
	undo       string
	opened     time.Time
	prepared   map[string]prepared
	parameters int
	timer      *time.Timer
	// Of the present transaction:
	statements int
	wrote      bool
}

type prepared struct {
	*sql.Stmt
	parameters int
}

// openSession returns an idle session, or else a new one. The caller holds a slot.
func (p *pool) openSession(ctx context.Context, script *Script) (*session, error) {
	if s := p.takeIdle(func(s *session) bool { return s.script == script }); s != nil {
		return s, nil
	}
	p.makeRoom()
	conn, err := p.conn(ctx)
	if err != nil {
		return nil, err
	}
	s := &session{conn: conn, script: script, opened: time.Now(), prepared: map[string]prepared{}}
	if script.Open == nil {
		return s, nil
	}
	if s.undo, err = script.Open(p.steady(ctx), conn); err != nil {
		p.discard(s)
		return nil, err
	}
	return s, nil
}

func (p *pool) takeIdle(wanted func(*session) bool) *session {
	p.mu.Lock()
	defer p.mu.Unlock()
	at := slices.IndexFunc(p.idle, wanted)
	if at < 0 {
		return nil
	}
	s := p.idle[at]
	p.idle = slices.Delete(p.idle, at, at+1)
	s.timer.Stop()
	return s
}

// makeRoom closes idle sessions until they and the slots are within the limit.
func (p *pool) makeRoom() {
	for {
		s := p.takeIdle(func(*session) bool { return len(p.idle) > p.spare() })
		if s == nil {
			return
		}
		p.closeSession(s)
	}
}

// putBack keeps a session that took setting up for the next transaction, if the app can spare it.
func (p *pool) putBack(s *session) {
	maxOpen := p.maxOpen()
	p.mu.Lock()
	keep := s.undo != "" && p.keeping() && maxOpen != 1 && maxOpen != 2 && time.Since(s.opened) < maxAge
	if keep {
		p.idle = slices.Insert(p.idle, 0, s) // first, so that spare ones run out
		s.timer = time.AfterFunc(linger, func() { p.group.Go(func() { p.retire(s) }) })
	}
	p.mu.Unlock()
	if !keep {
		p.closeSession(s)
	}
}

// retire closes a session that is still idle. That takes a slot, so that the
// connection is counted until it is back in the pool.
func (p *pool) retire(s *session) {
	if held, err := p.reserve(p.group.Context(), ReadBatch); err == nil {
		defer held.release()
		if p.takeIdle(func(idle *session) bool { return idle == s }) != nil {
			p.closeSession(s)
		}
	}
}

// closeSession gives the connection back as it was found.
func (p *pool) closeSession(s *session) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for query := range s.prepared {
		s.forget(query)
	}
	if s.undo != "" {
		if _, err := s.conn.ExecContext(p.steady(ctx), s.undo); err != nil {
			p.discard(s)
		}
	}
	_ = s.conn.Close() // fails only if it was discarded
}

// discard closes the connection itself, which rolls back and frees all on it.
func (p *pool) discard(s *session) {
	if p.deaf { // its statement may still be running
		go p.end(s)
	} else {
		p.end(s)
	}
}

// end is discard that waits for the session's statement.
func (p *pool) end(s *session) {
	if !p.traits.Embedded {
		_ = s.conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	_ = s.conn.Close()
}

func (s *session) prepare(ctx context.Context, st Stmt) (*sql.Stmt, error) {
	if known, ok := s.prepared[st.SQL]; ok {
		return known.Stmt, nil
	}
	const overhead = 24 // a statement's own memory, counted in parameters
	size := len(st.Args) + overhead
	for query := range s.prepared { // in random order
		if s.parameters+size > maxParameters {
			s.forget(query)
		}
	}
	stmt, err := s.conn.PrepareContext(ctx, st.SQL)
	if err == nil {
		s.prepared[st.SQL] = prepared{stmt, size}
		s.parameters += size
	}
	return stmt, err
}

func (s *session) forget(query string) {
	_ = s.prepared[query].Close() // fails only if the connection is gone, and the statement with it
	s.parameters -= s.prepared[query].parameters
	delete(s.prepared, query)
}

// Apart calls fn on each of two different connections of the pool, unless it
// allows only one.
func (c Conn) Apart(ctx context.Context, fn func(Conn) error) error {
	if c.pool.maxOpen() == 1 {
		return nil
	}
	for range 2 {
		conn, err := c.pool.db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close() // not before the second is open
		pinned := c
		pinned.tx = conn
		if err := c.retry(ctx, func() (bool, error) { return false, fn(pinned) }); err != nil {
			return err
		}
	}
	return nil
}
