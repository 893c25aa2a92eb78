package formats_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/inkanstore/inkanstore"
)

var (
	long        = strings.Repeat("long", 100)
	errRanAgain = errors.New("it ran again")
)

func holds[T any](o old, store *inkanstore.Store, key string, want T) {
	var got T
	found, err := store.Get(o.ctx, key, &got)
	o.NoError(err)
	o.True(found, key)
	o.Equal(want, got)
}

func (o old) views() map[string]*inkanstore.Store {
	return map[string]*inkanstore.Store{
		"plain": o.store, "prefix": o.store.WithPrefix("app:"), "nested": o.store.Namespace("a").Namespace("b"), "long": o.store.Namespace(long),
	}
}

func TestKeys(t *testing.T) {
	each(t, func(o old) {
		holds(o, o.store, "forever", map[string]any{"text": "é 語 😀 <\x00>\ufffd", "float": 0.1, "list": []any{true, nil}})
		holds(o, o.store, "hour", []byte{0, 255})
		holds[any](o, o.store, "null", nil)
		holds(o, o.store, "not UTF-8", "a\ufffdb")
		for name, view := range o.views() {
			for _, key := range []string{"Key ä ", long, "\x01key"} {
				holds(o, view, key, name+key[:2])
			}
		}
		found, err := o.store.Get(o.ctx, "expired", nil)
		o.NoError(err)
		o.False(found)

		count, err := o.store.Increment(o.ctx, "count", 2, 0)
		o.NoError(err)
		o.Equal(int64(1<<53+3), count)
		for _, key := range []string{"hour", "count"} {
			left, _, err := o.store.TTL(o.ctx, key)
			o.NoError(err)
			o.aboutAnHour(left)
		}
		left, _, err := o.store.TTL(o.ctx, "forever")
		o.NoError(err)
		o.Zero(left)
	})
}

func TestRememberAndRunOnce(t *testing.T) {
	each(t, func(o old) {
		for name, view := range o.views() {
			var got string
			o.NoError(view.Remember(o.ctx, "price", &got, time.Hour, func(context.Context) (any, error) { return nil, errRanAgain }))
			o.Equal(name, got)
		}
		for key, period := range map[string]time.Duration{"daily": 24 * time.Hour, "ever": 0} {
			_, err := o.store.RunOnce(o.ctx, key, period, func(context.Context) error { return errRanAgain })
			o.NoError(err, key)
		}
	})
}

func TestLocks(t *testing.T) {
	each(t, func(o old) {
		token := func(name string) uint64 {
			token, err := strconv.ParseUint(o.given["token of "+name], 10, 64)
			o.NoError(err)
			return token + tokensAhead
		}
		// The swept lock has no row, so only the floor keeps its token rising.
		for _, name := range []string{"swept", "released"} {
			lease, err := o.store.Lock(o.ctx, name)
			o.NoError(err)
			o.Greater(lease.Token(), token(name), name)
			o.NoError(lease.Unlock(o.ctx))
		}
		_, err := o.store.Namespace("a").Lock(o.ctx, "held")
		o.ErrorIs(err, inkanstore.ErrLockTaken)
		held, err := o.store.Namespace("a").ListLocks(o.ctx)
		o.NoError(err)
		o.Len(held, 1)
		o.Equal([]any{"held", "import", "[1]", token("held")}, []any{held[0].Name, held[0].Description, string(held[0].Metadata), held[0].Token})
		o.aboutAnHour(held[0].TTL)
	})
}

// A subscriber gets nothing from before it began, so each row is inserted again,
// as a process of the earlier release would do during a deploy.
func TestMessages(t *testing.T) {
	each(t, func(o old) {
		var rows []inkanstore.Event
		o.NoError(o.db.Order("id").Limit(2).Find(&rows).Error)
		o.Len(rows, 2)
		ctx, cancel := context.WithTimeout(o.ctx, time.Minute)
		defer cancel()
		receive := func(store *inkanstore.Store, channel string, row inkanstore.Event) (message any) {
			sub, err := store.Subscribe(ctx, channel)
			o.NoError(err)
			defer sub.Close()
			row.ID = 0
			o.NoError(o.db.Create(&row).Error)
			select {
			case m := <-sub.Messages():
				o.NoError(m.Decode(&message))
			case <-ctx.Done():
			}
			return message
		}
		o.Equal(map[string]any{"item": "😀"}, receive(o.store, "orders", rows[0]))
		o.Equal(7.0, receive(o.store.Namespace("a"), long, rows[1]))
	})
}
