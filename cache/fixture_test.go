package cache_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/cache"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

const patience = 30 * time.Second

var (
	ctx       = context.Background()
	errApp    = errors.New("the app's error")
	withLocal = cache.WithLocal(1 << 20)
)

func TestMain(m *testing.M) {
	// That one is dbresolver's.
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

// process is an app with a cache of numbers.
type process struct {
	*cache.Cache[int]
	t      *testing.T
	db     *gorm.DB
	plugin *inkanstore.Plugin
	// statements counts the plugin's that GORM's callbacks see, which leaves out the polls.
	statements atomic.Int32
}

func start(t *testing.T, dsn string, opts ...cache.Option) *process {
	t.Helper()
	p := &process{t: t}
	p.db, p.plugin = testdb.Open(t, dsn)
	require.NoError(t, p.db.Callback().Raw().Before("gorm:raw").Register("count", func(db *gorm.DB) {
		if strings.Contains(db.Statement.SQL.String(), "inkan_") {
			p.statements.Add(1)
		}
	}))
	p.Cache = open[int](p, opts...)
	return p
}

func open[T any](p *process, opts ...cache.Option) *cache.Cache[T] {
	p.t.Helper()
	opts = append([]cache.Option{cache.WithPatience(patience), cache.WithSlowLoad(patience)}, opts...)
	c, err := cache.New[T](inkanstore.From(p.db), "numbers", time.Hour, opts...)
	require.NoError(p.t, err)
	return c
}

// each runs a test on every engine.
func each(t *testing.T, test func(t *testing.T, dsn string)) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, dsn string) { t.Parallel(); test(t, dsn) })
}

func gives[T any](value T) func(context.Context) (T, error) {
	return func(context.Context) (T, error) { return value, nil }
}

func fails(err error) func(context.Context) (int, error) {
	return func(context.Context) (int, error) { return 0, err }
}

// get returns a key's value, which is n if it has to be loaded.
func (p *process) get(key string, n int) int {
	p.t.Helper()
	return get(p.t, p.Cache, key, n)
}

func get[T any](t *testing.T, c *cache.Cache[T], key string, value T) T {
	t.Helper()
	got, err := c.Get(ctx, key, gives(value))
	require.NoError(t, err)
	return got
}

// cost returns how many statements fn sends.
func (p *process) cost(fn func()) int {
	before := p.statements.Load()
	fn()
	return int(p.statements.Load() - before)
}

// keepsLocally waits until a hit for the key costs no statement.
func (p *process) keepsLocally(key string, n int) {
	p.t.Helper()
	until(p.t, func() bool { return p.cost(func() { require.Equal(p.t, n, p.get(key, n)) }) == 0 })
}

// load is a Get whose loader waits to be told its result.
type load struct {
	t      *testing.T
	finish func()
	result chan int
}

// loading returns once the loader, which will give n, has been called.
func (p *process) loading(key string, n int) *load {
	p.t.Helper()
	began, finish := make(chan struct{}), make(chan struct{})
	l := &load{t: p.t, finish: sync.OnceFunc(func() { close(finish) }), result: make(chan int, 1)}
	go func() {
		defer close(l.result)
		if got, err := p.Get(ctx, key, func(context.Context) (int, error) { close(began); <-finish; return n, nil }); err == nil {
			l.result <- got
		}
	}()
	p.t.Cleanup(l.finish)
	receive(p.t, began)
	return l
}

func (l *load) end() int {
	l.t.Helper()
	l.finish()
	return receive(l.t, l.result)
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		require.FailNow(t, "waited in vain")
	}
	return value
}

func until(t *testing.T, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "waited in vain")
	}
}

// together runs fn n times at once.
func together(n int, fn func(i int) error) error {
	var all sync.WaitGroup
	errs := make([]error, n)
	for i := range n {
		all.Go(func() { errs[i] = fn(i) })
	}
	all.Wait()
	return errors.Join(errs...)
}

// invalidations are the two ways to invalidate a key.
var invalidations = map[string]func(c *cache.Cache[int], key string) error{
	"key": func(c *cache.Cache[int], key string) error { return c.Invalidate(ctx, key) },
	"all": func(c *cache.Cache[int], _ string) error { return c.InvalidateAll(ctx) },
}
