package inkanstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/inkanstore/inkanstore/internal/codec"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/once"
	"github.com/inkanstore/inkanstore/internal/run"
)

// RememberPartial lets Remember cache a type of which JSON keeps only a part,
// such as a struct with a field that is tagged json:"-". Every caller then gets
// the value without that field, the one that computed it included.
func RememberPartial() LockOption { return func(o *lockOptions) { o.partial = true } }

// Remember is Get that, on a miss, calls compute and stores its result for ttl.
// Of all processes that miss at once, one computes while the others wait. If
// compute fails, its caller gets the error and the next in line computes.
// [LockTimeout] bounds the wait, [LockMaxHold] the computation, and [LockTTL], 10 s
// by default, how long a process that died holds up the others. Under dbresolver,
// queries that have compute's context read the primary.
//
// The result is stored only if nobody has written, deleted or cleared the key
// since the miss; otherwise it is just returned. A stored value that dest cannot
// hold, or that lacks one of its fields, is a miss. Nothing of what dest held before is kept. A type that JSON would
// not keep whole is refused, unless [RememberPartial] is given.
func (s *Store) Remember(ctx context.Context, key string, dest any, ttl time.Duration, compute func(context.Context) (any, error), opts ...LockOption) error {
	opts = append([]LockOption{LockTTL(10 * time.Second)}, opts...)
	_, err := s.once(ctx, "remember", key, ttl, opts, func(c run.Conn, o lockOptions, call once.Call) (result once.Result, err error) {
		whole := func(value any) error {
			if err := codec.Lossy(value); err != nil && !o.partial {
				return fmt.Errorf("inkanstore: %w; Remember stores JSON, so use package cache, which keeps every field, "+
					"or pass RememberPartial if the loss is meant", err)
			}
			return nil
		}
		if err = codec.CheckDest(dest); err == nil {
			err = errors.Join(whole(codec.Blank(dest)), needs("Remember", compute == nil))
		}
		if err != nil {
			return result, err
		}
		decode := func(raw []byte) error {
			err := codec.Replace(raw, dest)
			if err == nil && codec.Lacks(raw, dest) {
				return errors.New("inkanstore: the value is of an earlier shape")
			}
			return err
		}
		return s.view().Core.Once.Remember(ctx, c, call, decode, func(ctx context.Context) ([]byte, error) {
			value, err := compute(ctx)
			if err == nil {
				err = whole(value)
			}
			if err != nil {
				return nil, err
			}
			raw, err := s.encode(c, value)
			// A value of another type than dest's must not pass for an earlier shape of it.
			if filled := codec.Blank(dest); err == nil && codec.Decode(raw, filled) == nil && codec.Lacks(raw, filled) {
				return s.encode(c, filled)
			}
			return raw, err
		})
	})
	return err
}

// RunOnce runs fn unless some process has begun a successful run, for this key,
// within the period; a period of 0 is for ever. The period is cut by 1%, and at
// most a minute, so that a timer which fires a moment early still runs fn.
//
// While one runs it, the others wait. If it succeeds, none of them repeats it,
// however long it took. If it fails or dies, the next in line runs it. Ran says
// whether this call ran fn. The options are those of the lock that is held meanwhile.
func (s *Store) RunOnce(ctx context.Context, key string, period time.Duration, fn func(context.Context) error, opts ...LockOption) (ran bool, err error) {
	return s.once(ctx, "run_once", key, period, opts, func(c run.Conn, _ lockOptions, call once.Call) (once.Result, error) {
		if err := needs("RunOnce", fn == nil); err != nil {
			return once.Result{}, err
		}
		return s.view().Core.Once.Run(ctx, c, call, fn)
	})
}

// once checks what Remember and RunOnce share, and tells the observer of the
// call as a whole.
func (s *Store) once(
	ctx context.Context, name, key string, ttl time.Duration, opts []LockOption,
	do func(run.Conn, lockOptions, once.Call) (once.Result, error),
) (ran bool, err error) {
	var result once.Result
	done := s.view().Observe(ctx, name)
	// A Remember that ran its function missed, and a RunOnce that did not.
	defer func() { done(result.Waited, result.Ran == (name == "run_once"), err) }()
	c, err := s.view().Route(ctx, core.StoreTable)
	if err != nil {
		return false, err
	}
	if c.InTx() {
		return false, fmt.Errorf("%w: others would get its result before the commit", ErrInTransaction)
	}
	_, invalid := s.view().Space.Encode("key", key)
	o, err := s.lockOptions(opts, true)
	if err = errors.Join(invalid, checkTTL(ttl), err, ctx.Err()); err != nil {
		return false, err
	}
	result, err = do(c, o, once.Call{
		Space: s.view().Space, Key: key, TTL: ttl, Lock: o.Request, Timeout: o.timeout,
		Locks: func() (run.Conn, error) { return s.view().Route(ctx, core.LocksTable) },
	})
	return result.Ran, err
}
