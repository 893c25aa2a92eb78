package mysql

import (
	"context"
	"database/sql"
	"regexp"
	"slices"
	"strings"

	gormschema "gorm.io/gorm/schema"

	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/schema"
)

// types has the type that a field gets, and those that hold its values exactly.
var types = map[gormschema.DataType]struct {
	ours   string
	usable *regexp.Regexp
}{
	schema.Key:      {"varbinary(255)", regexp.MustCompile(`^varbinary\((25[5-9]|2[6-9]\d|[3-9]\d\d|\d{4,})\)$`)},
	schema.Text:     {"longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin", regexp.MustCompile(`^(longtext utf8mb4|json)$`)},
	schema.Time:     {"datetime(3)", regexp.MustCompile(`^datetime\([3-6]\)$`)},
	gormschema.Int:  {"bigint", regexp.MustCompile(`^bigint`)},
	gormschema.Uint: {"bigint unsigned", regexp.MustCompile(`^bigint`)},
}

// ColumnType implements [engine.Engine].
func (Engine) ColumnType(field *gormschema.Field) string { return types[field.GORMDataType].ours }

func define(field *gormschema.Field) string {
	return schema.Backticks.Define(field, types[field.GORMDataType].ours, "AUTO_INCREMENT")
}

// DDL implements [engine.Engine]. It is one statement, which any number of
// processes may run at once.
func (Engine) DDL(t *schema.Table) []string {
	var indexes []string
	for _, ix := range t.Indexes {
		indexes = append(indexes, ix.Kind()+" "+schema.Quote(ix.Name)+" "+ix.List())
	}
	return []string{schema.Backticks.Create(t, define, indexes...) + " ENGINE=InnoDB"}
}

// SetUp implements [engine.Engine].
func (e Engine) SetUp(ctx context.Context, c run.Conn, t *schema.Table, mayCreate bool) (run.Limits, error) {
	limits, err := readServer(ctx, c)
	if err != nil {
		return limits, err
	}
	create := func() error {
		_, err := c.Exec(ctx, run.SQL(e.DDL(t)[0]))
		if err != nil && e.Classify(err) == fault.Refused {
			return t.Problem("is missing or has no grants, and cannot be created; grant CREATE, or run the statements from inkanstore.DDL and grant SELECT, INSERT, UPDATE and DELETE: %w", err)
		}
		return err
	}
	if !mayCreate {
		create = nil
	}
	columns, err := t.Columns(ctx, c, run.SQL("SELECT column_name, CONCAT_WS(' ', column_type, character_set_name), is_nullable = 'YES', "+
		"is_nullable = 'YES' OR column_default IS NOT NULL OR LENGTH(extra) > 0, extra LIKE '%auto_increment%' "+
		"FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = ?", t.Name), create)
	if err == nil {
		err = checkStorage(ctx, c, t)
	}
	if err == nil {
		err = checkGrants(ctx, c, t)
	}
	if err == nil {
		limits.ASCII, err = checkColumns(t, columns)
	}
	if err == nil {
		err = checkIndexes(ctx, c, t)
	}
	return limits, err
}

func checkStorage(ctx context.Context, c run.Conn, t *schema.Table) error {
	var storage string
	_, err := c.Row(ctx, run.SQL("SELECT COALESCE(engine, 'a view') FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = ?", t.Name), &storage)
	if err == nil && !strings.EqualFold(storage, "InnoDB") {
		return t.Problem("is %s, which has no row locks or transactions; make it ENGINE=InnoDB", storage)
	}
	return err
}

// checkGrants prepares, for each privilege, a statement that needs it.
func checkGrants(ctx context.Context, c run.Conn, t *schema.Table) error {
	table, key := schema.Quote(t.Name), schema.Quote(t.Primary.DBName)
	for _, query := range []string{
		"SELECT * FROM " + table + " WHERE " + key + " = ?",
		"INSERT INTO " + table + " (" + key + ") VALUES (?)",
		"UPDATE " + table + " SET " + key + " = " + key + " WHERE " + key + " = ?",
		"DELETE FROM " + table + " WHERE " + key + " = ?",
	} {
		err := c.Prepare(ctx, run.SQL(query, 0))
		if grant, _, _ := strings.Cut(query, " "); denied(err) {
			return t.Problem("needs a grant: GRANT %s ON %s TO this user: %w", grant, t.Name, err)
		}
		// Any other refusal is for checkColumns to name.
		if err != nil && !c.Class(err).Answered() {
			return err
		}
	}
	return nil
}

// checkColumns lets inkan's messages table pass in a database whose default
// charset is not utf8mb4, and reports that.
func checkColumns(t *schema.Table, columns map[string]schema.Column) (narrow bool, _ error) {
	err := t.Check(columns, func(field *gormschema.Field, col schema.Column) bool {
		fits := types[field.GORMDataType].usable.MatchString(col.Kind)
		if !fits && field.DBName == "m" && strings.HasPrefix(col.Kind, "longtext ") {
			narrow, fits = true, true
		}
		return fits
	}, define)
	for name, col := range columns {
		if err == nil && col.Counter {
			err = t.Problem("has an AUTO_INCREMENT column of its own, %s, which displaces the LAST_INSERT_ID that carries counts and tokens; drop it", name)
		}
	}
	return narrow, err
}

func checkIndexes(ctx context.Context, c run.Conn, t *schema.Table) error {
	found := map[string]schema.Index{}
	err := c.Each(ctx, run.SQL("SELECT index_name, non_unique = 0, IF(sub_part IS NULL, COALESCE(column_name, '?'), 'a prefix') "+
		"FROM information_schema.statistics WHERE table_schema = DATABASE() AND table_name = ? ORDER BY index_name, seq_in_index", t.Name),
		func(rows *sql.Rows) error {
			var ix schema.Index
			var column string
			err := rows.Scan(&ix.Name, &ix.Unique, &column)
			ix.Columns = append(found[ix.Name].Columns, strings.ToLower(column)) //nolint:gocritic // It replaces that one.
			found[ix.Name] = ix
			return err
		})
	if err != nil {
		return err
	}
	if !slices.Equal(found["PRIMARY"].Columns, []string{t.Primary.DBName}) {
		return t.Problem("needs PRIMARY KEY (%s)", t.Primary.DBName)
	}
	for _, want := range t.Indexes {
		if got := found[want.Name]; got.Unique != want.Unique || !slices.Equal(got.Columns, want.Columns) {
			return t.Problem("needs %s %s %s", want.Kind(), want.Name, want.List())
		}
	}
	return nil
}
