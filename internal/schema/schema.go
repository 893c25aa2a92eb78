// Package schema reads table definitions off the GORM models, and checks what
// an engine has found in a database against them.
package schema

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"sync"

	gormschema "gorm.io/gorm/schema"
)

// The GORM data types of the models' own field types.
const (
	Key  = "inkan_key"
	Text = "inkan_text"
	Time = "inkan_time"
)

// Table is a model under the name that its table has.
type Table struct {
	Name string
	// Renamed is set if that is not the model's own.
	Renamed bool
	Fields  []*gormschema.Field
	Primary *gormschema.Field
	Indexes []Index
	// Moves is set if each new row will soon change an indexed column twice.
	Moves bool
}

// Index is an index other than the primary key.
type Index struct {
	Name    string
	Unique  bool
	Columns []string
	// Where, unless it is empty, is the rows to index on an engine that can leave some out.
	Where string
}

// Parse reads a model.
func Parse(name string, model any) (*Table, error) {
	parsed, err := gormschema.Parse(model, &sync.Map{}, gormschema.NamingStrategy{})
	if err != nil {
		return nil, fmt.Errorf("inkanstore: reading model %T: %w", model, err)
	}
	t := &Table{Name: name, Renamed: name != parsed.Table, Fields: parsed.Fields, Primary: parsed.PrimaryFields[0]}
	for _, found := range parsed.ParseIndexes() {
		ix := Index{Name: found.Name, Unique: found.Class == "UNIQUE", Where: found.Where}
		for _, part := range found.Fields {
			ix.Columns = append(ix.Columns, part.DBName)
		}
		t.Indexes = append(t.Indexes, ix)
	}
	slices.SortFunc(t.Indexes, func(a, b Index) int { return strings.Compare(a.Name, b.Name) })
	return t, nil
}

// Quoter is the mark that an engine puts around an identifier.
type Quoter string

// Backticks mean the same in every sql_mode of MySQL's, and on SQLite.
const Backticks Quoter = "`"

// Quote quotes an identifier, in backticks.
func Quote(name string) string { return Backticks.Quote(name) }

// Quote quotes identifiers, with commas between.
func (q Quoter) Quote(names ...string) string {
	return string(q) + strings.Join(names, string(q+", "+q)) + string(q)
}

// Define returns a column's definition, given its type and the word that makes
// it count up.
func (q Quoter) Define(field *gormschema.Field, kind, counter string) string {
	line := q.Quote(field.DBName) + " " + kind
	if field.NotNull || field.PrimaryKey {
		line += " NOT NULL"
	}
	if field.PrimaryKey {
		line += " PRIMARY KEY"
	}
	if field.AutoIncrement {
		line += " " + counter
	}
	return line
}

// Create returns CREATE TABLE with a line for each field, and then more.
func (q Quoter) Create(t *Table, define func(*gormschema.Field) string, more ...string) string {
	var lines []string
	for _, field := range t.Fields {
		lines = append(lines, define(field))
	}
	return "CREATE TABLE IF NOT EXISTS " + q.Quote(t.Name) + " (\n  " + strings.Join(append(lines, more...), ",\n  ") + "\n)"
}

// CreateIndex returns the statement for an engine where an index's name is
// unique among those of all tables.
func (q Quoter) CreateIndex(t *Table, ix Index) string {
	const longest = 63 // PostgreSQL would cut off what tells two names apart
	if t.Renamed {
		ix.Name = t.Name + strings.TrimPrefix(ix.Name, "inkan")
	}
	if len(ix.Name) > longest {
		ix.Name = fmt.Sprintf("%s_%08x", ix.Name[:longest-9], crc32.ChecksumIEEE([]byte(ix.Name)))
	}
	return "CREATE " + ix.Kind() + " IF NOT EXISTS " + q.Quote(ix.Name) + " ON " + q.Quote(t.Name) + " (" + q.Quote(ix.Columns...) + ")" + ix.Partial()
}

// Partial is the index's WHERE clause, or "".
func (ix Index) Partial() string {
	if ix.Where == "" {
		return ""
	}
	return " WHERE (" + ix.Where + ")"
}

// Kind is INDEX or UNIQUE INDEX.
func (ix Index) Kind() string {
	if ix.Unique {
		return "UNIQUE INDEX"
	}
	return "INDEX"
}

// List is the columns, in backticks and brackets.
func (ix Index) List() string { return "(" + Backticks.Quote(ix.Columns...) + ")" }
