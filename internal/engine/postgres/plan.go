package postgres

import (
	"slices"

	"github.com/inkanstore/inkanstore/internal/engine"
)

// plan is what some ops on one key come to, whatever its row holds.
type plan struct {
	engine.Change
	// The change is written if the key is not live, if it is, or both.
	ifDead, ifLive bool
	// If counts is set, step is added to a live count from lowest to highest.
	counts                bool
	step, lowest, highest int64
}

// planOf tries one key's ops on a missing row and on a live one. Not all have a
// plan: what they write may depend on more than that, or differ between the two.
func planOf(ops []*engine.Op) (p plan, ok bool) {
	const huge = 1 << 61 // beyond every small count and sum of small steps
	key := ops[0].Key
	if dead := engine.Decide(ops, nil); len(dead) > 0 {
		p.Change, p.ifDead = dead[0], true
	}
	p.Key, p.lowest, p.highest = key, -huge, huge
	overwrites, expires := false, false
	for _, op := range ops {
		switch op.Kind {
		case engine.Set, engine.Replace, engine.Delete:
			overwrites = true
		case engine.Expire:
			expires = true
		case engine.Add:
		case engine.Increment, engine.IncrementIf:
			if !small(op.By) {
				return p, false
			}
			if p.counts, p.step = true, p.step+op.By; op.Kind == engine.IncrementIf {
				p.lowest = max(p.lowest, min(max(op.Floor, -2*huge), 2*huge)-p.step)
				p.highest = min(p.highest, min(max(op.Ceiling, -2*huge), 2*huge)-p.step)
			}
		default:
			return p, false
		}
	}
	if p.counts = p.counts && !overwrites; p.counts {
		return p, !expires
	}
	live := engine.Decide(ops, map[string]engine.Entry{key: {Exists: true, Value: []byte("0")}})
	if len(live) == 0 {
		return p, true
	}
	change := live[0]
	if change.Remove {
		change = engine.Tombstone(key)
	}
	same := p.TTL == change.TTL && change.Value != nil && slices.Equal(p.Value, change.Value)
	p.Change, p.ifLive = change, true
	return p, same || !p.ifDead
}

// plans is the batch statement's arrays.
type plans struct{ keys, values, ttls, ifDead, ifLive, steps, lowest, highest array }

func (a *plans) add(p plan) {
	a.keys.addBytes(p.Key)
	a.values.addText(p.Value)
	a.ttls.addMicros(engine.Micros(p.TTL))
	a.ifDead.addBool(p.ifDead)
	a.ifLive.addBool(p.ifLive)
	if p.counts {
		a.steps.addInt(p.step)
	} else {
		a.steps.addNull()
	}
	a.lowest.addInt(p.lowest)
	a.highest.addInt(p.highest)
}

func (a *plans) args(more ...any) []any {
	return append([]any{a.keys.arg(), a.values.arg(), a.ttls.arg(), a.ifDead.arg(), a.ifLive.arg(), a.steps.arg(), a.lowest.arg(), a.highest.arg()}, more...)
}
