package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"sync"
	"time"
)

// recipe is the baseline: database/sql, with the fewest statements that we
// know for each call, all kept prepared.
type recipe struct {
	pool *sql.DB
	kept *[statementCount]*sql.Stmt
	tx   *sql.Tx
	// writer queues SQLite's writes, which would otherwise sleep and try again. It is nil elsewhere.
	writer *sync.Mutex
	// returning is set if a write can return a row.
	returning bool
}

func openRecipe(ctx context.Context, dsn string, connections int, open *closers) (r recipe, err error) {
	statements := mysqlStatements
	if r.kept = new([statementCount]*sql.Stmt); isSQLite(dsn) {
		statements, r.writer, r.returning = sqliteStatements, new(sync.Mutex), true
	} else if isPostgres(dsn) {
		statements, r.returning = postgresStatements, true
	}
	r.pool, err = openPool(dsn, connections, open)
	for i, query := range statements {
		if err == nil && query != "" {
			r.kept[i], err = r.pool.PrepareContext(ctx, query)
		}
	}
	return r, err
}

func (r recipe) stmt(ctx context.Context, which statement) *sql.Stmt {
	if r.tx != nil {
		return r.tx.StmtContext(ctx, r.kept[which]) // prepares only once on each connection
	}
	return r.kept[which]
}

// write runs fn until it meets no deadlock. In a transaction, that is up to whoever began it.
func (r recipe) write(fn func() error) error {
	if r.tx != nil {
		return fn()
	}
	if r.writer != nil {
		r.writer.Lock()
		defer r.writer.Unlock()
	}
	return retry(fn)
}

// exec returns one number from a statement's result.
func (r recipe) exec(ctx context.Context, number func(sql.Result) (int64, error), which statement, args ...any) (n int64, err error) {
	err = r.write(func() error {
		result, err := r.stmt(ctx, which).ExecContext(ctx, args...)
		if err == nil {
			n, err = number(result)
		}
		return err
	})
	return n, err
}

// change reports whether a statement changed a row.
func (r recipe) change(ctx context.Context, which statement, args ...any) (bool, error) {
	rows, err := r.exec(ctx, sql.Result.RowsAffected, which, args...)
	return rows > 0, err
}

// store is change for a statement that takes a key, a value's JSON and perhaps more.
func (r recipe) store(ctx context.Context, which statement, key string, value any, more ...any) (bool, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return false, err
	}
	return r.change(ctx, which, append([]any{prefix + key, text}, more...)...)
}

func (r recipe) read(ctx context.Context, which statement, key string) (text []byte, err error) {
	err = r.stmt(ctx, which).QueryRowContext(ctx, prefix+key).Scan(&text)
	return text, err
}

func (r recipe) appQuery(ctx context.Context) error { return execAll(ctx, r.pool, "DO 1") }

func (r recipe) transaction(ctx context.Context, fn func(client) error) error {
	return r.write(func() (err error) {
		inside := r
		if inside.tx, err = r.pool.BeginTx(ctx, nil); err != nil {
			return err
		}
		if err := fn(inside); err != nil {
			return errors.Join(err, inside.tx.Rollback())
		}
		return inside.tx.Commit()
	})
}

func (r recipe) Get(ctx context.Context, key string, dest any) (bool, error) {
	text, err := r.read(ctx, selectValue, key)
	return decode(text, dest, err, sql.ErrNoRows)
}

func (r recipe) Set(ctx context.Context, key string, value any, ttl time.Duration) error {
	_, err := r.store(ctx, upsertValue, key, value, ttl.Microseconds())
	return err
}

func (r recipe) Add(ctx context.Context, key string, value any, ttl time.Duration) (bool, error) {
	return r.store(ctx, upsertIfExpired, key, value, ttl.Microseconds())
}

// Take needs no transaction: whoever deletes the value that it read has won.
func (r recipe) Take(ctx context.Context, key string, dest any) (bool, error) {
	if r.kept[deleteReturning] != nil {
		text, err := r.read(ctx, deleteReturning, key)
		return decode(text, dest, err, sql.ErrNoRows)
	}
	read := selectValue
	if r.tx != nil {
		read = selectForUpdate // or it would read its snapshot for ever
	}
	for {
		var won bool
		text, err := r.read(ctx, read, key)
		if err == nil {
			won, err = r.change(ctx, deleteIfUnchanged, prefix+key, text)
		}
		if won || err != nil {
			return decode(text, dest, err, sql.ErrNoRows)
		}
	}
}

func (r recipe) Increment(ctx context.Context, key string, by int64, ttl time.Duration) (count int64, err error) {
	if !r.returning {
		return r.exec(ctx, sql.Result.LastInsertId, upsertCount, prefix+key, by, ttl.Microseconds())
	}
	err = r.write(func() error {
		return r.stmt(ctx, upsertCount).QueryRowContext(ctx, prefix+key, by, ttl.Microseconds()).Scan(&count)
	})
	return count, err
}

func (r recipe) Delete(ctx context.Context, keys ...string) error {
	for _, key := range keys {
		if _, err := r.change(ctx, deleteKey, prefix+key); err != nil {
			return err
		}
	}
	return nil
}

func (r recipe) Publish(ctx context.Context, channel string, message any) error {
	return must(r.store(ctx, insertEvent, channel, message))
}

func (r recipe) tryLock(ctx context.Context, name string) (unlock, error) {
	return func(ctx context.Context) error { return must(r.change(ctx, deleteLock, prefix+name)) },
		must(r.change(ctx, insertLock, prefix+name, lockTTL.Microseconds()))
}

func (r recipe) Sweep(ctx context.Context) (deleted int64, _ error) {
	for {
		rows, err := r.exec(ctx, sql.Result.RowsAffected, deleteExpired)
		if deleted += rows; err != nil || rows == 0 {
			return deleted, err
		}
	}
}

// plainUpsert counts by one in a table of bigints, which has no expiry and no second index.
type plainUpsert struct{ recipe }

func (p plainUpsert) Increment(ctx context.Context, key string, _ int64, _ time.Duration) (int64, error) {
	return p.exec(ctx, sql.Result.LastInsertId, upsertPlainCount, prefix+key)
}
