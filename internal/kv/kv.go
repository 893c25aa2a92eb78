// Package kv is the key-value store on encoded keys and JSON text.
package kv

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/sched"
)

const (
	// batchKeys is the most keys in a batch.
	batchKeys = 64
	// fewKeys is the most keys of a read that may share a batch.
	fewKeys = 8
)

// Store is one key-value table.
type Store struct {
	engine.Store
	// Large values are read apart from the rest, so that they hold up no other call.
	reads, largeReads *sched.Queue[*engine.Read]
	writes            *sched.Queue[*engine.Op]
	updates           group.Lines[struct{}]
}

// New returns the Store on an engine's table.
func New(g *group.Group, table engine.Store) *Store {
	writes := sched.New(g, sched.Config[*engine.Op]{Use: run.WriteBatch, MaxKeys: batchKeys, SQL: table.WriteSQL, Send: table.Apply})
	reader := func(keys, limit int) *sched.Queue[*engine.Read] {
		return sched.New(g, sched.Config[*engine.Read]{
			Use: run.ReadBatch, MaxKeys: keys, SQL: table.ReadSQL, Beside: &writes.Callers,
			Send: func(ctx context.Context, c run.Conn, reads []*engine.Read) error {
				if len(reads) == 1 {
					return table.Get(ctx, c, reads, math.MaxInt32)
				}
				return table.Get(ctx, c, reads, max(limit, batchKeys*sched.MaxItem/len(reads))) // fewer may be larger
			},
		})
	}
	return &Store{Store: table, reads: reader(batchKeys, sched.MaxItem), largeReads: reader(4, math.MaxInt32), writes: writes}
}

// Read returns the rows of up to MaxList keys.
func (s *Store) Read(ctx context.Context, c run.Conn, kind engine.ReadKind, keys ...string) ([]engine.Entry, error) {
	r := &engine.Read{Kind: kind, Keys: keys, Entries: make([]engine.Entry, len(keys))}
	if len(keys) > fewKeys {
		return r.Entries, s.reads.Solo(ctx, c, r)
	}
	err := s.reads.Do(ctx, c, keys[0], 0, r)
	if err == nil && kind != engine.TTL && slices.ContainsFunc(r.Entries, func(e engine.Entry) bool { return e.Live() && e.Value == nil }) {
		err = s.largeReads.Do(ctx, c, keys[0], 0, r)
	}
	return r.Entries, err
}

// Get returns a live key's value, or nil.
func (s *Store) Get(ctx context.Context, c run.Conn, key string) ([]byte, error) {
	entries, err := s.Read(ctx, c, engine.Get, key)
	if err != nil || !entries[0].Live() {
		return nil, err
	}
	return entries[0].Value, nil
}

// GetAll calls found for each live key.
func (s *Store) GetAll(ctx context.Context, c run.Conn, keys []string, found func(key string, value []byte)) error {
	slices.Sort(keys)
	for some := range slices.Chunk(slices.Compact(keys), engine.MaxList) {
		entries, err := s.Read(ctx, c, engine.GetMany, some...)
		if err != nil {
			return err
		}
		for i, entry := range entries {
			if entry.Live() {
				found(some[i], entry.Value)
			}
		}
	}
	return nil
}

// Write runs an op, and returns its Done.
func (s *Store) Write(ctx context.Context, c run.Conn, op *engine.Op) (bool, error) {
	if err := s.writes.Do(ctx, c, op.Key, len(op.Value)+len(op.Old), op); err != nil {
		return false, err
	}
	return op.Done, op.Refusal
}

// Meter runs an op of that kind. One that cannot add anything needs only a read.
func (s *Store) Meter(ctx context.Context, c run.Conn, op *engine.Op) error {
	if op.By > 0 && op.By <= op.Ceiling {
		_, err := s.Write(ctx, c, op)
		return err
	}
	entries, err := s.Read(ctx, c, engine.Peek, op.Key)
	if err == nil {
		op.Rehearse(entries[0])
	}
	return err
}

// SetAll writes all rows, or none.
func (s *Store) SetAll(ctx context.Context, c run.Conn, rows []engine.Change) error {
	if len(rows) == 0 {
		return nil
	}
	slices.SortFunc(rows, func(a, b engine.Change) int { return strings.Compare(a.Key, b.Key) })
	return sched.Alone(ctx, c, run.Solo, func(ctx context.Context, c run.Conn) error { return s.Store.SetAll(ctx, c, rows) })
}

// Delete removes all keys, or none.
func (s *Store) Delete(ctx context.Context, c run.Conn, keys []string) error {
	switch slices.Sort(keys); len(keys) {
	case 0:
		return nil
	case 1:
		_, err := s.Write(ctx, c, &engine.Op{Kind: engine.Delete, Key: keys[0]})
		return err
	}
	return sched.Alone(ctx, c, run.Solo, func(ctx context.Context, c run.Conn) error { return s.DeleteAll(ctx, c, keys) })
}

// Clear removes the keys with from <= k < to, some at a time.
func (s *Store) Clear(ctx context.Context, c run.Conn, from, to string) error {
	for {
		keys, err := s.Keys(ctx, c, from, to)
		if err == nil {
			err = s.Delete(ctx, c, keys)
		}
		if err != nil || len(keys) < engine.MaxList {
			return err
		}
		from = keys[len(keys)-1]
	}
}
