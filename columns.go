package inkanstore

import (
	"context"
	"database/sql/driver"
	"fmt"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	gormschema "gorm.io/gorm/schema"

	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/schema"
)

// Key is a column of up to 255 bytes that compares byte for byte.
type Key string

// GormDataType implements GORM's interface for custom types.
func (Key) GormDataType() string { return schema.Key }

// GormDBDataType implements GORM's interface for custom types.
func (Key) GormDBDataType(db *gorm.DB, field *gormschema.Field) string { return columnType(db, field) }

// GormValue implements [gorm.Valuer]. PostgreSQL takes a key as bytes.
func (k Key) GormValue(_ context.Context, db *gorm.DB) clause.Expr {
	var value any = string(k)
	if engine, err := core.EngineFor(db.Name()); err == nil {
		value = engine.Key(string(k))
	}
	return clause.Expr{SQL: "?", Vars: []any{value}}
}

// Text is a column of UTF-8 text of any length.
type Text string

// GormDataType implements GORM's interface for custom types.
func (Text) GormDataType() string { return schema.Text }

// GormDBDataType implements GORM's interface for custom types.
func (Text) GormDBDataType(db *gorm.DB, field *gormschema.Field) string { return columnType(db, field) }

// Value implements [driver.Valuer]. In its exec mode, pgx takes no type that it does not know.
func (t Text) Value() (driver.Value, error) { return string(t), nil }

// Time is a column of UTC time, to the millisecond. The zero Time is NULL. It
// reads the same with or without parseTime, and in any loc.
type Time struct{ time.Time }

// GormDataType implements GORM's interface for custom types.
func (Time) GormDataType() string { return schema.Time }

// GormDBDataType implements GORM's interface for custom types.
func (Time) GormDBDataType(db *gorm.DB, field *gormschema.Field) string { return columnType(db, field) }

// Scan implements [database/sql.Scanner].
func (t *Time) Scan(src any) (err error) {
	switch src := src.(type) {
	case nil:
		t.Time = time.Time{}
	case time.Time: // the driver has read UTC's digits as being in loc
		if mayHaveMoved(src) {
			return fmt.Errorf("inkanstore: the driver may have moved this time out of the hour that %s skips; select the column as text, "+
				"with CAST(column AS CHAR) or on PostgreSQL column::text", src.Location())
		}
		t.Time = digitsIn(src, time.UTC)
	case []byte:
		return t.Scan(string(src))
	case string:
		t.Time, err = time.Parse(time.DateTime, src)
	default:
		err = fmt.Errorf("inkanstore: cannot scan %T into a Time", src)
	}
	return err
}

// digitsIn returns the time that has t's digits in loc.
func digitsIn(t time.Time, loc *time.Location) time.Time {
	return time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), loc)
}

// mayHaveMoved reports whether other digits, which t's location skips in spring,
// are read as t too. The hooks prevent that, but not in SQL that the app wrote.
func mayHaveMoved(t time.Time) bool {
	_, before := t.Add(-24 * time.Hour).Zone()
	_, after := t.Add(24 * time.Hour).Zone()
	skip, digits := time.Duration(after-before)*time.Second, digitsIn(t, time.UTC)
	return skip > 0 && (digitsIn(digits.Add(skip), t.Location()).Equal(t) || digitsIn(digits.Add(-skip), t.Location()).Equal(t))
}

// Value implements [driver.Valuer].
func (t Time) Value() (driver.Value, error) {
	if t.IsZero() {
		return nil, nil //nolint:nilnil // NULL.
	}
	return t.UTC().Format(time.DateTime + ".000"), nil
}

func columnType(db *gorm.DB, field *gormschema.Field) string {
	engine, err := core.EngineFor(db.Name())
	if err != nil {
		return "text" // db.Use is what refuses other dialects
	}
	return engine.ColumnType(field)
}
