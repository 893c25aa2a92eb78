package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/cache"
	"github.com/inkanstore/inkanstore/faults/internal/link"
	"github.com/inkanstore/inkanstore/faults/internal/local"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// staleBound is what WithLocal promises.
const staleBound = time.Second

// product is a row whose version only rises.
type product struct{ ID, Version int }

// shop is an app that caches the versions of products.
type shop struct {
	db       *gorm.DB
	versions *cache.Cache[int]
	loads    atomic.Int64
}

func openShop(t *testing.T, dsn string, opts ...cache.Option) *shop {
	t.Helper()
	s := new(shop)
	s.db, _ = testdb.Open(t, dsn)
	var err error
	s.versions, err = cache.New[int](inkanstore.From(s.db), "versions", time.Hour, opts...)
	require.NoError(t, err)
	return s
}

const products = 3

// onShops runs a test on each server, with a shop beside it that has made the products.
func onShops(t *testing.T, test func(t *testing.T, dsn string, near *shop)) {
	for name, database := range map[string]func(testing.TB) string{"mysql": testdb.MySQL, "postgres": testdb.Postgres} {
		t.Run(name, func(t *testing.T) {
			dsn := database(t)
			near := openShop(t, dsn)
			require.NoError(t, near.db.AutoMigrate(&product{}))
			require.NoError(t, near.db.Create(make([]product, products)).Error)
			test(t, dsn, near)
		})
	}
}

// get calls afterRead between the loader's read and its return.
func (s *shop) get(ctx context.Context, id int, afterRead func()) (int, error) {
	return s.versions.Get(ctx, strconv.Itoa(id), func(ctx context.Context) (int, error) {
		s.loads.Add(1)
		var p product
		err := s.db.WithContext(ctx).First(&p, id).Error
		afterRead()
		return p.Version, err
	})
}

// change raises a product's version, and calls beforeCommit last in that transaction.
func (s *shop) change(ctx context.Context, id int, all bool, beforeCommit func()) (version int, err error) {
	err = s.db.WithContext(ctx).Transaction(func(tx *gorm.DB) (err error) {
		defer beforeCommit()
		if err = tx.Exec("UPDATE products SET version = version + 1 WHERE id = ?", id).Error; err == nil {
			err = tx.Raw("SELECT version FROM products WHERE id = ?", id).Scan(&version).Error
		}
		if err != nil {
			return err
		} else if all {
			return s.versions.WithTx(tx).InvalidateAll(ctx)
		}
		return s.versions.WithTx(tx).Invalidate(ctx, strconv.Itoa(id))
	})
	return version, err
}

func nothing() {}

// agrees checks that the cache has what the row has.
func (s *shop) agrees(t *testing.T, id int) int {
	t.Helper()
	var p product
	require.NoError(t, s.db.First(&p, id).Error)
	cached, err := s.get(t.Context(), id, nothing)
	require.NoError(t, err)
	require.Equal(t, p.Version, cached)
	return cached
}

// With a cache in another server, each of these leaves the old value for its whole TTL.
func TestCacheAgreesWithTheRowsWhereverALinkBreaks(t *testing.T) {
	onShops(t, func(t *testing.T, dsn string, near *shop) {
		ctx, l := t.Context(), link.New(t, dsn)
		far := openShop(t, l.DSN)

		// The writer goes just before its commit, and then just after it.
		near.agrees(t, 1)
		_, err := far.change(ctx, 1, false, l.Cut)
		require.Error(t, err)
		require.Equal(t, 0, near.agrees(t, 1))
		l.Mend()
		local.Await(t, "the link to work", func() error { return far.db.Exec("SELECT 1").Error })
		local.Await(t, "a commit whose reply is lost", func() error {
			if _, err := far.change(ctx, 1, false, l.LoseNextReply); err == nil {
				return errors.New("a poll's reply was lost instead")
			}
			return nil
		})
		require.Positive(t, near.agrees(t, 1))

		// A loader has read the old row, and its write reaches the server after the commit.
		l.Mend()
		stalled, loaded := make(chan struct{}), make(chan error, 1)
		go func() { _, err := far.get(ctx, 2, func() { l.Stall(); close(stalled) }); loaded <- err }()
		receive(t, stalled, "the loader to read")
		_, err = near.change(ctx, 2, false, nothing)
		require.NoError(t, err)
		l.Mend()
		require.NoError(t, receive(t, loaded, "the loader to finish"))
		require.Equal(t, 1, near.agrees(t, 2))

		// A loader is never heard of again.
		_, _ = far.get(ctx, 3, l.Cut)
		near.agrees(t, 3)
	})
}

func TestLocalCacheIsBypassedWhenItsLinkIsSevered(t *testing.T) {
	onShops(t, func(t *testing.T, dsn string, near *shop) {
		for name, sever := range severings {
			l := link.New(t, dsn)
			far := openShop(t, l.DSN, cache.WithLocal(1<<20))
			get := func() (int, error) {
				ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
				defer cancel()
				return far.get(ctx, 1, nothing)
			}
			var old int
			local.Await(t, "a hit without the database", func() (err error) {
				l.Mend()
				if _, err = far.get(t.Context(), 1, nothing); err == nil {
					sever(l)
					old, err = get()
				}
				return err
			})
			version, err := near.change(t.Context(), 1, false, nothing)
			require.NoError(t, err)
			for committed := time.Now(); err == nil; time.Sleep(time.Millisecond) {
				stale := time.Since(committed)
				if _, err = get(); err == nil {
					require.Less(t, stale, staleBound, name)
				}
			}

			l.Mend()
			local.Await(t, "the cache to work again", func() error {
				got, err := get()
				require.True(t, err != nil || got == version, "%s: got %d again", name, old)
				return err
			})
		}
	})
}

// commits is when each version of a product was known to have committed.
type commits struct {
	mu       sync.Mutex
	versions []int
	times    []time.Time
}

func (c *commits) note(version int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.versions, c.times = append(c.versions, version), append(c.times, time.Now())
}

func (c *commits) newestBy(moment time.Time) (version int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := 0; i < len(c.times) && c.times[i].Before(moment); i++ {
		version = max(version, c.versions[i])
	}
	return version
}

func TestCacheServesNothingStaleUnderLoad(t *testing.T) {
	onShops(t, func(t *testing.T, dsn string, near *shop) {
		links := []*link.Link{link.New(t, dsn), link.New(t, dsn)}
		shared, withLocal := openShop(t, links[0].DSN), openShop(t, links[1].DSN, cache.WithLocal(1<<20))
		var history [products + 1]commits
		var reads, changes atomic.Int64
		var stale atomic.Pointer[error]
		var all sync.WaitGroup
		running, stop := context.WithCancel(t.Context())
		defer all.Wait()
		defer stop()
		work := func(stream uint64, step func(ctx context.Context, id int, random *rand.Rand)) {
			all.Go(func() {
				for random := rand.New(rand.NewPCG(seed, stream)); running.Err() == nil; time.Sleep(time.Millisecond) {
					ctx, cancel := context.WithTimeout(running, 2*time.Second)
					step(ctx, 1+random.IntN(products), random)
					cancel()
				}
			})
		}
		for i, s := range []*shop{near, shared, withLocal, near, shared, withLocal} {
			work(uint64(i), func(ctx context.Context, id int, random *rand.Rand) {
				since := time.Now()
				if s == withLocal {
					since = since.Add(-staleBound)
				}
				got, err := s.get(ctx, id, func() { time.Sleep(time.Duration(random.IntN(10)) * time.Millisecond) })
				if want := history[id].newestBy(since); err == nil && got < want {
					err = fmt.Errorf("reader %d got version %d of product %d, after %d had committed", i, got, id, want)
					stale.CompareAndSwap(nil, &err)
				} else if err == nil && s == shared {
					reads.Add(1)
				}
			})
		}
		for i, s := range []*shop{near, shared} {
			work(uint64(100+i), func(ctx context.Context, id int, random *rand.Rand) {
				if version, err := s.change(ctx, id, random.IntN(5) == 0, nothing); err == nil {
					history[id].note(version)
					changes.Add(1)
				}
				time.Sleep(5 * time.Millisecond)
			})
		}
		progress := func(count *atomic.Int64, by int64) {
			goal := count.Load() + by
			local.Await(t, "the load to go on", func() error {
				if count.Load() < goal {
					return fmt.Errorf("%d of %d", count.Load(), goal)
				}
				return nil
			})
		}

		progress(&changes, 100)
		random := rand.New(rand.NewPCG(seed, 0))
		links[0].LoseReplies(func() bool { return random.IntN(50) == 0 })
		links[1].Stall()
		time.Sleep(staleBound)
		progress(&changes, 50)
		for _, l := range links {
			require.Positive(t, l.Harmed())
			l.Mend()
		}
		progress(&reads, 100)
		stop()
		all.Wait()
		if err := stale.Load(); err != nil {
			require.NoError(t, *err)
		}
		require.Positive(t, shared.loads.Load()+withLocal.loads.Load())
		for id := 1; id <= products; id++ {
			near.agrees(t, id)
		}
	})
}
