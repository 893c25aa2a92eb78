package faults

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/faults/internal/dialect"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

const (
	soakPool      = 32
	soakWriters   = 64
	soakRetention = 10 * time.Second
)

// scale is how large a soak is.
type scale struct {
	keys, subscribers, waiters int
	// pace, unless it is 0, is how often each busy worker makes its call.
	pace time.Duration
}

var soakValue = strings.Repeat("v", 200)

// soak is two apps. One holds the locks and writes; the other waits and subscribes.
type soak struct {
	scale
	t                *testing.T
	ctx              context.Context // ends the workers
	fail             context.CancelCauseFunc
	workers          sync.WaitGroup
	dialect          dialect.Dialect
	db               *gorm.DB // the writer's
	writer, listener *inkanstore.Store

	written, published, received, handedOver, locked atomic.Int64
	// statements is the most prepared statements that any reading has found.
	statements int64
}

func TestSoak(t *testing.T) {
	skipIfShort(t)
	length, err := time.ParseDuration(cmp.Or(os.Getenv("INKAN_FAULTS_SOAK"), "3m"))
	require.NoError(t, err, "INKAN_FAULTS_SOAK")
	require.GreaterOrEqual(t, length, time.Minute, "INKAN_FAULTS_SOAK is too short for anything to level off")

	aloneOnEngines(t, func(t *testing.T, d dialect.Dialect) {
		// Ten times the benchmark's.
		s := startSoak(t, d.Start(t, d.Roomy...).Database(t), scale{keys: 500_000, subscribers: 10_000, waiters: 10_000})
		checkReadings(t, sample(s, 18, length/18, s.read))
	})
}

// startSoak starts a load that lasts as long as the test.
func startSoak(t *testing.T, dsn string, size scale) *soak {
	ctx, stop := context.WithCancelCause(t.Context())
	s := &soak{scale: size, t: t, ctx: ctx, fail: stop, dialect: dialect.Of(dsn)}
	s.db = s.open(dsn)
	s.writer, s.listener = inkanstore.From(s.db), inkanstore.From(s.open(dsn))
	t.Cleanup(s.workers.Wait)

	s.fill()
	s.subscribe()
	s.wait()
	s.write()
	return s
}

// sample takes n readings, each after a pause.
func sample[T any](s *soak, n int, pause time.Duration, read func() T) (readings []T) {
	for range n {
		time.Sleep(pause)
		require.NoError(s.t, context.Cause(s.ctx))
		readings = append(readings, read())
		s.t.Logf("%+v", readings[len(readings)-1])
	}
	return readings
}

func (s *soak) open(dsn string) *gorm.DB {
	db, _ := testdb.Open(s.t, dsn, inkanstore.WithSweepInterval(time.Second), inkanstore.WithRetention(soakRetention))
	pool, err := db.DB()
	require.NoError(s.t, err)
	pool.SetMaxOpenConns(soakPool)
	pool.SetMaxIdleConns(soakPool)
	return db
}

// repeat calls work, on n goroutines, until the soak ends. Any error fails it.
func (s *soak) repeat(n int, work func(worker int) error) {
	for worker := range n {
		s.workers.Go(func() {
			for next := time.Now(); s.ctx.Err() == nil; time.Sleep(time.Until(next)) {
				if err := work(worker); err != nil {
					s.fail(err)
				}
				next = next.Add(s.pace)
			}
		})
	}
}

func (s *soak) fill() {
	const step = 10_000
	for from := 0; from < s.keys; from += step {
		values := make(map[string]any, step)
		for i := range step {
			values["kept "+strconv.Itoa(from+i)] = soakValue
		}
		require.NoError(s.t, s.writer.SetMany(s.ctx, values, 0))
	}
}

// subscribe gives each subscriber a channel of its own.
func (s *soak) subscribe() {
	var ready sync.WaitGroup
	ready.Add(s.subscribers)
	s.repeat(s.subscribers, func(worker int) error {
		sub, err := s.listener.Subscribe(s.ctx, strconv.Itoa(worker))
		if ready.Done(); err != nil {
			return err
		}
		for range sub.Messages() {
			s.received.Add(1)
		}
		return sub.Err()
	})
	ready.Wait()
}

// wait has a waiter for each of the writer's locks, and hands them over in turn.
func (s *soak) wait() {
	type post struct {
		lease       *inkanstore.Lease
		done, again chan struct{}
	}
	posts := make([]post, s.waiters)
	lock := func(i int) (err error) {
		posts[i].lease, err = s.writer.WaitLock(s.ctx, strconv.Itoa(i), inkanstore.LockTTL(24*time.Hour))
		return err
	}
	var ready sync.WaitGroup
	for i := range posts {
		posts[i].done, posts[i].again = make(chan struct{}, 1), make(chan struct{}, 1)
		ready.Go(func() { assert.NoError(s.t, lock(i)) })
	}
	ready.Wait()
	require.False(s.t, s.t.Failed())

	s.repeat(s.waiters, func(i int) error {
		err := s.listener.WithWaitLock(s.ctx, strconv.Itoa(i), func(context.Context, *inkanstore.Lease) error { return nil })
		posts[i].done <- struct{}{}
		s.await(posts[i].again)
		return err
	})
	var next atomic.Int64
	s.repeat(8, func(int) error {
		i := int(next.Add(1)) % s.waiters
		if err := posts[i].lease.Unlock(s.ctx); err != nil {
			return err
		}
		s.await(posts[i].done)
		defer func() { posts[i].again <- struct{}{} }()
		s.handedOver.Add(1)
		return lock(i)
	})
}

func (s *soak) await(signal <-chan struct{}) {
	select {
	case <-signal:
	case <-s.ctx.Done():
	}
}

// write makes rows for the sweep in all three tables, at the soak's pace.
func (s *soak) write() {
	s.repeat(soakWriters, func(int) error {
		return s.writer.Set(s.ctx, "brief "+strconv.FormatInt(s.written.Add(1), 10), soakValue, time.Second)
	})
	s.repeat(16, func(int) error {
		return s.writer.Publish(s.ctx, strconv.FormatInt(s.published.Add(1)%int64(s.subscribers), 10), soakValue)
	})
	s.repeat(2, func(int) error {
		name := "brief " + strconv.FormatInt(s.locked.Add(1), 10)
		return s.writer.WithLock(s.ctx, name, func(context.Context, *inkanstore.Lease) error { return nil })
	})
	random := rand.New(rand.NewPCG(seed, 0))
	s.repeat(1, func(int) error {
		found, err := s.listener.Get(s.ctx, "kept "+strconv.Itoa(random.IntN(s.keys)), nil)
		if err == nil && !found {
			return errors.New("a key without a TTL has gone")
		}
		return err
	})
}
