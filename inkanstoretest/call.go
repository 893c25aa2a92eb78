package inkanstoretest

import (
	"bytes"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/DATA-DOG/go-sqlmock"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/codec"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/engine/mock"
	"github.com/inkanstore/inkanstore/internal/once"
)

// Call is an expected call. It accepts any value and any TTL until it is told
// otherwise. Asking for one that the call does not send fails the test.
type Call struct {
	mock       *Mock
	name       string
	value, ttl []*argument
	fail       func(error)
}

// open stands, among a statement's arguments, for one that the test leaves open.
type open int

const (
	anything open = iota
	anyValue
	anyTTL
	// anyPeriod is a TTL that RunOnce has shortened.
	anyPeriod
)

// WithValue expects a value or message that has the same JSON, in any order of
// fields. For a lock, it is the [inkanstore.LockMetadata].
func (c *Call) WithValue(value any) *Call {
	c.mock.t.Helper()
	return c.narrow("value", c.value, c.mock.encode(value))
}

// WithTTL expects that TTL, to the millisecond. 0 is no expiry.
func (c *Call) WithTTL(ttl time.Duration) *Call {
	c.mock.t.Helper()
	return c.narrow("TTL", c.ttl, engine.Micros(ttl))
}

// WillReturnError makes the database answer with err in place of the result.
// The call then fails with an error that matches it, so the plugin's own errors
// will do too, such as [inkanstore.ErrOutcomeUnknown]. What the plugin would
// retry, it retries: a deadlock outside a transaction needs another expectation.
func (c *Call) WillReturnError(err error) {
	c.mock.t.Helper()
	switch {
	case err == nil:
		c.mock.t.Fatalf("inkanstoretest: WillReturnError needs an error")
	case errors.Is(err, driver.ErrBadConn):
		c.mock.t.Fatalf("inkanstoretest: driver.ErrBadConn would cost sqlmock its only connection; use mysql.ErrInvalidConn")
	}
	c.fail(err)
}

func (c *Call) narrow(what string, args []*argument, want any) *Call {
	c.mock.t.Helper()
	if len(args) == 0 {
		c.mock.t.Fatalf("inkanstoretest: this %q sends no %s to check", c.name, what)
	}
	for _, arg := range args {
		arg.want, arg.checked = want, true
	}
	return c
}

// newCall returns a Call, and the matchers for its statement's arguments.
func (m *Mock) newCall(name string, args []any) (c *Call, matchers []driver.Value) {
	c = &Call{mock: m, name: name}
	for _, want := range args {
		kind, isOpen := want.(open)
		arg := &argument{call: c, want: want, checked: !isOpen, period: kind == anyPeriod}
		if matchers = append(matchers, arg); kind == anyValue {
			c.value = append(c.value, arg)
		} else if kind != anything {
			c.ttl = append(c.ttl, arg)
		}
	}
	return c, matchers
}

// read expects a statement that selects those rows.
func (m *Mock) read(name string, args []any, rows ...[]driver.Value) *Call {
	reply := sqlmock.NewRows(nil)
	if len(rows) > 0 {
		reply = sqlmock.NewRows(make([]string, len(rows[0]))).AddRows(rows...)
	}
	c, matchers := m.newCall(name, args)
	e := m.ExpectQuery(mock.SQL(name)).WithArgs(matchers...).WillReturnRows(reply)
	c.fail = func(err error) { e.WillReturnError(err) }
	return c
}

// write expects a statement whose result is n.
func (m *Mock) write(name string, n int64, args ...any) *Call {
	c, matchers := m.newCall(name, args)
	e := m.ExpectExec(mock.SQL(name)).WithArgs(matchers...).WillReturnResult(sqlmock.NewResult(n, 1))
	c.fail = func(err error) { e.WillReturnError(err) }
	return c
}

// oneIf is the result of a write that did or did not have its effect.
func oneIf(done bool) int64 {
	if done {
		return 1
	}
	return 0
}

func (m *Mock) encode(value any) []byte {
	m.t.Helper()
	if _, missing := value.(absence); missing {
		m.t.Fatalf("inkanstoretest: Missing is no value here")
	}
	raw, err := codec.Encode(value, inkanstore.MaxValueSize)
	must(m.t, "an expectation", err)
	return raw
}

// argument is a [sqlmock.Argument] that follows what its Call is told later.
type argument struct {
	call            *Call
	want            any
	checked, period bool
}

// String describes what is expected.
func (a *argument) String() string {
	if !a.checked {
		return "anything"
	}
	return describe(a.want)
}

func (a *argument) Match(value driver.Value) bool {
	if !a.checked || describe(a.want) == describe(value) || (a.period && isLeftOf(a.want, value)) {
		return true
	}
	mismatch := fmt.Sprintf("%q sent %s, not %s", a.call.name, describe(value), a)
	a.call.mock.mismatch.Store(&mismatch)
	return false
}

// isLeftOf reports whether ttl is what RunOnce leaves of period after a test's
// function, which is given ten seconds. Both are in microseconds.
func isLeftOf(period, ttl any) bool {
	whole, _ := period.(int64)
	got, _ := ttl.(int64)
	left := func(took time.Duration) int64 {
		return once.Left(time.Duration(whole)*time.Microsecond, took).Microseconds()
	}
	return whole > 0 && got >= left(10*time.Second) && got <= left(-time.Millisecond)
}

// describe spells an argument for people, and JSON with its fields in order.
func describe(arg any) string {
	switch arg := arg.(type) {
	case string:
		return fmt.Sprintf("%q", arg)
	case []byte:
		var value any
		decoder := json.NewDecoder(bytes.NewReader(arg))
		decoder.UseNumber() // as float64, large numbers that differ would match
		if decoder.Decode(&value) == nil {
			arg, _ = json.Marshal(value) // what was decoded can be encoded
		}
		return string(arg)
	case nil:
		return "no TTL"
	default:
		return fmt.Sprint(arg)
	}
}
