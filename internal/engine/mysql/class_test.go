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

	"github.com/inkanstore/inkanstore/internal/fault"
)

func answer(number uint16) error { return &mysql.MySQLError{Number: number} }

func TestClassify(t *testing.T) {
	for want, errs := range map[fault.Class][]error{
		fault.Other: {
			driver.ErrBadConn, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED},
			&net.OpError{Op: "dial", Err: context.DeadlineExceeded}, errors.New("a driver's own words"), answer(1040), answer(1290),
		},
		// A server's message may quote a user's text, so only its number counts.
		fault.Refused:  {answer(1146), answer(1062), answer(1292), answer(1690), &mysql.MySQLError{Number: 1366, Message: "'Deadlock found'"}},
		fault.Conflict: {answer(1213), answer(1020), answer(3101), raced(answer(1690))},
		fault.Held:     {answer(1205), answer(3572), errHeld},
		fault.Crowded:  {answer(1461)},
		fault.Broken: {
			mysql.ErrInvalidConn, io.ErrUnexpectedEOF, context.Canceled, context.DeadlineExceeded,
			&net.OpError{Op: "read", Err: syscall.ECONNRESET}, answer(1053), answer(1180), answer(1317), answer(1927), answer(2013),
		},
	} {
		assert.Equal(t, want != fault.Other && want != fault.Crowded && want != fault.Broken, want.Answered())
		for _, err := range errs {
			assert.Equal(t, want, Engine{}.Classify(err), "%v", err)
			assert.Equal(t, want, Engine{}.Classify(Engine{}.Scrub(fmt.Errorf("wrapped: %w", err))), "%v, wrapped and scrubbed", err)
		}
	}
}

func TestDenied(t *testing.T) {
	assert.True(t, denied(answer(1142)))
	assert.True(t, denied(fmt.Errorf("wrapped: %w", answer(1143))))
	assert.False(t, denied(answer(1146)))
	assert.False(t, denied(nil))
}
