package inkanstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/internal/codec"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/locks"
	"github.com/inkanstore/inkanstore/internal/run"
)

// maxLockNote is the most bytes of a lock's description, and of its metadata.
const maxLockNote = 64 << 10

// LockOption configures one acquisition.
type LockOption func(*lockOptions)

type lockOptions struct {
	locks.Request
	timeout  time.Duration
	metadata any
	partial  bool
}

// LockTTL sets how long a lease lasts without renewal, and so how long a
// crashed holder blocks others. The default is 60 s.
func LockTTL(ttl time.Duration) LockOption { return func(o *lockOptions) { o.TTL = ttl } }

// LockTimeout sets how long to wait. The default, 0, is until the context ends.
// Lock and WithLock do not wait, and refuse it.
func LockTimeout(d time.Duration) LockOption { return func(o *lockOptions) { o.timeout = d } }

// LockDescription stores up to 64 KiB of text with the lock, for [Store.InspectLock].
func LockDescription(text string) LockOption { return func(o *lockOptions) { o.Description = text } }

// LockMetadata stores up to 64 KiB of JSON with the lock, for [Store.InspectLock].
func LockMetadata(value any) LockOption { return func(o *lockOptions) { o.metadata = value } }

// LockRenew makes a lease from Lock or WaitLock renew until Unlock. The forms
// that take a function always renew.
func LockRenew() LockOption { return func(o *lockOptions) { o.Renew = true } }

// LockMaxHold ends the lease after d, however it is renewed or extended, so that
// a function that hangs cannot hold the lock for ever.
func LockMaxHold(d time.Duration) LockOption { return func(o *lockOptions) { o.MaxHold = d } }

// Lock acquires a lock, or returns [ErrLockTaken] at once. The lease ends at its
// TTL unless [LockRenew] is given. Locks are not re-entrant.
func (s *Store) Lock(ctx context.Context, name string, opts ...LockOption) (*Lease, error) {
	return s.acquire(ctx, name, false, opts)
}

// WaitLock is Lock that waits its turn, holding no connection. When
// [LockTimeout] or the context's deadline ends the wait, it returns [ErrTimeout].
func (s *Store) WaitLock(ctx context.Context, name string, opts ...LockOption) (*Lease, error) {
	return s.acquire(ctx, name, true, opts)
}

// WithLock acquires a lock as Lock does, renews it while fn runs, and unlocks
// however fn ends. The context that fn gets ends with ctx or with the lease. It
// returns fn's error, joined with [ErrLockLost] if the lease was lost meanwhile.
func (s *Store) WithLock(ctx context.Context, name string, fn func(context.Context, *Lease) error, opts ...LockOption) error {
	return s.withLock(ctx, name, false, fn, opts)
}

// WithWaitLock is WithLock that waits as WaitLock does.
func (s *Store) WithWaitLock(ctx context.Context, name string, fn func(context.Context, *Lease) error, opts ...LockOption) error {
	return s.withLock(ctx, name, true, fn, opts)
}

func (s *Store) withLock(ctx context.Context, name string, wait bool, fn func(context.Context, *Lease) error, opts []LockOption) error {
	lease, err := s.acquire(ctx, name, wait, append(slices.Clip(opts), LockRenew()))
	if err != nil {
		return err
	}
	return lease.held.Run(ctx, lease.Unlock, func(ctx context.Context) error {
		if err := needs("the lock's call", fn == nil); err != nil {
			return err
		}
		return fn(ctx, lease)
	})
}

// LockedTransaction waits for a lock, then runs fn in a transaction that the
// lease guards, commits unless fn returns an error, and unlocks. No two such
// transactions for one name overlap, even if a holder is paused past its TTL.
func (s *Store) LockedTransaction(ctx context.Context, name string, fn func(tx *gorm.DB) error, opts ...LockOption) error {
	committed := false
	err := s.WithWaitLock(ctx, name, func(ctx context.Context, lease *Lease) error {
		err := s.view().Core.Router.AppTx(ctx, s.view().DB, func(tx *gorm.DB) error {
			if err := cmp.Or(lease.Guard(tx), needs("LockedTransaction", fn == nil)); err != nil {
				return err
			}
			return fn(tx)
		})
		committed = err == nil
		return err
	}, opts...)
	if committed {
		return nil // the guard held to the commit, whatever became of the lease
	}
	return err
}

func (s *Store) acquire(ctx context.Context, name string, wait bool, opts []LockOption) (_ *Lease, err error) {
	operation, waited := "lock", time.Duration(0)
	if wait {
		operation = "wait_lock"
	}
	done := s.view().Observe(ctx, operation)
	defer func() { done(waited, true, err) }()

	c, err := s.view().Route(ctx, core.LocksTable)
	if s.view().Core != nil && s.view().DB != nil && run.InTx(s.view().DB) && !errors.Is(err, ErrClosed) {
		err = fmt.Errorf("%w: a lock that is released before the commit protects nothing; use LockedTransaction", ErrInTransaction)
	}
	if err != nil {
		return nil, err
	}
	o, err := s.lockOptions(opts, wait)
	if err == nil {
		o.Name, err = s.lockName(name)
	}
	if err != nil {
		return nil, err
	}
	var held *locks.Lease
	if wait {
		began := time.Now()
		held, err = s.view().Core.Locks.Wait(ctx, c, o.Request, o.timeout)
		waited = time.Since(began)
	} else {
		held, err = s.view().Core.Locks.Try(ctx, c, o.Request)
	}
	if held == nil {
		return nil, err
	}
	return &Lease{store: s, held: held}, nil
}

func (s *Store) lockOptions(opts []LockOption, wait bool) (o lockOptions, err error) {
	o.TTL = time.Minute
	for _, opt := range opts {
		opt(&o)
	}
	switch {
	case o.timeout < 0:
		return o, fmt.Errorf("inkanstore: LockTimeout(%v) is negative", o.timeout)
	case o.timeout > 0 && o.timeout < time.Millisecond:
		return o, fmt.Errorf("inkanstore: LockTimeout(%v) is under a millisecond; it is a time.Duration, such as 5*time.Second", o.timeout)
	case o.timeout > 0 && !wait:
		return o, errors.New("inkanstore: Lock and WithLock do not wait, so LockTimeout has no meaning there; use WaitLock or WithWaitLock")
	case len(o.Description) > maxLockNote:
		return o, fmt.Errorf("%w: the lock's description has %d bytes, and the limit is %d", ErrTooLarge, len(o.Description), maxLockNote)
	case !utf8.ValidString(o.Description):
		return o, errors.New("inkanstore: the lock's description is not valid UTF-8")
	}
	o.Metadata, err = codec.Encode(o.metadata, maxLockNote)
	return o, errors.Join(err, checkLeaseTTL(o.TTL), checkTTL(o.MaxHold))
}

func (s *Store) lockName(name string) (string, error) {
	if name == "" {
		return "", fmt.Errorf("%w: lock name is empty", ErrInvalidKey)
	}
	return s.view().Space.Encode("lock name", name)
}

func checkLeaseTTL(ttl time.Duration) error {
	if ttl == 0 {
		return fmt.Errorf("%w: a lease must expire; to keep it, use LockRenew", ErrInvalidTTL)
	}
	return checkTTL(ttl)
}
