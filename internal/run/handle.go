package run

import (
	"database/sql"
	"fmt"
	"reflect"

	"gorm.io/gorm"
)

// InTx reports whether a GORM handle is in a transaction, or may be.
func InTx(db *gorm.DB) bool {
	tx, err := transaction(db)
	return tx != nil || err != nil
}

// transaction returns the one that a handle is in, or nil. A Commit method is
// no proof of one: gorm.io/sharding wraps the pool itself in a type that has it.
func transaction(db *gorm.DB) (gorm.ConnPool, error) {
	if _, commits := db.Statement.ConnPool.(gorm.TxCommitter); !commits {
		return nil, nil //nolint:nilnil // No transaction.
	}
	conn := unwrap(db.Statement.ConnPool)
	if tx, ok := conn.(*sql.Tx); ok && tx != nil {
		return tx, nil
	} else if ok {
		return nil, fmt.Errorf("inkanstore: the transaction failed to begin: %w", gorm.ErrInvalidTransaction)
	}
	switch {
	case wraps(reflect.ValueOf(conn), reflect.TypeFor[*sql.Tx](), maxWrappers):
		return conn, nil
	case wraps(reflect.ValueOf(conn), reflect.TypeFor[*sql.DB](), maxWrappers):
		return nil, nil //nolint:nilnil // No transaction.
	}
	return nil, fmt.Errorf("inkanstore: cannot tell whether a %T is a transaction; use a handle whose ConnPool has its *sql.Tx in a field: %w",
		conn, gorm.ErrInvalidTransaction)
}

const maxWrappers = 16

// wraps reports whether v leads to a value of the wanted type, through fields
// that are connections themselves.
func wraps(v reflect.Value, want reflect.Type, depth int) bool {
	for v.Kind() == reflect.Interface || v.Kind() == reflect.Pointer {
		if v.Type() == want {
			return !v.IsNil()
		}
		if v = v.Elem(); v.IsValid() && v.Type().PkgPath() == want.Elem().PkgPath() {
			return false // the other of the two
		}
	}
	if v.Kind() != reflect.Struct || depth == 0 {
		return false
	}
	pool := reflect.TypeFor[gorm.ConnPool]()
	for i := range v.NumField() {
		field := v.Field(i)
		if (field.Type().Implements(pool) || reflect.PointerTo(field.Type()).Implements(pool)) && wraps(field, want, depth-1) {
			return true
		}
	}
	return false
}

// unwrap goes past PrepareStmt's cache, which can deadlock on a full pool and
// hands one caller's timeout to others.
func unwrap(conn gorm.ConnPool) gorm.ConnPool {
	for {
		switch wrapper := conn.(type) {
		case *gorm.PreparedStmtDB:
			conn = wrapper.ConnPool
		case *gorm.PreparedStmtTX:
			conn = wrapper.Tx
		default:
			return conn
		}
	}
}
