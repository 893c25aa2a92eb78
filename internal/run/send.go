package run

import (
	"context"
	"database/sql"

	"gorm.io/gorm"
)

// target is a statement that is about to be sent: either prepared, or text and
// the connection to give it to.
type target struct {
	stmt  *sql.Stmt
	conn  gorm.ConnPool
	query string
	args  []any
}

func (t target) exec(ctx context.Context) (sql.Result, error) {
	if t.stmt != nil {
		return t.stmt.ExecContext(ctx, t.args...)
	}
	return t.conn.ExecContext(ctx, t.query, t.args...)
}

func (t target) each(ctx context.Context, scan func(*sql.Rows) error) (err error) {
	var rows *sql.Rows
	if t.stmt != nil {
		rows, err = t.stmt.QueryContext(ctx, t.args...)
	} else {
		rows, err = t.conn.QueryContext(ctx, t.query, t.args...)
	}
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// send makes one attempt at a statement.
func (c Conn) send(ctx context.Context, st Stmt, act action) (int64, error) {
	p, conn := c.pool, c.tx
	if c.Qualify != nil {
		st.SQL = c.Qualify(st.SQL)
	}
	prepare := p.traits.Prepare && len(st.Args) > 0
	if s := c.session; s != nil {
		s.statements++
		if conn = s.conn; prepare {
			stmt, err := s.prepare(ctx, st)
			if err != nil {
				return 0, err
			}
			return act(ctx, target{stmt: stmt, args: st.Args})
		}
	} else if conn == nil {
		p.makeRoom()
	}
	if prepare && st.Keep {
		if stmt, giveBack, err := c.kept(ctx, st.SQL); err != nil {
			return 0, err
		} else if stmt != nil {
			defer giveBack()
			return act(ctx, target{stmt: stmt, args: st.Args})
		}
	}
	if conn == nil {
		// Pinned, or database/sql might prepare or send it again on another connection.
		pinned, err := p.conn(ctx)
		if err != nil {
			return 0, unsent{err}
		}
		defer p.letGo(ctx, pinned)
		conn = pinned
	}
	if !prepare {
		return act(p.steady(ctx), target{conn: conn, query: st.SQL, args: st.Args})
	}
	stmt, err := conn.PrepareContext(ctx, st.SQL)
	if err != nil {
		return 0, err
	}
	defer stmt.Close()
	return act(ctx, target{stmt: stmt, args: st.Args})
}

// kept returns the statement that the pool keeps prepared, or else nil.
func (c Conn) kept(ctx context.Context, query string) (_ *sql.Stmt, giveBack func(), _ error) {
	p := c.pool
	tx, plainTx := c.tx.(*sql.Tx)
	if c.InTx() && !plainTx {
		return nil, nil, nil
	}
	stmt, keeping := p.borrow(query)
	if stmt == nil && keeping && plainTx {
		p.keepLater(query)
	} else if stmt == nil && keeping {
		if err := p.keep(ctx, query); err != nil {
			return nil, nil, err
		}
		stmt, _ = p.borrow(query)
	}
	if stmt == nil || !plainTx {
		return stmt, p.giveBack, nil
	}
	stmt = tx.StmtContext(ctx, stmt)
	return stmt, func() { _ = stmt.Close(); p.giveBack() }, nil
}
