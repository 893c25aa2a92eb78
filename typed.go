package inkanstore

import (
	"context"
	"time"

	"gorm.io/gorm"
)

// Typed is a [Store] whose values are of type T. The calls that have no value,
// such as Delete, Expire and Keys, are the Store's own. Values are the same JSON
// either way, so a key that one wrote, the other can read.
//
// With a miss or an error, a call returns T's zero value.
type Typed[T any] struct{ *Store }

// Of returns store with values of type T. Like a Store, it is cheap to make and
// safe for concurrent use. To keep one type's keys apart from another's, give each
// a namespace:
//
//	carts := inkanstore.Of[Cart](store.Namespace("carts"))
func Of[T any](store *Store) Typed[T] {
	if store == nil {
		store = From(nil)
	}
	return Typed[T]{store}
}

// WithTx returns this view inside tx's transaction.
func (t Typed[T]) WithTx(tx *gorm.DB) Typed[T] { return Of[T](t.Store.WithTx(tx)) }

// WithoutTx returns this view outside any transaction; see [Store.WithoutTx].
func (t Typed[T]) WithoutTx() Typed[T] { return Of[T](t.Store.WithoutTx()) }

// WithPrefix returns this view under another prefix; see [Store.WithPrefix].
func (t Typed[T]) WithPrefix(prefix string) Typed[T] { return Of[T](t.Store.WithPrefix(prefix)) }

// Namespace returns the namespace of that name inside this view; see [Store.Namespace].
func (t Typed[T]) Namespace(name string) Typed[T] { return Of[T](t.Store.Namespace(name)) }

// Get returns a key's value. A stored value that a T cannot hold is an error.
func (t Typed[T]) Get(ctx context.Context, key string) (value T, found bool, err error) {
	found, err = t.Store.Get(ctx, key, &value)
	return unlessFailed(value, err), found, err
}

// Set stores value, and replaces the key's TTL too. A ttl of 0 is no expiry.
func (t Typed[T]) Set(ctx context.Context, key string, value T, ttl time.Duration) error {
	return t.Store.Set(ctx, key, encodable(value), ttl)
}

// Add is Set for a key that is missing or expired. Of many at once, one wins.
func (t Typed[T]) Add(ctx context.Context, key string, value T, ttl time.Duration) (added bool, err error) {
	return t.Store.Add(ctx, key, encodable(value), ttl)
}

// AddOrGet is Add that returns the key's value: the one that was given if it was
// added, and else the one that was there.
func (t Typed[T]) AddOrGet(ctx context.Context, key string, value T, ttl time.Duration) (stored T, added bool, err error) {
	if added, err = t.Store.AddOrGet(ctx, key, encodable(value), ttl, &stored); added {
		stored = value
	}
	return unlessFailed(stored, err), added, err
}

// Replace is Set for a key that is there. It never brings back one that was
// deleted or has expired.
func (t Typed[T]) Replace(ctx context.Context, key string, value T, ttl time.Duration) (replaced bool, err error) {
	return t.Store.Replace(ctx, key, encodable(value), ttl)
}

// Take gets and deletes a key. Of many at once, one gets the value. If a T cannot
// hold it, the key stays.
func (t Typed[T]) Take(ctx context.Context, key string) (value T, found bool, err error) {
	found, err = t.Store.Take(ctx, key, &value)
	return value, found, err
}

// GetMany returns each of the keys that is there, with its value.
func (t Typed[T]) GetMany(ctx context.Context, keys []string) (values map[string]T, err error) {
	err = t.Store.GetMany(ctx, keys, &values)
	return unlessFailed(values, err), err
}

// SetMany is Set for several keys, all or none.
func (t Typed[T]) SetMany(ctx context.Context, values map[string]T, ttl time.Duration) error {
	untyped := make(map[string]any, len(values))
	for key, value := range values {
		untyped[key] = encodable(value)
	}
	return t.Store.SetMany(ctx, untyped, ttl)
}

// Remember is Get that, on a miss, calls compute and stores its result for ttl.
// Of all processes that miss at once, one computes; see [Store.Remember].
func (t Typed[T]) Remember(ctx context.Context, key string, ttl time.Duration, compute func(context.Context) (T, error), opts ...LockOption) (value T, err error) {
	var untyped func(context.Context) (any, error)
	if compute != nil {
		untyped = func(ctx context.Context) (any, error) {
			computed, err := compute(ctx)
			return encodable(computed), err
		}
	}
	err = t.Store.Remember(ctx, key, &value, ttl, untyped, opts...)
	return unlessFailed(value, err), err
}

// encodable returns a pointer to value, because encoding/json overlooks a
// MarshalJSON on *T otherwise. A string has none, and as itself is refused unread
// if it is too large.
func encodable[T any](value T) any {
	if text, ok := any(&value).(*string); ok {
		return *text
	}
	return &value
}

// unlessFailed keeps a half-decoded value from the caller.
func unlessFailed[T any](value T, err error) T {
	if err != nil {
		return *new(T)
	}
	return value
}
