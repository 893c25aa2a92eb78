package main

import (
	"context"
	"time"
)

// inkan is the recipe with the statements of the inkan library, which takes more of them for these three calls.
type inkan struct{ recipe }

func (i inkan) Add(ctx context.Context, key string, value any, ttl time.Duration) (bool, error) {
	if _, err := i.change(ctx, inkanDeleteIfExpired, prefix+key); err != nil {
		return false, err
	}
	return i.store(ctx, inkanInsert, key, value, ttl.Microseconds())
}

func (i inkan) Take(ctx context.Context, key string, dest any) (found bool, err error) {
	err = i.transaction(ctx, func(tx client) (err error) {
		found, err = tx.Take(ctx, key, dest)
		return err
	})
	return found, err
}

func (i inkan) Increment(ctx context.Context, key string, by int64, ttl time.Duration) (count int64, err error) {
	err = i.transaction(ctx, func(tx client) error {
		if _, err := tx.(recipe).change(ctx, inkanUpsertCount, prefix+key, by, ttl.Microseconds()); err != nil {
			return err
		}
		return must(tx.Get(ctx, key, &count))
	})
	return count, err
}
