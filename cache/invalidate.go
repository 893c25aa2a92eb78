package cache

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
)

const (
	// noticeKeys is the most keys in one message.
	noticeKeys = 1024
	// noticeGrace is how long after its context has ended a call still tries to
	// send the messages for rows that it has changed.
	noticeGrace = time.Second
)

// notice is the message that tells the local tiers of an invalidation.
type notice struct {
	ID string `json:"id"`
	// Keys has the keys' digests. With none, it is all keys.
	Keys []uint64 `json:"keys,omitempty"`
}

// Invalidate drops the keys' values, and keeps any load of them that is under way
// from being stored. Call it whenever their source changes: best in the same
// transaction, with [Cache.WithTx], or else after the commit. If it fails, it
// may have had a part of its effect, and is safe to repeat.
func (c *Cache[T]) Invalidate(ctx context.Context, keys ...string) error {
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	var notices []notice
	for some := range slices.Chunk(keys, noticeKeys) {
		n := notice{ID: rand.Text()}
		for _, key := range some {
			n.Keys = append(n.Keys, digest(key))
		}
		notices = append(notices, n)
	}
	return c.invalidate(ctx, "cache_invalidate", notices, func(conn run.Conn) error {
		stored, err := c.stored(keys)
		if err != nil {
			return err
		} else if !conn.InTx() {
			return c.view().Core.KV.Delete(ctx, conn, stored)
		}
		// Each key gets an expired row, so that a missing one is held too, and cannot be
		// claimed before the commit. The value is new, because a write that changes
		// nothing would leave the transaction reading from its snapshot.
		rows, value := make([]engine.Change, len(stored)), unique()
		for i, key := range stored {
			rows[i] = engine.Change{Key: key, Value: value, TTL: engine.Expired}
		}
		return c.view().Core.KV.SetAll(ctx, conn, rows)
	})
}

// InvalidateAll is Invalidate for every key. It writes one row, however many
// there are. The old values stay in the table until they expire or are loaded again.
func (c *Cache[T]) InvalidateAll(ctx context.Context) error {
	return c.invalidate(ctx, "cache_invalidate_all", []notice{{ID: rand.Text()}}, func(conn run.Conn) error {
		_, err := c.view().Core.KV.Write(ctx, conn, &engine.Op{Kind: engine.Set, Key: c.Generation, Value: unique()})
		return err
	})
}

func unique() []byte { return []byte(strconv.Quote(rand.Text())) }

// invalidate changes the shared tier, and then tells the local ones. In the other
// order, one of them could read the old value again.
func (c *Cache[T]) invalidate(ctx context.Context, operation string, notices []notice, write func(run.Conn) error) (err error) {
	view := c.view()
	done := view.Observe(ctx, operation)
	defer func() { done(0, true, err) }()
	rows, err := view.Route(ctx, core.StoreTable)
	if err != nil {
		return err
	}
	messages, err := view.Route(ctx, core.EventsTable)
	if err != nil {
		return err
	}
	err = write(rows)
	// Another Cache of this name may have a local tier, even if this one has none.
	if local := tierOf(view.Core, c.Generation); local != nil {
		for _, n := range notices {
			local.apply(n, c.inTx && err == nil)
		}
	}
	if !c.inTx {
		var cancel context.CancelFunc
		ctx, cancel = group.Trailing(context.WithoutCancel(ctx), ctx, noticeGrace)
		defer cancel()
	}
	for i := 0; i < len(notices) && err == nil; i++ {
		m := &engine.Message{Channel: c.Generation}
		if m.Body, err = json.Marshal(notices[i]); err == nil {
			err = view.Core.Feed.Publish(ctx, messages, m)
		}
	}
	return err
}
