package inkanstore_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

func TestRememberMissesAValueOfAnEarlierShape(t *testing.T) {
	t.Parallel()
	type item struct{ Cents int }
	type order struct {
		Items  []item
		Banned bool
	}
	want := order{Items: []item{{100}}, Banned: true}
	store := testdb.Store(t, testdb.SQLite(t))
	for name, c := range map[string]struct {
		stored, computed any
		computes         int
	}{
		"renamed": {map[string]any{"Items": []any{map[string]int{"Price": 100}}, "Banned": true}, want, 1},
		"added":   {map[string]any{"Items": want.Items}, want, 1},
		"removed": {map[string]any{"items": want.Items, "banned": true, "Note": 1}, want, 0},
	} {
		require.NoError(t, store.Set(t.Context(), name, c.stored, 0))
		computes := 0
		for range 2 {
			var got order
			require.NoError(t, store.Remember(t.Context(), name, &got, 0, func(context.Context) (any, error) { computes++; return c.computed, nil }))
			require.Equal(t, want, got, name)
		}
		require.Equal(t, c.computes, computes, name)
	}

	computes := 0
	for range 2 {
		require.NoError(t, store.Remember(t.Context(), "another type", new(order), 0, func(context.Context) (any, error) {
			computes++
			return map[string]bool{"Banned": true}, nil
		}))
	}
	require.Equal(t, 1, computes, "a result that leaves fields out is still cached")
}

func TestAHolderCanRememberDuringShutdown(t *testing.T) {
	t.Parallel()
	db, plugin := testdb.Open(t, testdb.SQLite(t))
	store := inkanstore.From(db)
	lease, err := store.Lock(t.Context(), "work")
	require.NoError(t, err)
	shutdown := inBackground(func() error { return plugin.Shutdown(t.Context()) })
	pollUntil(t, "new locks are refused", func() bool { return errors.Is(errOf(store.Lock(t.Context(), "work")), inkanstore.ErrClosed) })
	require.NoError(t, store.Remember(t.Context(), "key", nil, 0, func(context.Context) (any, error) { return 1, nil }))
	require.NoError(t, lease.Unlock(t.Context()))
	require.NoError(t, <-shutdown)
}

// A deadline that ends just as a commit returns leaves a closed connection behind.
func TestOthersDeadlinesFailNoCallerWithoutOne(t *testing.T) {
	t.Parallel()
	store := testdb.Store(t, testdb.MySQL(t))
	var hurried atomic.Int64
	require.NoError(t, together(32, func(i int) (err error) {
		for hurried.Load() < 1500 && err == nil {
			ctx, cancel := context.WithCancel(t.Context())
			if i%2 == 0 {
				time.AfterFunc(time.Duration(hurried.Add(1)%40)*100*time.Microsecond, cancel)
			}
			if i%4 < 2 {
				_, err = store.Increment(ctx, "count", 1, 0)
			} else {
				err = store.Update(ctx, "count", new(int), 0, func(bool) error { return nil })
			}
			if ctx.Err() != nil {
				err = nil
			}
			cancel()
		}
		return err
	}))
}
