package ratelimit

import (
	"context"
	"time"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
)

// maxTicks keeps MaxLimit times the ticks of a window below 1<<62.
const maxTicks = 4_000_000

// sliding is the ledger of a leaky bucket, which admits what GCRA does. A key's
// level rises with each cost, and falls by the limit over a window.
//
// To keep every figure whole, a window is cut into ticks. A cost of 1 raises the
// level by the number of ticks, and each tick lowers it by the limit. So the unit
// does not depend on the limit, which may differ from one request to the next.
type sliding struct {
	store  *inkanstore.Store
	suffix string // of stored keys: a level means nothing under another window
	tick   time.Duration
	ticks  int64
	memory memory[reading]
}

// reading is a key's level at some moment between two others.
type reading struct {
	level int64
	// left is the most time that the key had to live.
	left           time.Duration
	sent, answered time.Time
}

func newSliding(store *inkanstore.Store, window time.Duration) ledger {
	tick := time.Millisecond
	for window > tick*maxTicks {
		tick *= 10
	}
	return &sliding{store, ":sliding:" + window.String(), tick, int64((window + tick - 1) / tick), newMemory[reading]()}
}

func (s *sliding) spend(ctx context.Context, id digest, cost, limit int64) (Result, error) {
	cost = min(cost, limit+1) // as much out of reach, and no overflow
	m := s.memory.of(id)
	last, flood := m.recall(func(r reading) bool {
		passed := int64(time.Since(r.sent)/s.tick) + 1 // at most
		return cost > 0 && time.Duration(passed)*s.tick < r.left && max(r.level-passed*limit, 0) > (limit-cost)*s.ticks
	})
	if flood {
		return s.result(false, last, cost, limit, time.Since(last.answered)), nil
	}
	sent := time.Now()
	level, allowed, err := s.meter(ctx, id, cost, limit)
	if err != nil {
		return Result{}, err
	}
	now := reading{level, s.left(ctx, id, level, limit), sent, time.Now()}
	m.note(now, !allowed)
	return s.result(allowed, now, cost, limit, 0), nil
}

// left is the most time that a key has to live. It expires a window after it last
// spent, which comes before it has drained only if a higher limit has overfilled it.
func (s *sliding) left(ctx context.Context, id digest, level, limit int64) time.Duration {
	if level > limit*s.ticks {
		if left, _, err := s.store.TTL(ctx, id.String()+s.suffix); err == nil { // the refusal stands either way
			return max(left, s.tick)
		}
	}
	return time.Duration(s.ticks) * s.tick
}

// meter has the database decide, and returns the level as it is afterwards.
func (s *sliding) meter(ctx context.Context, id digest, cost, limit int64) (level int64, allowed bool, err error) {
	view := (*core.Handle)(s.store).View()
	done := view.Observe(ctx, "meter")
	defer func() { done(0, allowed, err) }()
	c, err := view.Route(ctx, core.StoreTable)
	if err != nil {
		return 0, false, err
	}
	op := &engine.Op{
		Kind: engine.Meter, By: cost * s.ticks, Bounds: engine.Bounds{Ceiling: limit * s.ticks},
		Drain: limit, Tick: s.tick, TTL: time.Duration(s.ticks) * s.tick,
	}
	if op.Key, err = view.Space.Encode("key", id.String()+s.suffix); err != nil {
		return 0, false, err
	}
	if err = view.Core.KV.Meter(ctx, c, op); err != nil {
		return 0, false, err
	}
	return op.Count, op.Done || cost == 0, nil
}

// result describes a reading from some time ago.
func (s *sliding) result(allowed bool, r reading, cost, limit int64, ago time.Duration) Result {
	level := r.level
	drains := func(amount int64) time.Duration {
		return max(min(time.Duration(min((amount+limit-1)/limit, s.ticks))*s.tick, r.left)-ago, 0)
	}
	result := Result{Allowed: allowed, Remaining: max(limit*s.ticks-level, 0) / s.ticks, ResetAfter: drains(level)}
	switch {
	case cost > limit:
		result.RetryAfter = time.Duration(s.ticks) * s.tick
	case !allowed:
		result.RetryAfter = drains(level - (limit-cost)*s.ticks)
	}
	return result
}

func (s *sliding) reset(ctx context.Context, id digest) error {
	defer s.memory.Remove(id)
	return s.store.Delete(ctx, id.String()+s.suffix)
}
