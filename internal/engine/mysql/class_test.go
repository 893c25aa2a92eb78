package mysql

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
)

func server(number uint16) error { return &mysql.MySQLError{Number: number} }

func TestClassify(t *testing.T) {
	for want, errs := range map[Class][]error{
		Other: {
			driver.ErrBadConn, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED},
			&net.OpError{Op: "dial", Err: context.DeadlineExceeded}, errors.New("no such table: inkan_store"), server(1040), server(1290),
		},
		// A server's message may quote a user's text, so only its number counts.
		Refused:   {server(1146), &mysql.MySQLError{Number: 1366, Message: "'database is locked'"}},
		Deadlock:  {server(1213), server(1020), server(3101)},
		RowLocked: {server(1205), server(3572)},
		Duplicate: {server(1062), errors.New("constraint failed: UNIQUE constraint failed: inkan_store.k (1555)")},
		BadNumber: {server(1292), server(1690), errors.New("SQL logic error: integer overflow (1)")},
		Crowded:   {server(1461)},
		Busy:      {errors.New("database is locked (5) (SQLITE_BUSY)"), errors.New("database table is locked: database is deadlocked (6)")},
		TableBusy: {errors.New("database table is locked: inkan_store"), errors.New("database schema is locked: main")},
		Broken: {
			mysql.ErrInvalidConn, io.ErrUnexpectedEOF, context.Canceled, context.DeadlineExceeded,
			&net.OpError{Op: "read", Err: syscall.ECONNRESET}, server(1053), server(1180), server(1317), server(1927), server(2013),
		},
	} {
		assert.Equal(t, want != Other && want != Crowded && want != Broken, want.Answered())
		for _, err := range errs {
			assert.Equal(t, want, Classify(err), "%v", err)
			assert.Equal(t, want, Classify(Scrub(fmt.Errorf("wrapped: %w", err))), "%v, wrapped and scrubbed", err)
		}
	}
}

func TestDenied(t *testing.T) {
	assert.True(t, Denied(server(1142)))
	assert.True(t, Denied(fmt.Errorf("wrapped: %w", server(1143))))
	assert.False(t, Denied(server(1146)))
	assert.False(t, Denied(nil))
}
