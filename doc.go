// Package inkanstore is a GORM plugin that gives an app a key-value store with
// expiry, publish/subscribe and named locks on the MySQL, MariaDB, PostgreSQL
// or SQLite database that it already has. All three work together with the app's own
// transactions.
//
//	plugin := inkanstore.New()
//	if err := db.Use(plugin); err != nil { ... }
//	defer plugin.Close()
//
//	store := inkanstore.From(db)
//
// No key, lock name, value or message ever appears in an error, in GORM's log
// or in a trace.
package inkanstore
