package sqlitedriver

import (
	"database/sql/driver"
	"fmt"
	"slices"
	"time"

	"modernc.org/libc"
	sqlite "modernc.org/sqlite/lib"
)

// timeLayouts are those that SQLite's date functions read.
var timeLayouts = []string{
	"2006-01-02 15:04:05.999999999Z07:00", time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04", time.DateOnly,
}

// bind gives a statement its arguments, by name or else by position, and returns
// those that are left for the next statement.
func (db *database) bind(statement uintptr, args []driver.NamedValue) ([]driver.NamedValue, error) {
	count := sqlite.Xsqlite3_bind_parameter_count(db.tls, statement)
	positional := 0
	for i := range count {
		name := libc.GoString(sqlite.Xsqlite3_bind_parameter_name(db.tls, statement, i+1))
		at := slices.IndexFunc(args, func(arg driver.NamedValue) bool { return len(name) > 1 && arg.Name == name[1:] })
		if at < 0 {
			at, positional = int(i), int(i)+1
		}
		if at >= len(args) {
			return nil, fmt.Errorf("the statement has %d parameters, but %d arguments", count, len(args))
		}
		if err := db.bindValue(statement, i+1, args[at].Value); err != nil {
			return nil, err
		}
	}
	return args[positional:], nil
}

func (db *database) bindValue(statement uintptr, i int32, value driver.Value) error {
	bindBytes, text := sqlite.Xsqlite3_bind_text, ""
	switch value := value.(type) {
	case nil:
		return nil // a parameter starts as NULL
	case bool:
		return db.check(sqlite.Xsqlite3_bind_int(db.tls, statement, i, libc.Bool32(value)))
	case int64:
		return db.check(sqlite.Xsqlite3_bind_int64(db.tls, statement, i, value))
	case float64:
		return db.check(sqlite.Xsqlite3_bind_double(db.tls, statement, i, value))
	case time.Time:
		text = value.Format("2006-01-02 15:04:05.999999999-07:00")
	case string:
		text = value
	case []byte:
		if value == nil {
			return nil
		}
		bindBytes, text = sqlite.Xsqlite3_bind_blob, string(value)
	default:
		return fmt.Errorf("cannot bind a %T", value)
	}
	bytes, err := libc.CString(text)
	if err != nil {
		return err
	}
	defer libc.Xfree(db.tls, bytes)
	const transient = ^uintptr(0)                                                        // has SQLite make its own copy
	return db.check(bindBytes(db.tls, statement, i, bytes, int32(len(text)), transient)) //nolint:gosec // No test binds 2 GiB.
}

// column reads a value of the current row. Text in a column declared as a time is one.
func (db *database) column(statement uintptr, i int32, declared string) driver.Value {
	kind := sqlite.Xsqlite3_column_type(db.tls, statement, i)
	switch kind {
	case sqlite.SQLITE_NULL:
		return nil
	case sqlite.SQLITE_INTEGER:
		return sqlite.Xsqlite3_column_int64(db.tls, statement, i)
	case sqlite.SQLITE_FLOAT:
		return sqlite.Xsqlite3_column_double(db.tls, statement, i)
	}
	bytes := libc.GoBytes(sqlite.Xsqlite3_column_blob(db.tls, statement, i), int(sqlite.Xsqlite3_column_bytes(db.tls, statement, i)))
	if kind == sqlite.SQLITE_BLOB {
		return append([]byte{}, bytes...)
	}
	if declared == "DATE" || declared == "DATETIME" || declared == "TIMESTAMP" {
		for _, layout := range timeLayouts {
			if t, err := time.Parse(layout, string(bytes)); err == nil {
				return t
			}
		}
	}
	return string(bytes)
}
