package engine

import (
	"math"
	"strconv"
	"time"

	"github.com/inkanstore/inkanstore/internal/fault"
)

// Bounds is the condition of an IncrementIf.
type Bounds struct {
	// The sum must be from Floor to Ceiling.
	Floor, Ceiling int64
	// MustExist is set if the key must be live.
	MustExist bool
}

// Unbounded returns the Bounds that every key and sum are within.
func Unbounded() Bounds { return Bounds{Floor: math.MinInt64, Ceiling: math.MaxInt64} }

func (b Bounds) allow(found bool, sum int64) bool {
	return (found || !b.MustExist) && b.Floor <= sum && sum <= b.Ceiling
}

// Counts reports whether op reads its key's value as a number.
func (op *Op) Counts() bool {
	return op.Kind == Increment || op.Kind == IncrementIf || op.Kind == Meter
}

// Creates reports whether op gives a missing key a value.
func (op *Op) Creates() bool {
	return op.Kind == Set || op.Kind == Add || op.Kind == Increment || (op.Counts() && op.allow(false, op.By))
}

// Rehearse gives op the result that it would have on a row, and writes nothing.
func (op *Op) Rehearse(row Entry) { (&draft{Entry: row}).apply(op) }

// Met gives an IncrementIf or a Meter its result, for an engine whose statement
// reports the count that it met. That of a Meter has been drained already.
func (op *Op) Met(count int64, found bool) {
	op.Rehearse(Entry{Exists: found, Value: strconv.AppendInt(nil, count, 10), Left: op.TTL})
}

func (d *draft) incrementIf(op *Op) {
	op.Done, op.Found = false, d.Live()
	if op.Count, op.Refusal = d.plus(0); op.Refusal != nil {
		return
	}
	switch sum, err := d.plus(op.By); {
	case err != nil:
		// A sum beyond an int64 is also beyond any bound on that side.
		if (op.By > 0 && op.Ceiling == math.MaxInt64) || (op.By < 0 && op.Floor == math.MinInt64) {
			op.Refusal = fault.ErrOverflow
		}
	case op.allow(op.Found, sum):
		op.Done, op.Count = true, sum
		d.setCount(sum, op.TTL)
	case d.Claimed():
		d.remove()
	}
}

// meter keeps its time in the row's expiry, which is TTL after the moment that
// the count is of. So it goes by the database's clock, and ages with the table.
//
// The caller sees to it that Ceiling, By and what drains in a TTL are below 1<<62.
// A row that no Meter can have written counts as missing.
func (d *draft) meter(op *Op) {
	count, err := d.plus(0)
	known := d.Live() && d.Left > 0 && err == nil
	// Left is above TTL if a statement that began later got to the row first.
	ticks := max(op.TTL-d.Left, 0) / op.Tick
	if op.Count = 0; known {
		op.Count = max(max(count, 0)-int64(ticks)*op.Drain, 0)
	}
	if op.Done = op.Count <= op.Ceiling-op.By; !op.Done {
		return
	}
	op.Count += op.By
	if d.setValue(strconv.AppendInt(nil, op.Count, 10)); known {
		d.extend(ticks * op.Tick)
	} else {
		d.setTTL(op.TTL)
	}
}

// extend moves a live row's expiry. A new TTL would count from the write, and so
// lose the time since the row was read.
func (d *draft) extend(by time.Duration) {
	if !d.change.KeepTTL {
		d.setTTL(d.Left + by)
		return
	}
	d.Left += by
	d.change.Extend += by
}
