package inkanstore

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	gormschema "gorm.io/gorm/schema"
	"gorm.io/plugin/dbresolver"

	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
)

// Observer is told of each operation when it ends, and of each background
// failure. It is called from many goroutines at once, and should be quick.
type Observer func(context.Context, Observation)

// Observation describes an operation. It never holds a key, name or value.
type Observation struct {
	// Operation is the method's name in snake case, such as "get" or "wait_lock".
	// A sliding rate limit's request is "meter". In the background it is "sweep",
	// "poll", "renew", "wait", "claim", "unlock" or "cache_store".
	Operation string
	// Namespace is the view's namespaces joined by "/", or "".
	Namespace string
	// Background is set for a failure that no call returned.
	Background bool
	// Waited is how much of Duration went on waiting for a lock, or for another
	// caller's load of the same key.
	Waited time.Duration
	// Duration is how long the call took.
	Duration time.Duration
	// Outcome sums up the result, for use as a label.
	Outcome Outcome
	// Err is the error, if there was one.
	Err error
}

// Outcome is how an operation ended.
type Outcome string

const (
	// OutcomeOK is a call that did what it was asked.
	OutcomeOK Outcome = "ok"
	// OutcomeMiss is a key that was not found or not added, a count that a
	// condition or a limit refused, work that had been done already, or a lock that
	// was taken or not had in time.
	OutcomeMiss Outcome = "miss"
	// OutcomeError is any other error.
	OutcomeError Outcome = "error"
)

// tell passes a call on to the observer.
func (observer Observer) tell(ctx context.Context, call core.Call) {
	outcome := OutcomeOK
	switch err := call.Err; {
	case errors.Is(err, ErrLockTaken), errors.Is(err, ErrTimeout), err == nil && !call.OK:
		outcome = OutcomeMiss
	case err != nil:
		outcome = OutcomeError
	}
	observer(ctx, Observation{
		Operation: call.Operation, Namespace: call.Namespace, Background: call.Background,
		Waited: call.Waited, Duration: call.Duration, Outcome: outcome, Err: call.Err,
	})
}

// registerHooks makes the models behave when the app queries them itself.
func (p *Plugin) registerHooks(db *gorm.DB, engine engine.Engine) error {
	const name = pluginName + ":models"
	route := func(db *gorm.DB) { p.routeModel(db.Statement) }
	scope := func(db *gorm.DB) { p.scopeModel(db.Statement, engine) }
	query := func(db *gorm.DB) {
		if p.scopeModel(db.Statement, engine) {
			selectTimesAsText(db.Statement, engine)
		}
	}
	// Here the destination is not known yet, so only whole rows are taken to be models.
	row := func(db *gorm.DB) {
		if p.scopeModel(db.Statement, engine) && len(db.Statement.Selects) == 0 {
			selectTimesAsText(db.Statement, engine)
		}
	}
	callbacks := db.Callback()
	// The pool must be settled before GORM begins a transaction on it.
	const begin = "gorm:begin_transaction"
	return errors.Join(
		callbacks.Create().Before(firstOf(callbacks.Create().Get, begin, "gorm:before_create")).Register(name, route),
		callbacks.Update().Before(firstOf(callbacks.Update().Get, begin, "gorm:setup_reflect_value")).Register(name, scope),
		callbacks.Delete().Before(firstOf(callbacks.Delete().Get, begin, "gorm:before_delete")).Register(name, scope),
		callbacks.Query().Before("gorm:query").Register(name, query),
		callbacks.Row().Before("gorm:row").Register(name, row),
	)
}

// firstOf returns the callback's name if it is registered, and else the next
// one's. SkipDefaultTransaction leaves out the one that begins a transaction.
func firstOf(get func(string) func(*gorm.DB), name, next string) string {
	if get(name) != nil {
		return name
	}
	return next
}

// routeModel sends a statement on one of our models to the configured table, on
// the primary.
func (p *Plugin) routeModel(stmt *gorm.Statement) (_ core.Table, ours bool) {
	if stmt.Schema == nil || stmt.SQL.Len() > 0 {
		return 0, false
	}
	for t, model := range models {
		if stmt.Schema.ModelType == reflect.TypeOf(model).Elem() {
			if stmt.TableExpr == nil && stmt.Table == model.TableName() {
				stmt.Table = p.config.Tables[t]
			}
			dbresolver.Write.ModifyStatement(stmt)
			return core.Table(t), true
		}
	}
	return 0, false
}

// scopeModel is routeModel for a statement that must see only live rows.
func (p *Plugin) scopeModel(stmt *gorm.Statement, engine engine.Engine) (ours bool) {
	t, ours := p.routeModel(stmt)
	if ours && !stmt.Unscoped {
		hideDead(stmt, engine, t)
	}
	return ours
}

// hideDead leaves out expired and released rows, the way soft delete does.
func hideDead(stmt *gorm.Statement, engine engine.Engine, t core.Table) {
	// GORM knows this mark, and still refuses a write that has no condition but ours.
	const mark = "soft_delete_enabled"
	if _, done := stmt.Clauses[mark]; done || t == core.EventsTable {
		return
	}
	column := func(name string) clause.Column { return clause.Column{Table: clause.CurrentTable, Name: name} }
	live := clause.Expr{SQL: "(? IS NULL OR ? > " + engine.Now() + ")", Vars: []any{column("e"), column("e")}}
	if t == core.LocksTable {
		live = clause.Expr{SQL: "(? <> 0 AND ? > " + engine.Now() + ")", Vars: []any{column("owner"), column("expires")}}
	}
	if c := stmt.Clauses["WHERE"]; c.Expression != nil {
		if where, ok := c.Expression.(clause.Where); ok && len(where.Exprs) > 0 {
			// Grouped, so that an Or of the app's does not get round ours.
			c.Expression = clause.Where{Exprs: []clause.Expression{clause.And(where.Exprs...)}}
			stmt.Clauses["WHERE"] = c
		}
	}
	stmt.AddClause(clause.Where{Exprs: []clause.Expression{live}})
	stmt.Clauses[mark] = clause.Clause{}
}

// selectTimesAsText has a query fetch as text each column that is read into a
// [Time]. A driver would put the digits in the DSN's location, which can change them.
func selectTimesAsText(stmt *gorm.Statement, engine engine.Engine) {
	c := stmt.Clauses["SELECT"]
	// A builder, because GORM has yet to choose the columns.
	c.Builder = func(c clause.Clause, builder clause.Builder) {
		c.Builder = nil
		stmt, _ := builder.(*gorm.Statement) // this one may be a copy of the first
		if selected, ok := c.Expression.(clause.Select); ok && stmt != nil && stmt.Schema != nil {
			columns := plainColumns(stmt, selected.Columns)
			for i, column := range columns {
				if column.Alias == "" && readsIntoTime(stmt, column.Name) {
					columns[i] = clause.Column{Name: engine.TimeAsText(stmt.Quote(column)), Alias: stmt.Quote(column.Name), Raw: true}
					selected.Columns = columns
				}
			}
			c.Expression = selected
		}
		c.Build(builder)
	}
	stmt.Clauses["SELECT"] = c
}

// plainColumns returns the selected columns one by one, where they are given as
// all of the model's or as a list such as "k, e".
func plainColumns(stmt *gorm.Statement, selected []clause.Column) (columns []clause.Column) {
	if len(selected) == 0 {
		for _, name := range stmt.Schema.DBNames {
			columns = append(columns, clause.Column{Table: clause.CurrentTable, Name: name})
		}
	}
	for _, column := range selected {
		var listed []clause.Column
		for name := range strings.SplitSeq(column.Name, ",") {
			listed = append(listed, clause.Column{Name: strings.TrimSpace(name)})
		}
		if column.Raw && !slices.ContainsFunc(listed, func(c clause.Column) bool { return stmt.Schema.FieldsByDBName[c.Name] == nil }) {
			columns = append(columns, listed...)
		} else {
			columns = append(columns, column)
		}
	}
	return columns
}

// readsIntoTime reports whether the query's destination takes a column as a [Time].
func readsIntoTime(stmt *gorm.Statement, column string) bool {
	isTime := func(field *gormschema.Field) bool {
		return field != nil && field.IndirectFieldType == reflect.TypeFor[Time]()
	}
	if stmt.Dest == nil || !isTime(stmt.Schema.FieldsByDBName[column]) {
		return false
	}
	dest := reflect.TypeOf(stmt.Dest)
	for dest.Kind() == reflect.Pointer || dest.Kind() == reflect.Slice || dest.Kind() == reflect.Array {
		dest = dest.Elem()
	}
	if dest == reflect.TypeFor[Time]() || dest.Kind() == reflect.Map { // GORM fills a map by the model's types
		return true
	}
	parsed := gorm.Statement{DB: stmt.DB}
	return dest.Kind() == reflect.Struct && parsed.Parse(stmt.Dest) == nil && isTime(parsed.Schema.LookUpField(column))
}
