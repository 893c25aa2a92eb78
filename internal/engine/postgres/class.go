package postgres

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/inkanstore/inkanstore/internal/fault"
)

// serverError is what the errors of pgx and lib/pq have in common.
type serverError interface {
	error
	SQLState() string
}

const lockNotAvailable = "55P03"

// heldError is what the server would say after waiting for the row.
type heldError struct{}

func (heldError) Error() string {
	return "inkanstore: timed out waiting for a row that a transaction holds (SQLSTATE 55P03)"
}
func (heldError) SQLState() string { return lockNotAvailable }

var errHeld error = heldError{}

// classes is by SQLSTATE, or by its first two characters.
var classes = map[string]fault.Class{
	"40001":          fault.Conflict, // a serialization failure
	"40P01":          fault.Conflict, // a deadlock
	lockNotAvailable: fault.Held,
	"25006":          fault.Other,  // read-only
	"28":             fault.Other,  // the login was refused
	"53":             fault.Other,  // out of connections, memory or disk
	"57014":          fault.Other,  // cancelled, which a commit cannot be
	"57P03":          fault.Other,  // starting up
	"25P03":          fault.Stale,  // idle in a transaction for too long
	"57P05":          fault.Stale,  // idle_session_timeout
	"08":             fault.Broken, // PgBouncer's errors too
	"25P04":          fault.Broken, // transaction_timeout
	"40003":          fault.Broken, // completion unknown
	"57":             fault.Broken, // shutting down, or terminated
	"58":             fault.Broken, // the disk failed, perhaps in the commit
}

func stateOf(err error) string {
	var server serverError
	if errors.As(err, &server) && len(server.SQLState()) == 5 {
		return server.SQLState()
	}
	return ""
}

func isHeld(err error) bool { return err != nil && stateOf(err) == lockNotAvailable }

// Classify implements [run.Dialect].
func (Engine) Classify(err error) fault.Class {
	if state := stateOf(err); state != "" {
		for _, key := range []string{state, state[:2]} {
			if class, ok := classes[key]; ok {
				return class
			}
		}
		return fault.Refused
	}
	if errors.Is(err, driver.ErrBadConn) { // lib/pq says so even after it has sent the statement
		return fault.Broken
	}
	return fault.OfLink(err)
}

// Scrub returns a new error of the driver's own type, with only the fields that
// hold no data. Others, such as Detail and Where, quote keys and whole rows.
func (Engine) Scrub(err error) error {
	var server serverError
	if !errors.As(err, &server) {
		return err
	}
	found := reflect.ValueOf(server)
	if found.Kind() != reflect.Pointer || found.Elem().Kind() != reflect.Struct {
		return err
	}
	clean := reflect.New(found.Elem().Type())
	for _, name := range []string{
		"Severity", "SeverityUnlocalized", "Code", "Message",
		"SchemaName", "TableName", "ColumnName", "ConstraintName", // pgx
		"Schema", "Table", "Column", "Constraint", // lib/pq
	} {
		if field := clean.Elem().FieldByName(name); field.Kind() == reflect.String {
			text := found.Elem().FieldByName(name).String()
			if name == "Message" {
				text = scrubMessage(stateOf(err), text, found.Elem().FieldByName("Routine").String())
			}
			field.SetString(text)
		}
	}
	err = clean.Interface().(error)                                  //nolint:forcetypeassert // It has server's type.
	if state := stateOf(err); state == "26000" || state == "42P05" { // a prepared statement is missing, or there already
		return fmt.Errorf("%w; behind a pooler such as PgBouncer, put default_query_exec_mode=exec in the DSN", err)
	}
	return err
}

// scrubMessage cuts a message at its first quotation mark, in any of the
// server's languages, unless its kind of error quotes only names.
func scrubMessage(state, message, routine string) string {
	// A trigger's own words may hold a value without quotes, under any code.
	if (routine == "exec_stmt_raise" || strings.HasPrefix(state, "P0")) && message != staleSnapshot {
		return "a function in the database raised an error: '…'"
	}
	for _, namesOnly := range []string{"08", "23", "25", "26", "28", "3D", "3F", "40", "425", "427", "42P", "53", "55", "57"} {
		if strings.HasPrefix(state, namesOnly) {
			return message
		}
	}
	if at := strings.IndexAny(message, `"'«»„“`); at >= 0 {
		return message[:at] + "'…'"
	}
	return message
}
