package inkanstore_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// A fixture is what one behaviour works with.
type fixture struct {
	*require.Assertions
	*node
	t      *testing.T
	ctx    context.Context
	site   *site
	prefix string
	store  *inkanstore.Store
	peer   *inkanstore.Store // of another plugin, on another pool
	tables *sql.DB           // for looking at rows
}

func (s *site) fixture(t *testing.T, prefix string) *fixture {
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	tables, err := s.second.home().DB()
	require.NoError(t, err)
	s.first.log.reset()
	s.first.spy.reset()
	s.first.tap.reset()
	s.second.tap.reset()
	t.Cleanup(func() {
		s.first.tap.before.Store(nil)
		s.first.tap.after.Store(nil)
	})
	return &fixture{
		Assertions: require.New(t), node: s.first, t: t, ctx: ctx, site: s, prefix: prefix,
		store: s.first.store.WithPrefix(prefix), peer: s.second.store.WithPrefix(prefix), tables: tables,
	}
}

// open starts another plugin under the same prefix. It sweeps only if told to.
func (f *fixture) open(opts ...inkanstore.Option) *node { return f.openWith("", opts...) }

// openWith is open with more parameters in the DSN.
func (f *fixture) openWith(params string, opts ...inkanstore.Option) *node {
	f.t.Helper()
	other := *f.site
	other.dsn = testdb.With(other.dsn, params)
	n := other.connect(f.t)
	other.register(f.t, n, append([]inkanstore.Option{inkanstore.WithPrefix(f.prefix), inkanstore.WithSweepInterval(0)}, opts...)...)
	return n
}

// openCounting starts a plugin with one connection for its background work. It
// also returns how many statements have run on that.
func (f *fixture) openCounting() (_ *node, executed func() int) {
	counter := &tap{}
	background := counter.pool(f.t, driverFor(f.site.dsn).name, f.site.dsn)
	background.SetMaxOpenConns(1)
	return f.open(inkanstore.WithBackgroundPool(background)), func() int { return len(counter.all()) }
}

// status reads a counter of MySQL's for a pool of one connection.
func (f *fixture) status(pool *sql.DB, name string) (value int) {
	f.NoError(pool.QueryRow("SHOW SESSION STATUS LIKE '"+name+"'").Scan(&name, &value))
	return value
}

func (f *fixture) kill(connection int) { f.exec(fmt.Sprintf(f.dialect().kill, connection)) }

// begin starts a transaction that is rolled back at the latest when the test ends.
func (f *fixture) begin(opts ...*sql.TxOptions) *gorm.DB {
	f.t.Helper()
	tx := f.home().Begin(opts...)
	f.NoError(tx.Error)
	f.t.Cleanup(func() { tx.Rollback() })
	return tx
}

func (f *fixture) exec(statement string, args ...any) {
	f.t.Helper()
	f.NoError(errOf(f.tables.Exec(bind(f.tables, statement), args...)), statement)
}

// rows counts the fixture's rows in a table, live or not.
func (f *fixture) rows(table string) int {
	f.t.Helper()
	key := map[string]string{"inkan_store": "k", "inkan_events": "c", "inkan_locks": "lock_name"}[table]
	return column[int](f.t, f.tables, fmt.Sprintf("SELECT COUNT(*) FROM %s WHERE %s BETWEEN ? AND ?", table, key), f.prefix, f.prefix+"~")[0]
}

func (f *fixture) yes(ok bool, err error) {
	f.t.Helper()
	f.NoError(err)
	f.True(ok)
}

func (f *fixture) no(ok bool, err error) {
	f.t.Helper()
	f.NoError(err)
	f.False(ok)
}

func (f *fixture) number(n int64, err error) int {
	f.t.Helper()
	f.NoError(err)
	return int(n)
}

func (f *fixture) set(key string, value any, ttl time.Duration) {
	f.t.Helper()
	f.NoError(f.store.Set(f.ctx, key, value, ttl))
}

// setExpired leaves rows that have expired.
func (f *fixture) setExpired(keys ...string) {
	f.t.Helper()
	values := map[string]any{}
	for _, key := range keys {
		values[key] = "expired"
	}
	f.NoError(f.store.SetMany(f.ctx, values, time.Millisecond))
	f.until("the keys expire", func() bool {
		var live map[string]string
		f.NoError(f.store.GetMany(f.ctx, keys, &live))
		return len(live) == 0
	})
}

// holds checks what another plugin reads. Whole numbers compare as int.
func (f *fixture) holds(key string, want any) {
	f.t.Helper()
	f.holdsIn(f.peer, key, want)
}

func (f *fixture) holdsIn(store *inkanstore.Store, key string, want any) {
	f.t.Helper()
	var got any
	f.yes(store.Get(f.ctx, key, &got))
	if n, ok := want.(int); ok {
		want = float64(n)
	}
	f.Equal(want, got)
}

func (f *fixture) misses(key string) {
	f.t.Helper()
	f.no(f.peer.Get(f.ctx, key, nil))
}

// expiresIn checks a key's TTL, allowing for the time that the test has taken.
func (f *fixture) expiresIn(key string, ttl time.Duration) {
	f.t.Helper()
	left, found, err := f.peer.TTL(f.ctx, key)
	f.yes(found, err)
	f.nearly(ttl, left)
}

func (f *fixture) nearly(ttl, left time.Duration) {
	f.t.Helper()
	f.LessOrEqual(left, ttl)
	f.GreaterOrEqual(left, max(ttl-2*patience, min(ttl, 1)))
}

// until polls on the test's goroutine, so done may use the fixture.
func (f *fixture) until(what string, done func() bool) {
	f.t.Helper()
	pollUntil(f.t, what, done)
}

func pollUntil(t testing.TB, what string, done func() bool) {
	t.Helper()
	for began := time.Now(); !done(); time.Sleep(min(time.Millisecond+time.Since(began)/8, 100*time.Millisecond)) {
		require.Less(t, time.Since(began), patience, "waited in vain until %s", what)
	}
}

// await returns what a channel gives next.
func await[T any](f *fixture, c <-chan T) (value T) {
	f.t.Helper()
	select {
	case value = <-c:
	case <-time.After(patience):
		f.FailNow("waited in vain on a channel")
	}
	return value
}

// inBackground starts fn, which must not use the fixture's assertions.
func inBackground(fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return done
}

// queueUp is inBackground that returns once the call waits, or has ended. A call
// that waits behind another tells nobody, so this looks at its goroutine.
func (f *fixture) queueUp(call func() error) <-chan error {
	f.t.Helper()
	header := make(chan []byte, 1)
	done := inBackground(func() error {
		own, _, _ := bytes.Cut(debug.Stack(), []byte("["))
		header <- append(own, "[select"...)
		return call()
	})
	waiting, stacks := await(f, header), make([]byte, 16<<20)
	f.until("the call waits", func() bool {
		return len(done) > 0 || bytes.Contains(stacks[:runtime.Stack(stacks, true)], waiting)
	})
	return done
}

// together makes n calls at once.
func together(n int, call func(i int) error) error {
	errs, start := make([]error, n), make(chan struct{})
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() {
			<-start
			errs[i] = call(i)
		})
	}
	close(start)
	calls.Wait()
	return errors.Join(errs...)
}

// either shares numbered callers between the two plugins.
func (f *fixture) either(i int) *inkanstore.Store { return []*inkanstore.Store{f.store, f.peer}[i%2] }

// expect is an assertion for use off the test's goroutine.
func expect[T comparable](want T) func(T, error) error {
	return func(got T, err error) error {
		if err == nil && got != want {
			return fmt.Errorf("got %v, want %v", got, want)
		}
		return err
	}
}

func pick[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

func errOf[T any](_ T, err error) error { return err }

// unless passes on every error but the one that is allowed.
func unless(allowed, err error) error {
	if errors.Is(err, allowed) {
		return nil
	}
	return err
}

// numbered returns name0, name1 and so on.
func numbered(name string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint(name, i)
	}
	return names
}

// upTo returns 1 to n.
func upTo(n int) []int64 {
	numbers := make([]int64, n)
	for i := range numbers {
		numbers[i] = int64(i + 1)
	}
	return numbers
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

var errApp = errors.New("the app's own error")
