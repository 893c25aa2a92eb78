package sqlitedriver

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"strings"
	"time"

	"modernc.org/libc"
	sqlite "modernc.org/sqlite/lib"
)

// pointerSize is room for a pointer on any machine.
const pointerSize = 8

// database is a connection in SQLite's C interface.
type database struct {
	tls    *libc.TLS
	handle uintptr
}

func open(path string) (*database, error) {
	name, err := libc.CString(path)
	if err != nil {
		return nil, err
	}
	db := &database{tls: libc.NewTLS()}
	out := db.tls.Alloc(pointerSize)
	code := sqlite.Xsqlite3_open_v2(db.tls, name, out, sqlite.SQLITE_OPEN_READWRITE|sqlite.SQLITE_OPEN_CREATE|sqlite.SQLITE_OPEN_FULLMUTEX, 0)
	db.handle = libc.AtomicLoadPUintptr(out)
	db.tls.Free(pointerSize)
	libc.Xfree(db.tls, name)
	if err := db.check(code); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func (db *database) Close() error {
	defer db.tls.Close()
	return db.check(sqlite.Xsqlite3_close_v2(db.tls, db.handle))
}

// failure is an error from SQLite, in its own words.
type failure struct {
	ExtendedCode int // where GORM's dialector looks, to translate the error
	message      string
}

func (f *failure) Error() string { return f.message }

// Code returns SQLite's extended result code, as the other drivers' errors do.
func (f *failure) Code() int { return f.ExtendedCode }

func (db *database) check(code int32) error {
	if code == sqlite.SQLITE_OK || code == sqlite.SQLITE_DONE {
		return nil
	}
	return &failure{int(sqlite.Xsqlite3_extended_errcode(db.tls, db.handle)), libc.GoString(sqlite.Xsqlite3_errmsg(db.tls, db.handle))}
}

// run runs each statement of a script, and returns what the last one gave.
func (db *database) run(ctx context.Context, script string, args []driver.NamedValue) (*result, error) {
	text, err := libc.CString(script)
	if err != nil {
		return nil, err
	}
	defer libc.Xfree(db.tls, text)
	out := db.tls.Alloc(2 * pointerSize)
	defer db.tls.Free(2 * pointerSize)
	defer db.interruptWhenDone(ctx)()

	last := &result{}
	for rest := text; libc.GoBytes(rest, 1)[0] != 0; rest = libc.AtomicLoadPUintptr(out + pointerSize) {
		err := db.check(sqlite.Xsqlite3_prepare_v2(db.tls, db.handle, rest, -1, out, out+pointerSize))
		if statement := libc.AtomicLoadPUintptr(out); statement != 0 { // a comment compiles to none
			if args, err = db.bind(statement, args); err == nil {
				last, err = db.step(statement)
			}
			sqlite.Xsqlite3_finalize(db.tls, statement)
		}
		if err != nil {
			return nil, cmp.Or(ctx.Err(), err)
		}
	}
	return last, nil
}

// interruptWhenDone ends the running statement if ctx ends before stop is called.
func (db *database) interruptWhenDone(ctx context.Context) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	cancel := context.AfterFunc(ctx, func() {
		defer close(stopped)
		tls := libc.NewTLS()
		defer tls.Close()
		// Repeated, as SQLite forgets an interrupt that comes just before a statement.
		for {
			sqlite.Xsqlite3_interrupt(tls, db.handle)
			select {
			case <-stopping:
				return
			case <-time.After(time.Millisecond):
			}
		}
	})
	return func() {
		if close(stopping); !cancel() {
			<-stopped // or it could hit the next statement
		}
	}
}

// step runs a statement to its end.
func (db *database) step(statement uintptr) (*result, error) {
	r, columns := &result{}, sqlite.Xsqlite3_column_count(db.tls, statement)
	for i := range columns {
		r.names = append(r.names, libc.GoString(sqlite.Xsqlite3_column_name(db.tls, statement, i)))
		r.types = append(r.types, strings.ToUpper(libc.GoString(sqlite.Xsqlite3_column_decltype(db.tls, statement, i))))
	}
	code := sqlite.Xsqlite3_step(db.tls, statement)
	for ; code == sqlite.SQLITE_ROW; code = sqlite.Xsqlite3_step(db.tls, statement) {
		row := make([]driver.Value, columns)
		for i := range columns {
			row[i] = db.column(statement, i, r.types[i])
		}
		r.rows = append(r.rows, row)
	}
	r.lastID, r.changed = sqlite.Xsqlite3_last_insert_rowid(db.tls, db.handle), int64(sqlite.Xsqlite3_changes(db.tls, db.handle))
	return r, db.check(code)
}
