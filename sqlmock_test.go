package inkanstore_test

import (
	"context"
	"database/sql/driver"
	"fmt"
	"io"
	"log"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/DATA-DOG/go-sqlmock"
	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/schema"
)

// mockSecret is in every key and value of these tests.
const mockSecret = "s3cr3t"

// Fragments that tell the statements apart, as regular expressions.
const (
	mockGetSQL      = "^SELECT .* FROM `inkan_store` WHERE k = \\? .*UTC_TIMESTAMP"
	mockSetSQL      = "^INSERT INTO `inkan_store` .*UTC_TIMESTAMP.* ON DUPLICATE KEY UPDATE"
	mockCountSQL    = "^INSERT INTO `inkan_store` .*LAST_INSERT_ID.* ON DUPLICATE KEY UPDATE"
	mockEntriesSQL  = "^SELECT k, .* FROM `inkan_store`.* k IN"
	mockLatestSQL   = mockEntriesSQL + ".* FOR UPDATE"
	mockReplaceSQL  = "^UPDATE `inkan_store` SET v ="
	mockTakeOverSQL = "^UPDATE `inkan_locks`.* SET token = .*SKIP LOCKED"
	mockCreateSQL   = "^INSERT INTO `inkan_locks` "
	mockUnlockSQL   = "^UPDATE `inkan_locks`.* SET owner = 0.* owner (IN|=)"
	mockGuardSQL    = "inkan_fence.* LOCK IN SHARE MODE$"
)

var mockDeadlock = &mysqldriver.MySQLError{Number: 1213, Message: "Deadlock found when trying to get lock"}

// mockServer is a plugin that sends its real MySQL statements to sqlmock.
type mockServer struct {
	sqlmock.Sqlmock
	db    *gorm.DB
	store *inkanstore.Store
	log   strings.Builder // GORM's, at its most talkative
	sent  []string
}

// unchecked is an engine that takes the tables on trust.
type unchecked struct{ engine.Engine }

func (unchecked) SetUp(context.Context, run.Conn, *schema.Table, bool) (run.Limits, error) {
	return run.Limits{MaxPacket: 1 << 30}, nil
}

// mockOpen returns a mockServer. When the test ends, it checks that all that was
// expected was sent, and that no SQL and no log line held a key or value.
func mockOpen(t *testing.T, config gorm.Config) *mockServer {
	t.Helper()
	m := &mockServer{}
	pool, mock, err := sqlmock.New(sqlmock.QueryMatcherOption(sqlmock.QueryMatcherFunc(func(want, got string) error {
		m.sent = append(m.sent, got)
		return sqlmock.QueryMatcherRegexp.Match(want, got)
	})))
	require.NoError(t, err)
	pool.SetMaxOpenConns(1)
	config.Logger = logger.New(log.New(&m.log, "", 0), logger.Config{LogLevel: logger.Info})
	m.db, err = gorm.Open(mysql.New(mysql.Config{Conn: pool, SkipInitializeWithVersion: true}), &config)
	require.NoError(t, err)
	plugin := inkanstore.New(inkanstore.WithSweepInterval(0), func(c *core.Config) {
		c.Engine = func(dialect string) (engine.Engine, error) {
			usual, err := core.EngineFor(dialect)
			return unchecked{usual}, err
		}
	})
	require.NoError(t, m.db.Use(plugin))
	m.Sqlmock, m.store = mock, inkanstore.From(m.db)
	t.Cleanup(func() {
		assert.NoError(t, plugin.Close())
		if pool.Stats().OpenConnections > 0 {
			mock.ExpectClose()
		}
		assert.NoError(t, pool.Close())
		assert.NoError(t, mock.ExpectationsWereMet())
		assert.NotContains(t, strings.Join(m.sent, "\n"), mockSecret)
		assert.NotContains(t, m.log.String(), mockSecret)
	})
	return m
}

// exec expects a write that has not been prepared before.
func (m *mockServer) exec(fragment string) *sqlmock.ExpectedExec {
	return m.ExpectPrepare(fragment).ExpectExec().WillReturnResult(sqlmock.NewResult(0, 1))
}

// query expects a read that has not been prepared before, and gives it one value.
func (m *mockServer) query(fragment string, value driver.Value) {
	m.ExpectPrepare(fragment).ExpectQuery().WillReturnRows(mockRow(value))
}

// begin expects the plugin to set a connection up for a transaction of its own.
func (m *mockServer) begin() *sqlmock.ExpectedExec { return m.plain("SET @inkan_idle") }

// end expects it to end with those statements and to restore the connection, and
// returns the first.
func (m *mockServer) end(how string, then ...string) *sqlmock.ExpectedExec {
	first := m.plain(how)
	for _, query := range append(then, "SET SESSION") {
		m.plain(query)
	}
	return first
}

// latest expects a transaction to lock the key, and gives it a value.
func (m *mockServer) latest(value string) *sqlmock.ExpectedQuery {
	return m.ExpectPrepare(mockLatestSQL).ExpectQuery().WillReturnRows(mockEntry(value))
}

func mockEntry(value string) *sqlmock.Rows {
	return sqlmock.NewRows([]string{"k", "v", "left"}).AddRow("inkan:"+mockSecret, value, nil)
}

func (m *mockServer) plain(query string) *sqlmock.ExpectedExec {
	return m.ExpectExec(regexp.QuoteMeta(query)).WillReturnResult(sqlmock.NewResult(0, 0))
}

func (m *mockServer) lock(t *testing.T) *inkanstore.Lease {
	t.Helper()
	m.exec(mockTakeOverSQL).WillReturnResult(sqlmock.NewResult(7, 1))
	lease, err := m.store.Lock(t.Context(), mockSecret)
	require.NoError(t, err)
	return lease
}

// keepGuard has the guard's statement prepared for good. The plugin does that in
// the background after its first use, so this must run under synctest.
func (m *mockServer) keepGuard(t *testing.T, lease *inkanstore.Lease) {
	t.Helper()
	m.ExpectBegin()
	m.query(mockGuardSQL, 7)
	m.ExpectCommit()
	m.ExpectPrepare(mockGuardSQL)
	require.NoError(t, m.db.Transaction(lease.Guard))
	synctest.Wait()
}

func mockRow(value driver.Value) *sqlmock.Rows { return sqlmock.NewRows([]string{"v"}).AddRow(value) }

func mockErr[T any](_ T, err error) error { return err }

// mockCall is a call that takes one statement, with text as its key and value.
type mockCall struct {
	sql string
	do  func(ctx context.Context, s *inkanstore.Store, text string) error
}

func (c mockCall) reads() bool { return strings.HasPrefix(c.sql, "^SELECT") }

// expect expects the statement once it is prepared. It fails if err is set.
func (c mockCall) expect(m *mockServer, err error) {
	if c.reads() {
		m.ExpectQuery(c.sql).WillReturnRows(sqlmock.NewRows(nil)).WillReturnError(err)
	} else {
		m.ExpectExec(c.sql).WillReturnResult(sqlmock.NewResult(7, 1)).WillReturnError(err)
	}
}

var mockCalls = map[string]mockCall{
	"Get": {mockGetSQL, func(ctx context.Context, s *inkanstore.Store, text string) error {
		return mockErr(s.Get(ctx, text, nil))
	}},
	"TTL": {mockEntriesSQL, func(ctx context.Context, s *inkanstore.Store, text string) error {
		_, _, err := s.TTL(ctx, text)
		return err
	}},
	"GetMany": {mockEntriesSQL, func(ctx context.Context, s *inkanstore.Store, text string) error {
		return s.GetMany(ctx, []string{text}, new(map[string]any))
	}},
	"IsLocked": {"^SELECT .* FROM `inkan_locks`.* expires > UTC_TIMESTAMP", func(ctx context.Context, s *inkanstore.Store, text string) error {
		return mockErr(s.IsLocked(ctx, text))
	}},
	"Set": {mockSetSQL, func(ctx context.Context, s *inkanstore.Store, text string) error {
		return s.Set(ctx, text, text, time.Duration(len(text))*time.Second)
	}},
	"SetMany": {mockSetSQL, func(ctx context.Context, s *inkanstore.Store, text string) error {
		return s.SetMany(ctx, map[string]any{text: text}, 0) // the size that stays prepared
	}},
	"Add": {mockCountSQL, func(ctx context.Context, s *inkanstore.Store, text string) error {
		return mockErr(s.Add(ctx, text, text, time.Hour))
	}},
	"Replace": {mockReplaceSQL, func(ctx context.Context, s *inkanstore.Store, text string) error {
		return mockErr(s.Replace(ctx, text, text, time.Hour))
	}},
	"Expire": {"^UPDATE `inkan_store` SET e =", func(ctx context.Context, s *inkanstore.Store, text string) error {
		return mockErr(s.Expire(ctx, text, time.Hour))
	}},
	"Increment": {mockCountSQL, func(ctx context.Context, s *inkanstore.Store, text string) error {
		return mockErr(s.Increment(ctx, text, int64(len(text)), time.Hour))
	}},
	"Delete": {"^DELETE .*`inkan_store`", func(ctx context.Context, s *inkanstore.Store, text string) error {
		return s.Delete(ctx, text)
	}},
	"Publish": {"^INSERT INTO `inkan_events` ", func(ctx context.Context, s *inkanstore.Store, text string) error {
		return s.Publish(ctx, text, text)
	}},
	"Lock": {mockTakeOverSQL, func(ctx context.Context, s *inkanstore.Store, text string) error {
		return mockErr(s.Lock(ctx, text, inkanstore.LockDescription(text), inkanstore.LockMetadata(text)))
	}},
}

// mockEachCall runs a test for each call, on a server that expects it to be prepared once.
func mockEachCall(t *testing.T, config gorm.Config, test func(*testing.T, *mockServer, mockCall)) {
	for name, call := range mockCalls {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				m := mockOpen(t, config)
				m.ExpectPrepare(call.sql)
				test(t, m, call)
			})
		})
	}
}

// mockChain is the text of every error down err's chain.
func mockChain(err error) string {
	text := fmt.Sprintf("%v %#v\n", err, err)
	switch wrapper := err.(type) { //nolint:errorlint // It walks the chain itself.
	case interface{ Unwrap() error }:
		text += mockChain(wrapper.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range wrapper.Unwrap() {
			text += mockChain(inner)
		}
	}
	return text
}

func TestMockACallIsOneKeptStatementWhateverItsData(t *testing.T) {
	mockEachCall(t, gorm.Config{}, func(t *testing.T, m *mockServer, call mockCall) {
		for _, suffix := range []string{"", `'); DROP TABLE x; -- \ ? @a`, strings.Repeat("é", 300)} {
			call.expect(m, nil)
			require.NoError(t, call.do(t.Context(), m.store, mockSecret+suffix))
		}
		for _, query := range m.sent {
			require.Equal(t, m.sent[0], query)
		}
		require.Equal(t, 3, strings.Count(m.log.String(), m.sent[0]), "the log has each statement, with its placeholders")
	})
}

func TestMockKeyValueAndTTLAreParameters(t *testing.T) {
	m := mockOpen(t, gorm.Config{})
	key, value := "inkan:"+mockSecret, []byte(`{"a":"`+mockSecret+`"}`)
	m.exec(mockSetSQL).WithArgs(key, value, 2000) // microseconds, rounded up to a millisecond
	m.ExpectExec(mockSetSQL).WithArgs(key, value, nil).WillReturnResult(sqlmock.NewResult(0, 1))
	for _, ttl := range []time.Duration{time.Millisecond + 1, 0} {
		require.NoError(t, m.store.Set(t.Context(), mockSecret, map[string]string{"a": mockSecret}, ttl))
	}
}

func TestMockRefusedInputSendsNothing(t *testing.T) {
	mockEachCall(t, gorm.Config{}, func(t *testing.T, m *mockServer, call mockCall) {
		require.ErrorIs(t, call.do(t.Context(), m.store, mockSecret+"\x00"), inkanstore.ErrInvalidKey)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		err := call.do(ended, m.store, mockSecret)
		require.ErrorIs(t, err, context.Canceled)
		require.NotErrorIs(t, err, inkanstore.ErrOutcomeUnknown)
		require.Empty(t, m.sent)

		call.expect(m, nil)
		require.NoError(t, call.do(t.Context(), m.store, mockSecret))
	})
}

func TestMockTakeDeletesOnlyTheValueThatItRead(t *testing.T) {
	m := mockOpen(t, gorm.Config{})
	const deleteIf = "^DELETE .*`inkan_store`.* = CONVERT"
	m.ExpectPrepare(mockEntriesSQL).ExpectQuery().WillReturnRows(mockEntry("1"))
	m.exec(deleteIf).WithArgs("inkan:"+mockSecret, []byte("1")).WillReturnResult(sqlmock.NewResult(0, 0))
	m.ExpectQuery(mockEntriesSQL).WillReturnRows(sqlmock.NewRows(nil))
	dest := -1
	found, err := m.store.Take(t.Context(), mockSecret, &dest)
	require.NoError(t, err)
	require.False(t, found)
	require.Equal(t, -1, dest, "the loser's dest is untouched")

	m.ExpectQuery(mockEntriesSQL).WillReturnRows(mockEntry(`"` + mockSecret + `"`))
	_, err = m.store.Take(t.Context(), mockSecret, &dest)
	require.ErrorContains(t, err, "cannot decode")
	require.NotContains(t, mockChain(err), mockSecret)
}

func TestMockADeadlockIsRetriedABoundedNumberOfTimes(t *testing.T) {
	mockEachCall(t, gorm.Config{}, func(t *testing.T, m *mockServer, call mockCall) {
		call.expect(m, mockDeadlock)
		call.expect(m, nil)
		require.NoError(t, call.do(t.Context(), m.store, mockSecret))

		for range run.MaxConflicts {
			call.expect(m, mockDeadlock)
		}
		require.ErrorIs(t, call.do(t.Context(), m.store, mockSecret), mockDeadlock)
	})
}

func TestMockOurOwnTransactionIsRetriedAsAWhole(t *testing.T) {
	m := mockOpen(t, gorm.Config{})
	m.begin()
	m.latest("1").WillReturnError(mockDeadlock)
	m.end("ROLLBACK")
	m.expectUpdate()
	m.end("COMMIT")
	require.NoError(t, m.update(t))
}

// The function has changed dest by then, so a second run would count twice.
func TestMockARetriedUpdateRunsItsFunctionOnce(t *testing.T) {
	for _, changed := range []bool{false, true} {
		m := mockOpen(t, gorm.Config{})
		m.expectUpdate().WillReturnError(mockDeadlock)
		m.end("ROLLBACK")
		if changed {
			m.begin()
			m.latest("5")
			m.end("COMMIT") // of nothing
		} else {
			m.expectUpdate().WithArgs("inkan:"+mockSecret, []byte("2"), sqlmock.AnyArg(), sqlmock.AnyArg(), sqlmock.AnyArg())
			m.end("COMMIT")
		}
		n, runs := 0, 0
		err := m.store.Update(t.Context(), mockSecret, &n, 0, func(bool) error {
			n, runs = n+1, runs+1
			return nil
		})
		require.Equal(t, 1, runs)
		require.Equal(t, changed, err != nil, "%v", err)
	}
}

func TestMockAServerWithNoRoomForStatementsGetsItsKeptOnesBack(t *testing.T) {
	m := mockOpen(t, gorm.Config{})
	m.ExpectPrepare(mockGetSQL).WillBeClosed().ExpectQuery().WillReturnRows(mockRow("1"))
	m.ExpectPrepare(mockSetSQL).WillReturnError(&mysqldriver.MySQLError{Number: 1461})
	m.exec(mockSetSQL)
	m.query(mockGetSQL, "1") // prepared anew
	for _, name := range []string{"Get", "Set", "Get"} {
		require.NoError(t, mockCalls[name].do(t.Context(), m.store, mockSecret))
	}
}

func TestMockNothingIsRetriedInTheCallersTransaction(t *testing.T) {
	for _, failure := range []error{mockDeadlock, mysqldriver.ErrInvalidConn} {
		for _, name := range []string{"Get", "Set", "Add", "Increment", "Publish"} {
			m, call := mockOpen(t, gorm.Config{}), mockCalls[name]
			m.ExpectBegin()
			m.ExpectPrepare(call.sql)
			call.expect(m, failure)
			m.ExpectRollback()
			err := m.db.Transaction(func(tx *gorm.DB) error { return call.do(t.Context(), inkanstore.From(tx), mockSecret) })
			require.ErrorIs(t, err, failure, name)
			require.NotErrorIs(t, err, inkanstore.ErrOutcomeUnknown, "a transaction that is cut off rolls back")
		}
	}
}

// TranslateError would turn this error into a bare gorm.ErrDuplicatedKey.
func TestMockErrorsAreScrubbedAndKeepTheirNumber(t *testing.T) {
	refusal := &mysqldriver.MySQLError{
		Number: 1062, SQLState: [5]byte([]byte("23000")),
		Message: "Duplicate entry 'it's " + mockSecret + "' for key 'PRIMARY'",
	}
	for _, translate := range []bool{false, true} {
		t.Run(fmt.Sprint("TranslateError=", translate), func(t *testing.T) {
			mockEachCall(t, gorm.Config{TranslateError: translate}, func(t *testing.T, m *mockServer, call mockCall) {
				call.expect(m, fmt.Errorf("a driver's wrapper: %w", refusal))
				err := call.do(t.Context(), m.store, mockSecret)
				var got *mysqldriver.MySQLError
				require.ErrorAs(t, err, &got)
				require.Equal(t, mysqldriver.MySQLError{Number: 1062, SQLState: refusal.SQLState, Message: "Duplicate entry '…' for key '…'"}, *got)
				require.NotContains(t, mockChain(err), mockSecret)
				require.NotErrorIs(t, err, inkanstore.ErrOutcomeUnknown)
				require.Contains(t, m.log.String(), m.sent[0])
			})
		})
	}
}

func TestMockErrorsAreScrubbedAtEachStepOfATransaction(t *testing.T) {
	refusal := &mysqldriver.MySQLError{Number: 1366, Message: "Incorrect string value: '" + mockSecret + "' for column 'v' at row 1"}
	for name, script := range map[string]func(*mockServer){
		"begin": func(m *mockServer) {
			m.begin().WillReturnError(refusal)
			m.ExpectClose() // nobody knows how it is set up now
		},
		"prepare": func(m *mockServer) {
			m.begin()
			m.ExpectPrepare(mockLatestSQL).WillReturnError(refusal)
			m.end("ROLLBACK")
		},
		"row": func(m *mockServer) {
			m.begin()
			m.latest("").WillReturnRows(mockEntry("1").RowError(0, refusal))
			m.end("ROLLBACK")
		},
		"commit": func(m *mockServer) {
			m.expectUpdate()
			m.end("COMMIT", "ROLLBACK").WillReturnError(refusal)
		},
	} {
		m := mockOpen(t, gorm.Config{})
		script(m)
		err := m.update(t)
		require.ErrorIs(t, err, refusal, name) // by its number
		require.NotContains(t, mockChain(err), mockSecret, name)
	}
}

// expectUpdate expects update up to its write, and returns that.
func (m *mockServer) expectUpdate() *sqlmock.ExpectedExec {
	m.begin()
	m.latest("1")
	return m.exec(mockSetSQL)
}

func (m *mockServer) update(t *testing.T) error {
	return m.store.Update(t.Context(), mockSecret, new(int), 0, func(bool) error { return nil })
}

func TestMockOnlyAReadThatWasCutOffIsRepeated(t *testing.T) {
	mockEachCall(t, gorm.Config{}, func(t *testing.T, m *mockServer, call mockCall) {
		for _, cut := range []error{mysqldriver.ErrInvalidConn, io.ErrUnexpectedEOF, &mysqldriver.MySQLError{Number: 1317}} {
			call.expect(m, cut)
			if call.reads() {
				call.expect(m, nil)
				require.NoError(t, call.do(t.Context(), m.store, mockSecret))
				continue
			}
			err := call.do(t.Context(), m.store, mockSecret)
			require.ErrorIs(t, err, cut, "a second try would have failed as unexpected")
			require.ErrorIs(t, err, inkanstore.ErrOutcomeUnknown)
			synctest.Wait() // for Lock's try at releasing what it may have acquired
		}
	})
}

func TestMockAWriteCutOffByItsContextHasAnUnknownOutcome(t *testing.T) {
	m := mockOpen(t, gorm.Config{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	m.exec(mockSetSQL).WithArgs(mockOnArrival(cancel), sqlmock.AnyArg(), nil).WillDelayFor(time.Hour)
	err := m.store.Set(ctx, mockSecret, 1, 0)
	require.ErrorIs(t, err, inkanstore.ErrOutcomeUnknown)
	require.ErrorIs(t, err, context.Canceled, "sqlmock's own error does not say so")
}

// mockOnArrival is an argument that is told when its statement has been sent.
type mockOnArrival func()

func (fn mockOnArrival) Match(driver.Value) bool { fn(); return true }

func TestMockACommitThatWasCutOffHasAnUnknownOutcome(t *testing.T) {
	m := mockOpen(t, gorm.Config{})
	m.expectUpdate()
	m.end("COMMIT", "ROLLBACK").WillReturnError(mysqldriver.ErrInvalidConn)
	require.ErrorIs(t, m.update(t), inkanstore.ErrOutcomeUnknown)

	synctest.Test(t, func(t *testing.T) {
		m := mockOpen(t, gorm.Config{})
		m.keepGuard(t, m.lock(t))
		m.ExpectExec(mockTakeOverSQL).WillReturnResult(sqlmock.NewResult(7, 1))
		m.ExpectBegin()
		m.ExpectQuery(mockGuardSQL).WillReturnRows(mockRow(7))
		m.ExpectCommit().WillReturnError(mysqldriver.ErrInvalidConn)
		m.exec(mockUnlockSQL)
		err := m.store.LockedTransaction(t.Context(), "other", func(*gorm.DB) error { return nil })
		require.ErrorIs(t, err, inkanstore.ErrOutcomeUnknown)
	})
}

func TestMockADatabaseErrorIsNeverReadAsTaken(t *testing.T) {
	for _, number := range []uint16{1040, 1062, 1146, 1205, 1290, 3572} {
		refusal := &mysqldriver.MySQLError{Number: number}
		for _, acquire := range []func(*inkanstore.Store, context.Context, string, ...inkanstore.LockOption) (*inkanstore.Lease, error){
			(*inkanstore.Store).Lock, (*inkanstore.Store).WaitLock,
		} {
			m := mockOpen(t, gorm.Config{TranslateError: true})
			m.exec(mockTakeOverSQL).WillReturnError(refusal)
			m.ExpectExec(mockTakeOverSQL).WillReturnResult(sqlmock.NewResult(0, 0))
			m.exec(mockCreateSQL).WillReturnError(refusal)
			for range 2 {
				lease, err := acquire(m.store, t.Context(), mockSecret)
				require.Nil(t, lease)
				require.ErrorIs(t, err, refusal)
				require.NotErrorIs(t, err, inkanstore.ErrLockTaken)
				require.NotErrorIs(t, err, inkanstore.ErrTimeout)
			}
		}
	}
}

func TestMockADatabaseErrorIsNeverReadAsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, refusal := mockOpen(t, gorm.Config{}), &mysqldriver.MySQLError{Number: 1205}
		lease := m.lock(t)
		m.keepGuard(t, lease)
		m.exec("^UPDATE `inkan_locks`.* SET expires =").WillReturnError(refusal)
		m.ExpectBegin()
		m.ExpectQuery(mockGuardSQL).WillReturnError(refusal)
		m.ExpectRollback()
		require.ErrorIs(t, lease.Extend(t.Context(), time.Hour), refusal)
		require.ErrorIs(t, m.db.Transaction(lease.Guard), refusal)
		require.NoError(t, lease.Context().Err())

		m.exec(mockUnlockSQL).WillReturnError(refusal)
		m.ExpectExec(mockUnlockSQL).WillReturnResult(sqlmock.NewResult(0, 1))
		require.ErrorIs(t, lease.Unlock(t.Context()), refusal)
		synctest.Wait() // for the release that follows in the background
		m.ExpectExec(mockUnlockSQL).WillReturnResult(sqlmock.NewResult(0, 0))
		require.NoError(t, lease.Unlock(t.Context()))
		require.NoError(t, lease.Unlock(t.Context()), "after a good one, nothing is sent")
	})
}

// A release matches only its owner's row, so it is the one write that is safe to repeat.
func TestMockUnlockSurvivesALostReply(t *testing.T) {
	m := mockOpen(t, gorm.Config{})
	lease := m.lock(t)
	m.exec(mockUnlockSQL).WillReturnError(mysqldriver.ErrInvalidConn)
	m.ExpectExec(mockUnlockSQL).WillReturnResult(sqlmock.NewResult(0, 0))
	require.NoError(t, lease.Unlock(t.Context()))
}
