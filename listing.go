package inkanstore

import (
	"context"
	"errors"
	"iter"
	"strings"

	"github.com/inkanstore/inkanstore/internal/codec"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/keys"
	"github.com/inkanstore/inkanstore/internal/run"
)

// ErrHashedKeys means that a listing left out keys of which only a hash is stored.
var ErrHashedKeys = errors.New(`inkanstore: some keys cannot be listed, because they are stored as hashes: ` +
	`they have over 255 bytes with their prefix and namespace, or start with \x01`)

// Keys yields the keys of a [Store.Namespace] in byte order, and none of the
// namespaces inside it. It reads 900 to a statement and holds nothing in between,
// so the loop may make any call. A key that is there throughout comes exactly once.
//
// An error ends the loop. [ErrHashedKeys] comes after all the other keys.
func (s *Store) Keys(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if err := s.list(ctx, "Keys", false, func(key string, _ []byte) bool { return yield(key, nil) }); err != nil {
			yield("", err)
		}
	}
}

// All returns the keys that [Store.Keys] would, with their values. It is for a
// namespace that fits in memory. With [ErrHashedKeys] it still returns the other keys.
func (t Typed[T]) All(ctx context.Context) (map[string]T, error) {
	values := map[string]T{}
	var unfit error
	err := t.list(ctx, "All", true, func(key string, raw []byte) bool {
		var value T
		unfit = codec.Decode(raw, &value)
		values[key] = value
		return unfit == nil
	})
	if err == nil {
		err = unfit
	}
	if err != nil && !errors.Is(err, ErrHashedKeys) {
		return nil, err
	}
	return values, err
}

// list visits the namespace's keys, until visit returns false.
func (s *Store) list(ctx context.Context, call string, values bool, visit func(key string, value []byte) bool) (unlisted error) {
	for next := ""; ; {
		var page []engine.Pair
		if _, err := s.do(ctx, strings.ToLower(call), core.StoreTable, func(c run.Conn) (bool, error) {
			from, to, err := s.keyRange(call)
			if err == nil {
				page, err = s.view().Core.KV.List(ctx, c, max(from, next), to, values)
			}
			return true, err
		}); err != nil {
			return err
		}
		for _, pair := range page {
			if key, _ := s.view().Space.Decode(pair.Key); strings.HasPrefix(key, keys.Reserved) {
				unlisted = ErrHashedKeys
			} else if !visit(key, pair.Value) {
				return nil
			}
		}
		if len(page) < engine.MaxList {
			return unlisted
		}
		next = page[len(page)-1].Key + "\x00"
	}
}
