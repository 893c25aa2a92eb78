package cache_test

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/cache"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

func TestInvalidationsReachALocalTier(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		a, b := start(t, dsn, withLocal), start(t, dsn)
		for name, invalidate := range invalidations {
			a.keepsLocally(name, 1)
			require.NoError(t, invalidate(b.Cache, name))
			until(t, func() bool { return a.get(name, 2) == 2 })

			for i, own := range []*cache.Cache[int]{a.Cache, open[int](a)} {
				a.keepsLocally(name, 2+i)
				require.NoError(t, invalidate(own, name))
				require.Equal(t, 3+i, a.get(name, 3+i), "its own, at once")
			}
		}
	})
}

func TestAHitThatRacedWithAnInvalidationIsNotKeptLocally(t *testing.T) {
	t.Parallel()
	dsn := testdb.SQLite(t)
	a, b := start(t, dsn, withLocal), start(t, dsn)
	var afterRead atomic.Pointer[func()]
	require.NoError(t, a.db.Callback().Raw().After("gorm:raw").Register("race", func(*gorm.DB) {
		if race := afterRead.Swap(nil); race != nil {
			(*race)()
		}
	}))
	for name, invalidate := range invalidations {
		b.get(name, 1)
		race := func() {
			// Messages come in order, so this one's effect shows that the other has come too.
			a.keepsLocally("witness", a.get("witness", 0))
			was := a.get("witness", 0)
			require.NoError(t, invalidate(b.Cache, name))
			require.NoError(t, b.Invalidate(ctx, "witness"))
			until(t, func() bool { return a.get("witness", was+1) == was+1 })
		}
		afterRead.Store(&race)
		require.Equal(t, 1, a.get(name, 2))
		require.Equal(t, 2, a.get(name, 2), name)
	}
}

func TestALocalTierKeepsToItsSize(t *testing.T) {
	t.Parallel()
	p := start(t, testdb.SQLite(t))
	texts, keys, value := open[string](p, cache.WithLocal(100<<10)), numbered(0, 40), strings.Repeat("x", 10<<10)
	until(t, func() bool {
		hits := 0
		for _, key := range keys {
			if p.cost(func() { require.Equal(t, value, get(t, texts, key, value)) }) == 0 {
				hits++
			}
		}
		return hits > 0 && hits <= 10
	})
}
