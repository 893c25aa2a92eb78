package cache

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/once"
	"github.com/inkanstore/inkanstore/internal/run"
)

type loader[T any] func(context.Context, []string) (map[string]T, error)

// fetch is one call's trip to the shared tier. It is a [once.Source].
type fetch[T any] struct {
	*Cache[T]
	conn    run.Conn
	keys    []string
	load    loader[T]
	results []result[T]
	// generation is the cache's, at the last read. Only values of that one count.
	generation []byte
	// copies are for the local tier, or nil if nothing is to be kept there.
	copies []pending
}

// fetch returns a result for each of the keys, which are distinct.
func (c *Cache[T]) fetch(ctx context.Context, operation string, keys []string, load loader[T]) (_ []result[T], err error) {
	var outcome once.Result
	done := c.view().Observe(ctx, operation)
	defer func() { done(outcome.Waited, !outcome.Ran, err) }()

	f := &fetch[T]{Cache: c, keys: keys, load: load, results: make([]result[T], len(keys))}
	if f.conn, err = c.view().Route(ctx, core.StoreTable); err != nil {
		return nil, err
	}
	stored, err := c.stored(keys)
	if err != nil || len(keys) == 0 {
		return nil, err
	}
	if c.local != nil && !c.inTx {
		f.copies = c.local.begin(keys)
	}
	if outcome, err = c.view().Core.Once.Fetch(ctx, f.conn, stored, c.terms, f); err != nil {
		return nil, err
	}
	if f.copies != nil && (!outcome.Ran || f.stillCurrent(ctx)) {
		c.local.keep(f.copies)
	}
	return f.results, nil
}

func (s *settings) stored(keys []string) (stored []string, err error) {
	stored = make([]string, len(keys))
	for i := 0; i < len(keys) && err == nil; i++ {
		stored[i], err = s.Values.Encode("key", keys[i])
	}
	return stored, err
}

// stillCurrent reports whether no InvalidateAll has raced with the loads. Storing
// them does not show that.
func (f *fetch[T]) stillCurrent(ctx context.Context) bool {
	if !slices.ContainsFunc(f.copies, func(p pending) bool { return p.entry != nil }) || !f.local.trusted() {
		return false
	}
	now, err := f.view().Core.KV.Get(ctx, f.conn, f.Generation)
	return err == nil && bytes.Equal(now, f.generation)
}

// Read reads the generation with the keys.
func (f *fetch[T]) Read(ctx context.Context, _ engine.ReadKind, keys []string) (rows []engine.Entry, _ error) {
	for some := range slices.Chunk(append(slices.Clip(keys), f.Generation), engine.MaxList) {
		more, err := f.view().Core.KV.Read(ctx, f.conn, engine.GetMany, some...)
		if err != nil {
			return nil, err
		}
		rows = append(rows, more...)
	}
	if now := rows[len(keys)].Value; !bytes.Equal(now, f.generation) {
		for i := range f.copies {
			f.copies[i].entry = nil // it is of an earlier one
		}
		f.generation = now
	}
	return rows[:len(keys)], nil
}

func (f *fetch[T]) Accept(i int, v once.Value) bool {
	r := &f.results[i]
	*r = result[T]{}
	decoded, ok := f.format.Decode(f.generation, v.Text, &r.value)
	if r.found = decoded.Found; ok && v.Keep && f.copies != nil {
		if own, ok := f.copyOf(r); ok {
			f.copies[i].fill(&entry{value: &own, size: decoded.Size}, v.TTL)
		}
	}
	return ok
}

func (f *fetch[T]) Load(ctx context.Context, which []int) ([]once.Value, error) {
	missing := make([]string, len(which))
	for i, index := range which {
		missing[i] = f.keys[index]
	}
	loaded, err := f.load(ctx, missing)
	if err != nil {
		return nil, err
	}
	values, limit := make([]once.Value, len(which)), f.view().MaxValue(f.conn)
	for i, index := range which {
		v := &values[i]
		if value, found := loaded[f.keys[index]]; found {
			v.TTL, v.Keep = f.ttl, true
			v.Text, err = f.format.Encode(f.generation, &value)
		} else {
			v.TTL, v.Keep = f.notFoundTTL, f.keepsNotFound
			v.Text, err = f.format.Encode(f.generation, nil)
		}
		if err != nil {
			return nil, fmt.Errorf("cache: %w", err)
		} else if len(v.Text) > limit {
			return nil, fmt.Errorf("cache: %w: %d bytes once encoded, and the limit is %d", inkanstore.ErrTooLarge, len(v.Text), limit)
		}
	}
	return values, nil
}
