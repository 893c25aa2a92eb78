package run

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"

	"github.com/inkanstore/inkanstore/internal/fault"
)

// Tx runs fn in the transaction that c is in. Outside any, it runs fn in one of
// the plugin's own, and again if that loses a race.
func (c Conn) Tx(ctx context.Context, script *Script, fn func(context.Context, Conn) error) (err error) {
	if c.inside() {
		return fn(ctx, c)
	}
	ctx, cancel := c.Bounded(ctx)
	defer cancel()
	if c.slot == nil {
		if c, err = c.Reserve(ctx, Solo); err != nil {
			return err
		}
		defer c.Release()
	}
	return c.retry(ctx, func() (resend bool, _ error) {
		s, err := c.pool.openSession(ctx, script)
		if err != nil {
			return true, c.explain(ctx, err, false)
		}
		return c.transact(ctx, s, fn)
	})
}

// transact sends BEGIN and COMMIT as statements, because sql.Tx's take no context.
func (c Conn) transact(ctx context.Context, s *session, fn func(context.Context, Conn) error) (resend bool, err error) {
	p := c.pool
	exec := func(query string) error {
		return p.heed(ctx, func(handOver) error {
			_, err := s.conn.ExecContext(p.steady(ctx), query)
			return err
		})
	}
	kept := func() bool { return true }
	if s.script.Abandon > 0 {
		kept = time.AfterFunc(s.script.Abandon, func() { p.end(s); c.Release() }).Stop
	}
	committed := false
	defer func() {
		switch {
		// In an embedded database ROLLBACK only fails if there was nothing to roll back.
		case !kept(), !committed && (p.steady(ctx).Err() != nil || exec("ROLLBACK") != nil) && !p.traits.Embedded:
			p.discard(s)
		case ctx.Err() != nil: // the driver may have closed the connection just after its last reply
			p.closeSession(s)
		default:
			p.putBack(s)
		}
	}()
	s.statements, s.wrote, c.session = 0, false, s
	if s.script.Begin != "" {
		err = c.explain(ctx, exec(s.script.Begin), false)
	}
	if err == nil {
		err = fn(ctx, c)
	}
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		// If the first statement failed, the connection may have died while it was idle.
		return s.statements <= 1, err
	}
	err = exec("COMMIT")
	committed = err == nil
	if err = c.explain(ctx, err, s.wrote); err != nil && s.wrote && c.Class(err) == fault.Refused && !p.traits.Embedded {
		err = fault.Unknown(err) // a proxy or a cluster has its own words for a commit whose fate it did not learn
	}
	return false, err
}

// AppTx runs fn in a transaction of the app's on its primary, with the handle's
// settings and none of its conditions. It rolls back if fn ends in any other way
// than by returning nil.
func (r *Router) AppTx(ctx context.Context, handle *gorm.DB, fn func(*gorm.DB) error) error {
	if r.dialect.Traits().OneConnection {
		ctx = context.WithoutCancel(ctx) // database/sql discards a cancelled transaction's connection
	}
	db := handle.Session(&gorm.Session{NewDB: true, Context: ctx})
	db.Error = nil
	// If ctx ends first, database/sql rolls back what was begun.
	if err := r.pool(r.first).heed(ctx, func(handOver) error {
		db = db.Clauses(dbresolver.Write).Session(&gorm.Session{NewDB: true}).Begin()
		return db.Error
	}); err != nil {
		return err
	}
	tx, committing := db.Statement.ConnPool.(gorm.TxCommitter), false //nolint:forcetypeassert // Begin succeeded.
	defer func() {
		if !committing {
			_ = until(ctx, tx.Rollback) // the server rolls back a broken connection itself
		}
	}()
	if err := fn(db); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	committing = true
	err := until(ctx, tx.Commit)
	if err == nil {
		return nil
	}
	if err = r.dialect.Scrub(err); r.dialect.Classify(err) == fault.Broken {
		return fault.Unknown(err)
	}
	if ctx.Err() != nil && errors.Is(err, sql.ErrTxDone) {
		return fmt.Errorf("%w (%w)", ctx.Err(), err)
	}
	return err
}

// until waits for end no longer than ctx lasts. COMMIT and ROLLBACK take no
// context, so on a silent link they would outlast the caller's deadline.
func until(ctx context.Context, end func() error) error {
	if ctx.Done() == nil {
		return end()
	}
	done := make(chan error, 1)
	go func() { done <- end() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
