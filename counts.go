package inkanstore

import (
	"context"
	"errors"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Condition is something that must hold for [Store.IncrementIf] to count.
type Condition func(*engine.Bounds)

// Exists is the condition that the key is there, and has not expired.
func Exists() Condition { return func(b *engine.Bounds) { b.MustExist = true } }

// AtLeast is the condition that the sum is floor or more.
func AtLeast(floor int64) Condition {
	return func(b *engine.Bounds) { b.Floor = max(b.Floor, floor) }
}

// AtMost is the condition that the sum is ceiling or less.
func AtMost(ceiling int64) Condition {
	return func(b *engine.Bounds) { b.Ceiling = min(b.Ceiling, ceiling) }
}

// Counted is the result of [Store.IncrementIf].
type Counted struct {
	// OK says whether the conditions held, and so whether the count was changed.
	OK bool
	// Found says whether the key was there before the call.
	Found bool
	// Count is the sum if OK, and else the count as it stands. That of a missing key is 0.
	Count int64
}

// IncrementIf is [Store.Increment] that changes nothing unless all the conditions
// hold. The check and the change are one step, so no number of callers at once can
// take a count past a bound. A condition that does not hold is no error.
func (s *Store) IncrementIf(ctx context.Context, key string, by int64, ttl time.Duration, conditions ...Condition) (result Counted, err error) {
	_, err = s.onKey(ctx, "increment_if", key, ttl, func(c run.Conn, key string) (bool, error) {
		op := &engine.Op{Kind: engine.IncrementIf, Key: key, By: by, TTL: ttl, Bounds: engine.Unbounded()}
		for _, condition := range conditions {
			if condition == nil {
				return false, errors.New("inkanstore: one of IncrementIf's conditions is nil")
			}
			condition(&op.Bounds)
		}
		if op.Floor > op.Ceiling {
			return false, errors.New("inkanstore: IncrementIf's AtLeast is above its AtMost, so no sum could meet both")
		}
		ok, err := s.view().Core.KV.Write(ctx, c, op)
		if err == nil {
			result = Counted{OK: ok, Found: op.Found, Count: op.Count}
		}
		return ok, err
	})
	return result, err
}
