package engine

import (
	"bytes"
	"math/big"
	"slices"
	"strconv"
	"time"

	"github.com/inkanstore/inkanstore/internal/codec"
	"github.com/inkanstore/inkanstore/internal/fault"
)

// maxCount is the longest text that Increment reads as a number.
const maxCount = 1 << 10

// Kind is what an Op does.
type Kind int

// The kinds of Op. Each one voids a claim on its key, but for a DeleteIf, a
// Fill or a Stake that does not match.
const (
	// Set writes Value and TTL.
	Set Kind = iota
	// Add is Set unless the key is live.
	Add
	// Replace is Set if the key is live.
	Replace
	// Expire gives a live key a new TTL.
	Expire
	// Increment adds By to a count. Only a key that is not live gets the TTL.
	Increment
	// Delete removes a key.
	Delete
	// DeleteIf removes a live key whose value is Old.
	DeleteIf
	// Fill is Set if the key still has the claim whose value is Old.
	Fill
	// Void does nothing else. Like every Op, it waits for a transaction that holds the key.
	Void
	// Stake is Set, of a claim, unless the key has a claim or a live value other than Old.
	Stake
	// IncrementIf is Increment if the key and the sum are within Bounds.
	IncrementIf
	// Meter is IncrementIf for a count that falls by Drain each Tick, down to 0, and
	// that lasts for TTL after each addition. It has only a Ceiling, and an engine
	// is given none whose By is above that.
	Meter
)

// Op is a write to one key.
type Op struct {
	Outcome
	Kind       Kind
	Key        string
	Value, Old []byte
	TTL        time.Duration
	By         int64
	Bounds
	Drain int64
	Tick  time.Duration

	// Done says whether an op with a condition met it.
	Done bool
	// Found says whether an IncrementIf met a live key.
	Found bool
	// Count is the count as the op left it, unless Refusal says why there is none.
	Count   int64
	Refusal error
}

// Reads is the longest value that [Decide] must see for the op.
func (op *Op) Reads() int {
	if op.Counts() {
		return maxCount
	}
	return len(op.Old)
}

// Needs returns the sorted keys of ops, and the most that any of them Reads.
func Needs(ops []*Op) (keys []string, limit int) {
	keys = make([]string, len(ops))
	for i, op := range ops {
		keys[i], limit = op.Key, max(limit, op.Reads())
	}
	slices.Sort(keys)
	return slices.Compact(keys), limit
}

// Decide gives each op its result, as if they ran one after another on rows,
// and returns what to write, by key. It passes over those that have an Err.
func Decide(ops []*Op, rows map[string]Entry) (changes []Change) {
	for _, ops := range ByKey(ops, func(op *Op) string { return op.Key }) {
		key := ops[0].Key
		d := draft{Entry: rows[key], change: Change{Key: key, KeepTTL: true, New: !rows[key].Exists}}
		for _, op := range ops {
			d.apply(op)
		}
		// A key that came and went leaves nothing to write.
		if d.changed && (d.Exists || !d.change.New) {
			changes = append(changes, d.change)
		}
	}
	return changes
}

// DecideExcept is Decide for a batch that must not wait. The ops on keys that are
// held, and on new keys whose insert is blocked, get errHeld and change nothing.
func DecideExcept(ops []*Op, rows map[string]Entry, held []string, blocked func(key string) bool, errHeld error) []Change {
	for _, op := range ops {
		op.Err = nil
	}
	Fail(ops, held, errHeld)
	return slices.DeleteFunc(Decide(ops, rows), func(change Change) bool {
		skip := change.New && blocked(change.Key)
		if skip {
			Fail(ops, []string{change.Key}, errHeld)
		}
		return skip
	})
}

// Fail gives the ops on those keys an error.
func Fail(ops []*Op, keys []string, err error) {
	for _, op := range ops {
		if slices.Contains(keys, op.Key) {
			op.Err = err
		}
	}
}

// draft is a row as the ops so far have left it.
type draft struct {
	Entry
	change  Change
	changed bool
}

func (d *draft) apply(op *Op) {
	live, matches := d.Live(), d.Value != nil && bytes.Equal(d.Value, op.Old)
	switch op.Done = true; {
	case op.Kind == Set, op.Kind == Add && !live, op.Kind == Replace && live, op.Kind == Fill && d.Claimed() && matches:
		d.setValue(op.Value)
		d.setTTL(op.TTL)
	case op.Kind == Stake:
		if op.Done = !d.Claimed() && (!live || matches); op.Done {
			d.setValue(op.Value)
			d.setTTL(op.TTL)
		}
	case op.Kind == Expire && live:
		d.setTTL(op.TTL)
	case op.Kind == Increment:
		if op.Count, op.Refusal = d.plus(op.By); op.Refusal != nil {
			return
		}
		d.setCount(op.Count, op.TTL)
	case op.Kind == IncrementIf:
		d.incrementIf(op)
	case op.Kind == Meter:
		d.meter(op)
	case op.Kind == Delete, op.Kind == DeleteIf && live && matches:
		d.remove()
	default:
		if op.Done = false; d.Claimed() && op.Kind != DeleteIf && op.Kind != Fill {
			d.remove()
		}
	}
}

func (d *draft) setValue(value []byte) {
	d.Exists, d.Value = true, value
	d.change.Value, d.change.Remove, d.changed = value, false, true
}

func (d *draft) setTTL(ttl time.Duration) {
	d.Left = ttl
	d.change.TTL, d.change.KeepTTL, d.change.Extend, d.changed = ttl, false, 0, true
}

// setCount gives the TTL only to a key that is not live.
func (d *draft) setCount(count int64, ttl time.Duration) {
	if !d.Live() {
		d.setTTL(ttl)
	}
	d.setValue(strconv.AppendInt(nil, count, 10))
}

func (d *draft) remove() {
	d.Entry = Entry{}
	d.change.Remove, d.changed = true, true
}

// plus returns the row's count with by added.
func (d *draft) plus(by int64) (int64, error) {
	if !d.Live() {
		return by, nil
	}
	if len(d.Value) > maxCount {
		return 0, fault.ErrNotInteger
	}
	if n, err := strconv.ParseInt(string(d.Value), 10, 64); err == nil && (n+by > n) == (by > 0) {
		return n + by, nil
	}
	sum, err := codec.Whole(d.Value)
	if err != nil {
		return 0, err
	}
	if !sum.Add(sum, big.NewInt(by)).IsInt64() {
		return 0, fault.ErrOverflow
	}
	return sum.Int64(), nil
}
