package mysql

import (
	"errors"
	"slices"

	"github.com/go-sql-driver/mysql"

	"github.com/inkanstore/inkanstore/internal/fault"
)

var (
	// errHeld is what the server would say after waiting for the row.
	errHeld = &mysql.MySQLError{Number: 1205, SQLState: [5]byte([]byte("HY000")), Message: "Lock wait timeout exceeded; try restarting transaction"}
	// errRaced is a key that was missing when it was read, and is there now.
	errRaced = errors.New("inkanstore: another process keeps creating the same keys")
)

var classes = map[uint16]fault.Class{
	1213: fault.Conflict, // a deadlock
	1020: fault.Conflict, // MariaDB's snapshot isolation
	3101: fault.Conflict, // Group Replication rolled the commit back
	1205: fault.Held,
	3572: fault.Held,
	1461: fault.Crowded,
	1040: fault.Other, // 1040 to 1836: out of connections, or read-only
	1203: fault.Other,
	1226: fault.Other,
	1290: fault.Other,
	1836: fault.Other,
	1053: fault.Broken, // shutting down
	1158: fault.Broken, // 1158 to 1161: network errors
	1159: fault.Broken,
	1160: fault.Broken,
	1161: fault.Broken,
	1180: fault.Broken, // error during COMMIT
	1317: fault.Broken, // KILL, which can land during the commit
	1927: fault.Broken, // KILL on MariaDB
	2006: fault.Broken, // 2006 and 2013: a proxy lost the server
	2013: fault.Broken,
	3100: fault.Broken, // a replication hook failed, perhaps after the group had the write
	4031: fault.Broken, // idle for too long
}

// Classify implements [run.Dialect].
func (Engine) Classify(err error) fault.Class {
	var server *mysql.MySQLError
	if errors.As(err, &server) {
		if class, ok := classes[server.Number]; ok {
			return class
		}
		return fault.Refused
	}
	if errors.Is(err, errRaced) {
		return fault.Conflict
	}
	for _, cut := range []error{mysql.ErrInvalidConn, mysql.ErrMalformPkt, mysql.ErrPktSync, mysql.ErrPktSyncMul} {
		if errors.Is(err, cut) {
			return fault.Broken
		}
	}
	return fault.OfLink(err)
}

func numbered(err error, numbers ...uint16) bool {
	var server *mysql.MySQLError
	return err != nil && errors.As(err, &server) && slices.Contains(numbers, server.Number)
}

func isHeld(err error) bool { return numbered(err, 1205, 3572) }

// badNumber is an overflow, as from assertNot, or arithmetic on text.
func badNumber(err error) bool { return numbered(err, 1292, 1690) }

// denied is a missing privilege on a table or column.
func denied(err error) bool { return numbered(err, 1142, 1143) }

// raced explains the failure of an upsert that asserts that new rows are new.
func raced(err error) error {
	if badNumber(err) {
		return errRaced
	}
	return err
}
