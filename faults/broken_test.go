package faults

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/faults/internal/dialect"
	"github.com/inkanstore/inkanstore/faults/internal/history"
	"github.com/inkanstore/inkanstore/faults/internal/load"
)

// TestCheckersCatch shows that the checks can fail. Each store has one flaw.
func TestCheckersCatch(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flawed func(*inkanstore.Store, *gorm.DB) load.Store
		want   []error
	}{
		"a cached read":          {func(s *inkanstore.Store, _ *gorm.DB) load.Store { return &cachedGet{Store: s} }, []error{load.ErrKeys, history.ErrIllegal}},
		"a lost write":           {func(s *inkanstore.Store, _ *gorm.DB) load.Store { return &lostSet{Store: s} }, []error{load.ErrKeys, history.ErrIllegal}},
		"a replace that creates": {func(s *inkanstore.Store, _ *gorm.DB) load.Store { return eagerReplace{s} }, []error{load.ErrKeys, history.ErrIllegal}},
		"a lost TTL":             {func(s *inkanstore.Store, _ *gorm.DB) load.Store { return idleExpire{s} }, []error{load.ErrKeys, history.ErrIllegal}},
		"an update in two steps": {func(s *inkanstore.Store, _ *gorm.DB) load.Store { return splitUpdate{s} }, []error{load.ErrKeys, history.ErrIllegal}},
		"a repeated increment":   {func(s *inkanstore.Store, _ *gorm.DB) load.Store { return &repeatedIncrement{Store: s} }, []error{load.ErrCounts}},
		"a stolen lock":          {func(s *inkanstore.Store, _ *gorm.DB) load.Store { return stolenLock{s} }, []error{load.ErrLeases, history.ErrIllegal}},
		"an unguarded journal":   {func(s *inkanstore.Store, db *gorm.DB) load.Store { return earlyUnlock{s, db} }, []error{load.ErrJournal}},
		"a lost message":         {func(s *inkanstore.Store, _ *gorm.DB) load.Store { return &lostMessage{Store: s} }, []error{load.ErrMessages}},
		"a deadline that passes": {func(s *inkanstore.Store, _ *gorm.DB) load.Store { return &lateDelete{Store: s} }, []error{load.ErrDeadline}},
	} {
		t.Run(name, func(t *testing.T) {
			onEngines(t, func(t *testing.T, d dialect.Dialect) {
				dsn := d.Database(t)
				l := load.New(t, dsn, dsn, dsn)
				for _, app := range l.Apps {
					app.Store = c.flawed(inkanstore.From(app.DB), app.DB)
				}
				l.Start(seed)
				for range 3 {
					l.AwaitHealthy()
				}
				err := l.Check()
				for _, want := range c.want {
					require.ErrorIs(t, err, want)
				}
			})
		})
	}
}

// sometimes strikes one call in five.
type sometimes struct{ calls atomic.Int64 }

func (s *sometimes) strikes() bool { return s.calls.Add(1)%5 == 0 }

// cachedGet reads each key once.
type cachedGet struct {
	*inkanstore.Store
	cache sync.Map
}

func (s *cachedGet) Get(ctx context.Context, key string, dest any) (bool, error) {
	if cached, ok := s.cache.Load(key); ok {
		*dest.(*int64) = cached.(history.Value).N
		return cached.(history.Value).Found, nil
	}
	found, err := s.Store.Get(ctx, key, dest)
	s.cache.Store(key, history.Value{Found: found, N: *dest.(*int64)})
	return found, err
}

type lostSet struct {
	*inkanstore.Store
	sometimes
}

func (s *lostSet) Set(ctx context.Context, key string, value any, ttl time.Duration) error {
	if s.strikes() {
		return nil
	}
	return s.Store.Set(ctx, key, value, ttl)
}

// eagerReplace writes a key that it reports as missing.
type eagerReplace struct{ *inkanstore.Store }

func (s eagerReplace) Replace(ctx context.Context, key string, value any, ttl time.Duration) (bool, error) {
	replaced, err := s.Store.Replace(ctx, key, value, ttl)
	if err == nil && !replaced {
		_, err = s.Add(ctx, key, value, ttl)
	}
	return replaced, err
}

// idleExpire only looks for the key.
type idleExpire struct{ *inkanstore.Store }

func (s idleExpire) Expire(ctx context.Context, key string, _ time.Duration) (bool, error) {
	return s.Get(ctx, key, nil)
}

// splitUpdate does not hold the key between its read and its write.
type splitUpdate struct{ *inkanstore.Store }

func (s splitUpdate) Update(ctx context.Context, key string, dest any, ttl time.Duration, fn func(bool) error) error {
	found, err := s.Get(ctx, key, dest)
	if err = errors.Join(err, fn(found)); err != nil {
		return err
	}
	time.Sleep(load.Deadline / 5) // for another write to come between
	var stored int64
	return s.Store.Update(ctx, key, &stored, ttl, func(bool) error { stored = *dest.(*int64); return nil })
}

// repeatedIncrement retries as if a reply had been lost.
type repeatedIncrement struct {
	*inkanstore.Store
	sometimes
}

func (s *repeatedIncrement) Increment(ctx context.Context, key string, by int64, ttl time.Duration) (int64, error) {
	sum, err := s.Store.Increment(ctx, key, by, ttl)
	if s.strikes() {
		return s.Store.Increment(ctx, key, by, ttl)
	}
	return sum, err
}

// stolenLock does not wait for the holder.
type stolenLock struct{ *inkanstore.Store }

func (s stolenLock) WaitLock(ctx context.Context, name string, opts ...inkanstore.LockOption) (*inkanstore.Lease, error) {
	if _, err := s.ForceUnlock(ctx, name); err != nil {
		return nil, err
	}
	return s.Store.WaitLock(ctx, name, opts...)
}

// earlyUnlock frees its lock before the transaction ends.
type earlyUnlock struct {
	*inkanstore.Store
	db *gorm.DB
}

func (s earlyUnlock) LockedTransaction(ctx context.Context, name string, fn func(*gorm.DB) error, opts ...inkanstore.LockOption) error {
	if err := s.WithWaitLock(ctx, name, func(context.Context, *inkanstore.Lease) error { return nil }, opts...); err != nil {
		return err
	}
	return s.db.Transaction(func(tx *gorm.DB) error {
		defer time.Sleep(load.Deadline / 2) // for the next holder to read before this commits
		return fn(tx)
	})
}

type lostMessage struct {
	*inkanstore.Store
	sometimes
}

func (s *lostMessage) Publish(ctx context.Context, channel string, message any) error {
	if s.strikes() {
		return nil
	}
	return s.Store.Publish(ctx, channel, message)
}

// lateDelete ignores the deadline of its first call.
type lateDelete struct {
	*inkanstore.Store
	struck atomic.Bool
}

func (s *lateDelete) Delete(ctx context.Context, keys ...string) error {
	if !s.struck.Swap(true) {
		time.Sleep(load.Deadline + load.Slack)
	}
	return s.Store.Delete(ctx, keys...)
}
