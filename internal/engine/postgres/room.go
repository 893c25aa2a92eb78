package postgres

import (
	"context"
	"errors"
	"slices"
	"strings"

	gormschema "gorm.io/gorm/schema"

	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/schema"
)

// Once a table of a few pages has been analyzed, the planner scans it for each
// key. The server keeps that plan until it next analyzes the table, which may be
// thousands of times larger by then. But the planner goes by the size of the
// file, empty pages included, and from leastPages up it takes the index.
const (
	leastPages = 64
	// fillersPerPage is how many fit, with a text that is just too short to be compressed.
	fillersPerPage = 3
	fillerText     = "repeat(' ', 1500)"
)

// fillers has a value of each type that no other row is likely to have.
var fillers = map[gormschema.DataType]string{
	schema.Key:      "uuid_send(gen_random_uuid())",
	schema.Text:     "''",
	schema.Time:     now,
	gormschema.Int:  "(random() * -1e15)::bigint",
	gormschema.Uint: "(random() * -1e15)::bigint",
}

var errRollBack = errors.New("rolled back on purpose")

// makeRoom grows a small table, given by its full name, by inserting rows and
// rolling them back. It leaves one that a vacuum would shrink again. The plugin
// works without the room, so a failure, as from a trigger, is not reported.
func makeRoom(ctx context.Context, c run.Conn, t *schema.Table, name string) {
	small, _ := c.Row(ctx, run.SQL("SELECT true FROM pg_class, pg_options_to_table(reloptions) WHERE oid = $1::text::regclass "+
		"AND CASE WHEN option_name = 'vacuum_truncate' THEN NOT option_value::bool END "+
		"AND pg_relation_size(oid) / current_setting('block_size')::int < $2", name, leastPages), new(bool))
	var columns, values []string
	for _, field := range t.Fields {
		columns, values = append(columns, field.DBName), append(values, fillers[field.GORMDataType])
	}
	text := slices.Index(values, fillers[schema.Text])
	if !small || text < 0 {
		return
	}
	values[text] = fillerText
	insert := "INSERT INTO " + name + " (" + quotes.Quote(columns...) + ") SELECT " + strings.Join(values, ", ") + " FROM generate_series(1, $1::int)"
	_ = briefly(ctx, c, func(ctx context.Context, c run.Conn) error {
		_, _ = c.Exec(ctx, run.SQL(insert, leastPages*fillersPerPage))
		return errRollBack
	})
}
