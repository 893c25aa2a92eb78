package schema

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	gormschema "gorm.io/gorm/schema"

	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Column is a column as the database has it.
type Column struct {
	// Kind is its type, with its charset if it has one.
	Kind string
	// Optional is set if an insert may leave it out, and Counter if it counts up by itself.
	Nullable, Optional, Counter bool
}

// Problem returns an ErrSchema about the table.
func (t *Table) Problem(format string, args ...any) error {
	return fmt.Errorf("%w: table %s %w", fault.ErrSchema, t.Name, fmt.Errorf(format, args...))
}

// Columns runs a read of each column's name and then the fields of Column. If
// there are none, it calls create and reads again. Create may be nil.
func (t *Table) Columns(ctx context.Context, c run.Conn, query run.Stmt, create func() error) (map[string]Column, error) {
	columns := map[string]Column{}
	err := c.Each(ctx, query, func(rows *sql.Rows) error {
		var name string
		var col Column
		err := rows.Scan(&name, &col.Kind, &col.Nullable, &col.Optional, &col.Counter)
		columns[strings.ToLower(name)] = col
		return err
	})
	switch {
	case err != nil || len(columns) > 0:
		return columns, err
	case create == nil:
		return nil, t.Problem("is missing, or this user has no grant on it; create it with the statements from inkanstore.DDL, and grant SELECT, INSERT, UPDATE and DELETE")
	}
	if err := create(); err != nil {
		return nil, err
	}
	return t.Columns(ctx, c, query, nil)
}

// Check compares columns with the model, and leaves in them only the app's own.
// Fits says whether a type holds a field's values exactly.
func (t *Table) Check(columns map[string]Column, fits func(*gormschema.Field, Column) bool, define func(*gormschema.Field) string) error {
	for _, field := range t.Fields {
		col, ok := columns[field.DBName]
		if !ok {
			return t.Problem("has no column %s; add %s", field.DBName, define(field))
		}
		delete(columns, field.DBName)
		needsNull := !field.NotNull && !field.PrimaryKey
		if !fits(field, col) || (needsNull && !col.Nullable) || (field.AutoIncrement && !col.Counter) {
			return t.Problem("has column %s as %s; change it to %s", field.DBName, col.Kind, define(field))
		}
	}
	for name, col := range columns {
		if !col.Optional {
			return t.Problem("has a column of its own, %s, that inserts cannot leave out; give it a default", name)
		}
	}
	return nil
}
