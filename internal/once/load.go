package once

import (
	"cmp"
	"context"
	"errors"

	"github.com/inkanstore/inkanstore/internal/engine"
)

var errUnfit = errors.New("inkanstore: the loaded value cannot be decoded again; its unmarshal method rejects what its marshal method wrote")

// callLoader has the source load wants.
func (f *fetch) callLoader(ctx context.Context, wants []*want) ([]Value, error) {
	which := make([]int, len(wants))
	for i, w := range wants {
		which[i] = w.index
	}
	f.Ran = true
	ctx, ended := enterLoad(ctx, f.Manager, wants)
	defer ended()
	return f.source.Load(ctx, which)
}

// loadAside loads for this caller alone.
func (f *fetch) loadAside(ctx context.Context) error {
	values, err := f.callLoader(ctx, f.wants)
	for i := 0; i < len(values) && err == nil; i++ {
		if !f.source.Accept(f.wants[i].index, Value{Text: values[i].Text}) {
			err = errUnfit
		}
	}
	return err
}

// load loads wants, stores the values over their claims, and hands them to the
// followers. However the loader ends, no claim is left.
func (f *fetch) load(ctx context.Context, wants []*want) (err error) {
	var renewals []engine.Op
	flights := make(map[string]*flight, len(wants))
	for _, w := range wants {
		if flights[w.key] = w.flight; w.claim != nil {
			renewals = append(renewals, engine.Op{Kind: engine.Fill, Key: w.key, Old: w.claim, Value: w.claim, TTL: engine.ClaimTTL})
		}
	}
	f.flights.takeOff(wants)
	stop := f.renew(renewals, f.Terms, func() {
		for key, overdue := range flights {
			f.flights.land(key, overdue, nil, 0) // its followers now watch the claim, as other processes do
		}
	})
	loaded := false
	defer func() {
		if stop(); !loaded {
			_, _ = f.record(ctx, releases(wants)) // the loader's error is the call's
		}
	}()
	values, err := f.callLoader(ctx, wants)
	if err != nil {
		return err
	}
	loaded = true
	if err := f.tolerate(ctx, f.store(ctx, wants, values)); err != nil {
		return err
	}
	for i, w := range wants {
		if !f.source.Accept(w.index, values[i]) {
			return errUnfit
		}
		f.flights.land(w.key, w.flight, values[i].Text, 0)
	}
	return nil
}

// store writes values over the claims of wants. It leaves Keep set on those that it stored.
func (f *fetch) store(ctx context.Context, wants []*want, values []Value) error {
	var fills []engine.Op
	for i, w := range wants {
		if w.claim != nil && values[i].Keep {
			fills = append(fills, engine.Op{Kind: engine.Fill, Key: w.key, Old: w.claim, Value: values[i].Text, TTL: values[i].TTL})
		} else if w.claim != nil {
			fills = append(fills, release(w.key, w.claim))
		}
	}
	stored, err := f.record(ctx, fills)
	for i, w := range wants {
		values[i].Keep = values[i].Keep && stored[w.key]
	}
	return err
}

// record sends Fills, even if ctx has ended, and returns the keys of those that
// matched. One that has a value follows its claim to whoever has taken that over.
func (f *fetch) record(ctx context.Context, fills []engine.Op) (done map[string]bool, err error) {
	ctx, cancel := recording(ctx)
	defer cancel()
	done = make(map[string]bool, len(fills))
	for len(fills) > 0 {
		var late, missed []engine.Op
		for i, o := range f.write(ctx, f.conn, fills, f.Patience) {
			switch done[fills[i].Key] = o.done; {
			case o.late:
				late = append(late, fills[i])
			case o.err != nil:
				err = cmp.Or(err, o.err)
			case !o.done && fills[i].TTL >= 0:
				missed = append(missed, fills[i])
			}
		}
		f.writeLater(late)
		fills = f.takenOver(ctx, missed[:min(len(missed), engine.MaxList)])
	}
	return done, err
}

// takenOver returns the Fills whose claims have gone on to a later turn, aimed at that.
func (f *fetch) takenOver(ctx context.Context, missed []engine.Op) (again []engine.Op) {
	if len(missed) == 0 {
		return nil
	}
	keys := make([]string, len(missed))
	for i, fill := range missed {
		keys[i] = fill.Key
	}
	rows, err := f.KV.Read(ctx, f.conn, engine.GetMany, keys...)
	if err != nil {
		return nil // whoever took over stores its own result
	}
	for i, fill := range missed {
		mine, _ := claimIn(engine.Entry{Value: fill.Old, Left: engine.ClaimTTL}, 0)
		if now, ok := claimIn(rows[i], 0); ok && now.id == mine.id && now.turn > mine.turn {
			fill.Old = rows[i].Value
			again = append(again, fill)
		}
	}
	return again
}

func releases(wants []*want) (ops []engine.Op) {
	for _, w := range wants {
		if w.claim != nil {
			ops = append(ops, release(w.key, w.claim))
		}
	}
	return ops
}
