package kv

import (
	"context"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/sched"
)

// optimisticTakes is how often Take reads a value that then changes under it,
// before it holds the key instead.
const optimisticTakes = 3

// Update holds a key while decide looks at its latest row, and then writes the
// change, if there is one. Decide runs again if the commit has to be retried.
func (s *Store) Update(ctx context.Context, c run.Conn, key string, decide func(engine.Entry) (*engine.Change, error)) error {
	use := run.Hold
	if c.Hosted() > 0 {
		use = run.Nested
	} else if !c.InTx() {
		// The calls for a key take turns here, where that costs no connection.
		ctx, cancel := c.Bounded(ctx)
		defer cancel()
		line, leave := s.updates.Join(key)
		defer leave()
		select {
		case line.Turn <- struct{}{}:
			defer func() { <-line.Turn }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	var refusal error // kept from the engine, which might take it for a deadlock of its own
	err := sched.Alone(ctx, c, use, func(ctx context.Context, c run.Conn) error {
		return s.Store.Update(ctx, c, key, func(entry engine.Entry) (change *engine.Change) {
			if refusal == nil {
				c.Host(func() { change, refusal = decide(entry) })
			}
			if refusal != nil {
				return nil
			}
			return change
		})
	})
	if refusal != nil {
		return refusal
	}
	return err
}

// AddOrGet runs an Add. It returns the live value if that loses, and else nil.
func (s *Store) AddOrGet(ctx context.Context, c run.Conn, add *engine.Op) (existing []byte, err error) {
	// It goes round again only if the key went away between the two steps.
	for existing == nil && err == nil {
		var added bool
		if added, err = s.Write(ctx, c, add); added || err != nil {
			break
		}
		if !c.InTx() {
			existing, err = s.Get(ctx, c, add.Key)
			continue
		}
		err = s.Update(ctx, c, add.Key, func(entry engine.Entry) (none *engine.Change, _ error) { // past the snapshot
			if entry.Live() {
				existing = entry.Value
			}
			return none, nil
		})
	}
	return existing, err
}

// Take deletes a live key whose value accept agrees to. The last value that
// accept saw is the one that was taken.
func (s *Store) Take(ctx context.Context, c run.Conn, key string, accept func([]byte) error) (found bool, err error) {
	for try := 0; try < optimisticTakes && !c.InTx(); try++ {
		entries, err := s.Read(ctx, c, engine.Peek, key)
		if err != nil {
			return false, err
		}
		entry := entries[0]
		if entry.Claimed() {
			break // taking a key that is being computed deletes it too
		} else if !entry.Live() {
			return false, nil
		}
		if err := accept(entry.Value); err != nil {
			return false, err
		}
		if won, err := s.Write(ctx, c, &engine.Op{Kind: engine.DeleteIf, Key: key, Old: entry.Value}); won || err != nil {
			return won, err
		}
	}
	err = s.Update(ctx, c, key, func(entry engine.Entry) (change *engine.Change, err error) {
		if found = entry.Live(); found {
			err = accept(entry.Value)
		}
		if found || entry.Claimed() {
			change = &engine.Change{Key: key, Remove: true}
		}
		return change, err
	})
	return found && err == nil, err
}
