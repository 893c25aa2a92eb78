package postgres

import (
	"slices"

	"github.com/inkanstore/inkanstore/internal/engine"
)

// The states of a key, as bits. The batch statement has the same numbers.
const (
	isMissing = 1
	isClaimed = 2
	isLive    = 4
)

// plan is what some ops on one key come to, whatever its row holds.
type plan struct {
	engine.Change
	// The change is written if the key is in one of these states. If old is not nil,
	// a key that is not missing must also have that value.
	states int64
	old    []byte
	// If counts is set, step is added to a live count from lowest to highest.
	counts                bool
	step, lowest, highest int64
}

// planOf returns the plan for one key's ops. Not all have one: what they write may
// depend on more than the key's state, or differ from state to state.
func planOf(ops []*engine.Op) (p plan, ok bool) {
	op := ops[0]
	p.Change = engine.Change{Key: op.Key, Value: op.Value, TTL: op.TTL}
	switch {
	case len(ops) > 1:
		return planBlind(ops)
	case op.Kind == engine.DeleteIf:
		p.Change, p.states = engine.Tombstone(op.Key), isLive
	case op.Kind == engine.Fill:
		p.states = isClaimed
	case op.Kind == engine.Stake:
		p.states = isMissing | isLive
	default:
		return planBlind(ops)
	}
	if p.old = op.Old; p.old == nil {
		p.states &= isMissing
	}
	return p, true
}

// planBlind is for ops that compare no value. It tries them on a missing row and on a live one.
func planBlind(ops []*engine.Op) (p plan, ok bool) {
	const huge = 1 << 61 // beyond every small count and sum of small steps
	key := ops[0].Key
	if dead := engine.Decide(ops, nil); len(dead) > 0 {
		p.Change, p.states = dead[0], isMissing|isClaimed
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
	ok = same || p.states == 0
	p.Change, p.states = change, p.states|isLive
	return p, ok
}

// plans is the batch statement's arrays.
type plans struct{ keys, values, ttls, states, olds, steps, lowest, highest array }

func (a *plans) add(p plan) {
	a.keys.addBytes(p.Key)
	a.values.addText(p.Value)
	a.ttls.addMicros(engine.Micros(p.TTL))
	a.states.addInt(p.states)
	a.olds.addText(p.old)
	if p.counts {
		a.steps.addInt(p.step)
	} else {
		a.steps.addNull()
	}
	a.lowest.addInt(p.lowest)
	a.highest.addInt(p.highest)
}

func (a *plans) args(more ...any) []any {
	return append([]any{a.keys.arg(), a.values.arg(), a.ttls.arg(), a.states.arg(), a.olds.arg(), a.steps.arg(), a.lowest.arg(), a.highest.arg()}, more...)
}
