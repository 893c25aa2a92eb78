package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachLockKindOnEachRow(t *testing.T) {
	const holder, bidder, next, ttl = 1, 2, 3, time.Minute
	held := LockRow{Token: 10, Owner: holder, Left: time.Second}
	lapsed := LockRow{Token: 10, Owner: holder, Left: -time.Second}
	guarded := func(r LockRow) LockRow { r.Guarded = true; return r }
	kept := func(grace time.Duration) LockRow { r := lapsed; r.Next, r.Grace = next, grace; return r }
	acquire := LockOp{Kind: Acquire, Owner: bidder, TTL: ttl}
	acquired := &LockChange{Token: 11, Owner: bidder, TTL: ttl}
	for name, c := range map[string]struct {
		op   LockOp
		row  LockRow
		want *LockChange // nil if it is refused
	}{
		"acquire a held lock":          {acquire, held, nil},
		"acquire a lapsed lock":        {acquire, lapsed, acquired},
		"acquire under a guard":        {acquire, guarded(lapsed), nil},
		"acquire another's claim":      {acquire, kept(time.Hour), nil},
		"acquire one's own claim":      {LockOp{Kind: Acquire, Owner: bidder, Claimant: next, TTL: ttl}, kept(time.Hour), acquired},
		"acquire after a claim lapsed": {acquire, kept(time.Second), acquired},
		"acquire behind the clock":     {acquire, LockRow{Token: 10, Clock: 500}, &LockChange{Token: 500, Owner: bidder, TTL: ttl}},
		"renew under a guard":          {LockOp{Kind: Renew, Owner: holder, TTL: ttl}, guarded(held), &LockChange{Token: 10, Owner: holder, TTL: ttl}},
		"renew for less than is left":  {LockOp{Kind: Renew, Owner: holder, TTL: 1}, held, &LockChange{Token: 10, Owner: holder, TTL: time.Second}},
		"renew a lapsed lock":          {LockOp{Kind: Renew, Owner: holder, TTL: ttl}, lapsed, nil},
		"renew another's lock":         {LockOp{Kind: Renew, Owner: bidder, TTL: ttl}, held, nil},
		"release under a guard":        {LockOp{Kind: Release, Owner: holder}, guarded(held), &LockChange{Token: 10}},
		"release a lapsed lock":        {LockOp{Kind: Release, Owner: holder}, lapsed, nil},
		"release another's lock":       {LockOp{Kind: Release, Owner: bidder}, held, nil},
		"evict":                        {LockOp{Kind: Evict}, held, &LockChange{Token: 11}},
		"evict under a guard":          {LockOp{Kind: Evict}, guarded(held), nil},
		"evict a lapsed lock":          {LockOp{Kind: Evict}, lapsed, nil},
	} {
		changes := DecideLocks([]*LockOp{&c.op}, map[string]LockRow{"": c.row}, 0)
		if assert.Equal(t, c.want != nil, c.op.Done, name); c.want == nil {
			assert.Empty(t, changes, name)
			assert.Equal(t, name == "evict under a guard", c.op.Guarded, name)
			continue
		}
		want := *c.want
		if c.op.Kind == Acquire {
			want.By = &c.op
		}
		assert.Equal(t, []LockChange{want}, changes, name)
		assert.Equal(t, want.Token, c.op.Token, name)
	}
}

func TestLockOpsOnOneNameGoInOrder(t *testing.T) {
	ops := []*LockOp{
		{Kind: Acquire, Name: "b", Owner: 1, TTL: time.Minute},
		{Kind: Acquire, Name: "b", Owner: 2, TTL: time.Minute},
		{Kind: Acquire, Name: "held", Owner: 3, TTL: time.Minute, Outcome: Outcome{Err: assert.AnError}},
		{Kind: Release, Name: "b", Owner: 1},
		{Kind: Renew, Name: "swept", Owner: 4, TTL: time.Minute},
		{Kind: Acquire, Name: "b", Owner: 5, TTL: time.Hour},
		{Kind: Acquire, Name: "a", Owner: 6, TTL: time.Minute},
	}
	require.True(t, NeedsFloor(ops, nil))
	require.False(t, NeedsFloor(ops, map[string]LockRow{"a": {}, "b": {}}))
	require.Equal(t, []LockChange{
		{Name: "a", Token: 100, Owner: 6, TTL: time.Minute, By: ops[6], New: true},
		{Name: "b", Token: 101, Owner: 5, TTL: time.Hour, By: ops[5], New: true},
	}, DecideLocks(ops, nil, 100))
	for i, token := range []int64{100, 0, 0, 100, 0, 101, 100} {
		assert.Equal(t, token, ops[i].Token, "op %d", i)
		assert.Equal(t, token > 0, ops[i].Done, "op %d", i)
	}
}
