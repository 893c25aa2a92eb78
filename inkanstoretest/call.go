package inkanstoretest

import (
	"bytes"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/DATA-DOG/go-sqlmock"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/codec"
	"github.com/inkanstore/inkanstore/internal/dialect"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Call is an expected call. It accepts any value and any TTL until it is told
// otherwise. Asking for one that the call does not send fails the test.
type Call struct {
	mock  *Mock
	build func(inputs) dialect.Stmt
	// The statement is built from two sets of inputs, which agree only in what
	// the test has given. An argument that comes out the same from both is
	// checked, so this package need not know which argument is which.
	a, b inputs
	fail func(error)
}

// inputs are the parts of a statement that a test may leave open.
type inputs struct {
	value []byte
	ttl   time.Duration
	// number and text stand for what is never checked, such as a lock's owner.
	number int64
	text   string
}

// WithValue expects a value or message that has the same JSON, in any order of
// fields. For a lock, it is the [inkanstore.LockMetadata].
func (c *Call) WithValue(value any) *Call {
	c.mock.t.Helper()
	raw := c.mock.encode(value)
	return c.narrow("value", func(in *inputs) { in.value = raw })
}

// WithTTL expects that TTL, to the millisecond. 0 is no expiry.
func (c *Call) WithTTL(ttl time.Duration) *Call {
	c.mock.t.Helper()
	return c.narrow("TTL", func(in *inputs) { in.ttl = ttl })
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

var anyA, anyB = inputs{[]byte("1"), time.Second, 1, "1"}, inputs{[]byte("2"), time.Hour, 2, "2"}

// narrow makes both sets of inputs agree in what give sets.
func (c *Call) narrow(what string, give func(*inputs)) *Call {
	c.mock.t.Helper()
	// Whatever is given, it differs from anyA's or from anyB's.
	changes := func(in inputs) bool {
		before := c.build(in).Args
		give(&in)
		return !reflect.DeepEqual(before, c.build(in).Args)
	}
	if !changes(anyA) && !changes(anyB) {
		c.mock.t.Fatalf("inkanstoretest: this %q sends no %s to check", c.build(anyA).Name, what)
	}
	give(&c.a)
	give(&c.b)
	return c
}

// newCall returns a Call, and the matchers for its statement's arguments. To
// sqlmock, none at all means any.
func (m *Mock) newCall(build func(inputs) dialect.Stmt) (c *Call, args []driver.Value) {
	c = &Call{mock: m, build: build, a: anyA, b: anyB}
	for i := range build(anyA).Args {
		args = append(args, argument{c, i})
	}
	return c, args
}

// read expects a statement that selects those rows.
func (m *Mock) read(build func(inputs) dialect.Stmt, rows ...[]driver.Value) *Call {
	reply := sqlmock.NewRows(nil)
	if len(rows) > 0 {
		reply = sqlmock.NewRows(make([]string, len(rows[0]))).AddRows(rows...)
	}
	c, args := m.newCall(build)
	e := m.ExpectQuery(run.MockSQL(build(anyA).Name)).WithArgs(args...).WillReturnRows(reply)
	c.fail = func(err error) { e.WillReturnError(err) }
	return c
}

// write expects a statement whose result is n.
func (m *Mock) write(build func(inputs) dialect.Stmt, n int64) *Call {
	st := build(anyA)
	result := sqlmock.NewResult(0, n)
	switch st.Reply {
	case dialect.Returned:
		return m.read(build, []driver.Value{n})
	case dialect.InsertID:
		result = sqlmock.NewResult(n, 1)
	case dialect.Affected:
	}
	c, args := m.newCall(build)
	e := m.ExpectExec(run.MockSQL(st.Name)).WithArgs(args...).WillReturnResult(result)
	c.fail = func(err error) { e.WillReturnError(err) }
	return c
}

// exactly is the builder of a statement that leaves nothing open.
func exactly(st dialect.Stmt) func(inputs) dialect.Stmt {
	return func(inputs) dialect.Stmt { return st }
}

// rowsIf is the result of a write that did or did not change its row.
func rowsIf(changed bool) int64 {
	if changed {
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
	call  *Call
	index int
}

const anything = "anything"

// String describes what is expected.
func (a argument) String() string {
	want := describe(a.call.build(a.call.a).Args[a.index])
	if want != describe(a.call.build(a.call.b).Args[a.index]) {
		return anything
	}
	return want
}

func (a argument) Match(value driver.Value) bool {
	want, got := a.String(), describe(value)
	if want == anything || want == got {
		return true
	}
	mismatch := fmt.Sprintf("%q sent %s, not %s", a.call.build(anyA).Name, got, want)
	a.call.mock.mismatch.Store(&mismatch)
	return false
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
