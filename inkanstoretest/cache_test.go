package inkanstoretest_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/cache"
	kit "github.com/inkanstore/inkanstore/inkanstoretest"
)

func loads(n int, err error) func(context.Context) (int, error) {
	return func(context.Context) (int, error) { return n, err }
}

func TestCacheOnAMock(t *testing.T) {
	db, mock := kit.NewMock(t)
	prices, err := cache.New[int](inkanstore.From(db).Namespace("shop"), "prices", time.Hour, cache.WithLocal(1<<20))
	require.NoError(t, err)
	expected := mock.Namespace("shop").Cache("prices")
	get := func(c *cache.Cache[int], want int) {
		t.Helper()
		got, err := c.Get(ctx, "tea", loads(7, nil))
		require.NoError(t, err)
		require.Equal(t, want, got)
	}

	expected.ExpectMiss("tea", nil).WithTTL(time.Hour)
	get(prices, 7)
	expected.ExpectHit("tea", 8)
	get(prices, 8)
	expected.ExpectMiss("tea", nil).WillReturnError(errDown)
	get(prices, 7)

	expected.ExpectMiss("tea", func() error { return errApp })
	_, err = prices.Get(ctx, "tea", loads(0, errApp))
	require.ErrorIs(t, err, errApp)
	expected.ExpectHit("tea", 8).WillReturnError(errDown)
	_, err = prices.Get(ctx, "tea", loads(7, nil))
	require.ErrorIs(t, err, errDown)

	expected.ExpectHits(map[string]any{"tea": 8, "jam": kit.Missing, "oil": kit.Missing})
	expected.ExpectStore("jam")
	expected.ExpectStore("oil")
	got, err := prices.GetMany(ctx, []string{"tea", "oil", "jam"}, func(context.Context, []string) (map[string]int, error) {
		return map[string]int{"jam": 1, "oil": 2}, nil
	})
	require.NoError(t, err)
	require.Equal(t, map[string]int{"tea": 8, "jam": 1, "oil": 2}, got)

	expected.ExpectInvalidate("tea").WillReturnError(errDown)
	require.ErrorIs(t, prices.Invalidate(ctx, "tea"), errDown)
	expected.ExpectInvalidateAll()
	require.NoError(t, prices.InvalidateAll(ctx))

	mock.ExpectBegin()
	expected.ExpectInvalidate("tea", "jam")
	expected.ExpectHit("tea", kit.Missing)
	mock.ExpectCommit()
	require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
		require.NoError(t, prices.WithTx(tx).Invalidate(ctx, "jam", "tea"))
		get(prices.WithTx(tx), 7)
		return nil
	}))
}

func TestAdvanceExpiresBothTiersOfACache(t *testing.T) {
	db := kit.NewSQLite(t)
	prices, err := cache.New[int](inkanstore.From(db), "prices", time.Hour, cache.WithLocal(1<<20))
	require.NoError(t, err)
	for i, want := range []int{0, 0, 2} {
		got, err := prices.Get(ctx, "tea", loads(i, nil))
		require.NoError(t, err)
		require.Equal(t, want, got)
		kit.Advance(t, db, 40*time.Minute)
	}
}
