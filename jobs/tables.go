package jobs

import (
	"cmp"
	"fmt"
	"regexp"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/queue"
)

// validTable leaves room for the second table's suffix.
var validTable = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,56}$`)

// tableName follows the name of the plugin's own table, so that two plugins that
// share no keys share no jobs.
func (c *config) tableName(storeTable string) (string, error) {
	name := queue.DefaultName
	if storeTable != (inkanstore.StoreEntry{}).TableName() {
		name = storeTable + "_jobs"
	}
	if name = cmp.Or(c.tableOption, name); !validTable.MatchString(name) {
		return "", fmt.Errorf("%w: the table's name %q does not match %s; choose one with jobs.WithTable", ErrInvalid, name, validTable)
	}
	return name, nil
}

// Migration is one step in the history of the package's tables.
type Migration struct {
	// Version counts from 1.
	Version    int
	Statements []string
}

// Migrations returns each step that makes the package's tables, for teams that
// keep numbered SQL files. A step never changes once it is released. The dialect is
// as for [inkanstore.DDL], and of the options only [WithTable] counts.
func Migrations(dialect string, opts ...Option) ([]Migration, error) {
	c, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	name, err := c.tableName(inkanstore.StoreEntry{}.TableName())
	if err != nil {
		return nil, err
	}
	engine, err := core.EngineFor(dialect)
	if err != nil {
		return nil, err
	}
	steps, err := queue.Migrations(engine, name)
	migrations := make([]Migration, len(steps))
	for i, statements := range steps {
		migrations[i] = Migration{Version: i + 1, Statements: statements}
	}
	return migrations, err
}

// DDL returns the statements of all [Migrations], in order. It needs no database.
func DDL(dialect string, opts ...Option) (statements []string, err error) {
	migrations, err := Migrations(dialect, opts...)
	for _, migration := range migrations {
		statements = append(statements, migration.Statements...)
	}
	return statements, err
}
