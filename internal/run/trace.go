package run

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/inkanstore/inkanstore/internal/fault"
)

// backgroundTimeout ends a background statement on a link that went silent.
const backgroundTimeout = 10 * time.Second

// Traced runs do inside GORM's callbacks for raw SQL, on this goroutine. They
// get the statement without its arguments, so no logger or tracer can record
// any. They do not see what is sent through the Conn that do is given. Do
// returns the row count for the log.
func (c Conn) Traced(ctx context.Context, st Stmt, do func(context.Context, Conn) (int64, error)) error {
	ctx, cancel := c.Bounded(ctx)
	defer cancel()
	config := c.config
	if c.config = nil; config == nil {
		_, err := do(ctx, c)
		return err
	}
	// One allocation, and built by hand, so that nothing of the caller's handle
	// but its settings applies.
	stand := &standIn{conn: c, do: do, quiet: st.Quiet}
	db := &stand.db
	db.Config, db.Statement = config, &stand.statement
	stand.statement = gorm.Statement{DB: db, ConnPool: stand, Context: ctx, Table: c.table, Clauses: map[string]clause.Clause{}}
	db.Statement.SQL.WriteString(st.SQL)
	db.Callback().Raw().Execute(db)
	if !stand.ran && db.Error == nil {
		return gorm.ErrDryRunModeUnsupported
	} else if !stand.ran {
		return db.Error // one of the app's callbacks refused it
	}
	return stand.err // db.Error may have been through TranslateError
}

// Bounded gives ctx a deadline if it has none: ours in the background, and else
// GORM's DefaultContextTimeout. GORM would apply that too, but leaves the timer running.
func (c Conn) Bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	var limit time.Duration
	if c.config != nil {
		limit = c.config.DefaultContextTimeout
	} else if c.background {
		limit = backgroundTimeout
	}
	if limit > 0 {
		if _, ok := ctx.Deadline(); !ok {
			return context.WithTimeout(ctx, limit)
		}
	}
	return ctx, func() {}
}

// standIn is the connection that GORM's callbacks see. It passes for a
// transaction so that dbresolver does not replace it.
type standIn struct {
	gorm.ConnPool // raw statements call only ExecContext
	gorm.TxCommitter

	db        gorm.DB
	statement gorm.Statement
	conn      Conn
	do        func(context.Context, Conn) (int64, error)
	quiet     bool
	ran       bool
	err       error
}

func (s *standIn) ExecContext(ctx context.Context, _ string, _ ...any) (sql.Result, error) {
	var n int64
	n, s.err = s.do(ctx, s.conn)
	s.ran = true
	if s.err != nil {
		// In a session the plugin deals with a held row and a lost race itself.
		class := s.conn.Class(s.err)
		if (s.quiet && class.Answered()) || (s.conn.session != nil && (class == fault.Held || class == fault.Conflict)) {
			return driver.RowsAffected(0), nil
		}
	}
	return driver.RowsAffected(n), s.err
}
