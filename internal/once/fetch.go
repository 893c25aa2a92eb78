package once

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/run"
)

// A waiter's pause between looks is an eighth of the time that it has waited: 10 ms after 80 ms.
const (
	pauseShare = 8
	minPause   = 2 * time.Millisecond
)

// Source is what one call of [Manager.Fetch] is about. It knows a key by its
// index in the call's keys.
type Source interface {
	// Read returns the rows of keys. Claims may be left out only for [engine.Get].
	Read(ctx context.Context, kind engine.ReadKind, keys []string) ([]engine.Entry, error)
	// Accept takes a key's value as the result, or refuses it as unfit.
	Accept(i int, v Value) bool
	// Load returns a value for each of those keys.
	Load(ctx context.Context, which []int) ([]Value, error)
}

// Value is what a key has, or is to have.
type Value struct {
	Text []byte
	// TTL is what is left, or 0 for no expiry.
	TTL time.Duration
	// Keep tells Fetch to store the value. To Accept, it says that this call has
	// read or written it in the table, so that no invalidation raced with its load.
	Keep bool
}

// Terms are how long the parties to a load wait for each other.
type Terms struct {
	// Lease is how long a claim stands without being renewed.
	Lease time.Duration
	// Hold is how long others wait for one load, and Timeout how long this call
	// waits for others. For either, 0 is no limit.
	Hold, Timeout time.Duration
	// Patience, unless it is 0, puts the answer before its storing. A key whose row
	// stays held for that long is loaded without a claim, and not stored. And a
	// write that fails is only reported.
	Patience time.Duration
}

// fetch is a call that has missed.
type fetch struct {
	*Manager
	Terms
	Result
	conn   run.Conn
	source Source
	came   uint64
	wants  []*want
}

// want is a key that a call has no value for yet.
type want struct {
	index  int
	key    string
	seen   engine.Entry
	flight *flight
	leads  bool
	claim  []byte    // that it has made
	held   time.Time // since when its row has been
	done   bool
}

// Fetch has source accept a value for each of the keys, which are distinct. Of all
// callers that miss a key at once, in any process, one loads it. The result is
// stored unless the key was written meanwhile. In the caller's transaction,
// Fetch waits for nobody and stores nothing.
func (m *Manager) Fetch(ctx context.Context, c run.Conn, keys []string, terms Terms, source Source) (Result, error) {
	came, kind := m.flights.clock.Add(1), engine.GetMany
	if len(keys) == 1 && !m.flights.has(keys[0]) {
		kind = engine.Get // any load here begins after this call, so its claim need not be seen
	}
	rows, err := source.Read(ctx, kind, keys)
	if err != nil {
		return Result{}, err
	}
	var wants []*want
	for i, key := range keys {
		if !accepts(source, i, rows[i]) {
			wants = append(wants, &want{index: i, key: key, seen: rows[i]})
		}
	}
	if len(wants) == 0 {
		return Result{}, nil
	}
	if terms.Lease = min(terms.Lease, maxLease); terms.Hold > 0 {
		terms.Lease = min(terms.Lease, terms.Hold)
	}
	f := &fetch{Manager: m, Terms: terms, conn: c, source: source, came: came, wants: wants}
	if c.InTx() {
		err = f.loadAside(ctx)
	} else if err = checkCycle(ctx, m, wants); err == nil {
		err = f.run(ctx)
	}
	return f.Result, err
}

func accepts(source Source, i int, row engine.Entry) bool {
	return row.Live() && source.Accept(i, Value{Text: row.Value, TTL: row.Left, Keep: true})
}

// run goes round until every key has its value. It never waits for others while
// it has a claim, and never loads or follows while it leads a flight for another
// key. So calls with keys in common cannot wait for each other.
func (f *fetch) run(ctx context.Context) error {
	defer func() { f.resign(f.wants) }()
	began := time.Now()
	waiting := ctx
	if f.Timeout > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, f.Timeout)
		defer cancel()
	}
	for len(f.wants) > 0 {
		f.flights.board(f.wants, f.came)
		mine, err := f.stakeAll(ctx)
		switch {
		case err != nil:
		case len(mine) > 0:
			f.resign(f.those(func(w *want) bool { return !w.done }))
			err = f.load(ctx, mine)
		case slices.ContainsFunc(f.wants, func(w *want) bool { return !w.leads }):
			f.resign(f.wants)
			err = f.follow(waiting)
		default:
			if err = f.wait(waiting, nil, time.After(min(max(time.Since(began)/pauseShare, minPause), f.Poll))); err == nil {
				err = f.look(ctx)
			}
		}
		if err != nil {
			return err
		}
		f.wants = f.those(func(w *want) bool { return !w.done })
	}
	return nil
}

func (f *fetch) those(are func(*want) bool) []*want {
	return slices.DeleteFunc(slices.Clone(f.wants), func(w *want) bool { return !are(w) })
}

// resign gives up the flights that wants lead, and so leaves them to a follower.
func (f *fetch) resign(wants []*want) {
	for _, w := range wants {
		if w.leads {
			f.flights.land(w.key, w.flight, nil, 0)
			w.flight, w.leads = nil, false
		}
	}
}

// stakeAll tries to claim the keys that it leads. It returns those that are now
// its own to load, which it marks as done.
func (f *fetch) stakeAll(ctx context.Context) (mine []*want, err error) {
	var tried []*want
	var ops, undo []engine.Op
	for _, w := range f.those(func(w *want) bool { return w.leads }) {
		if op, ok := stake(w.key, w.seen, f.Lease); ok {
			tried, ops = append(tried, w), append(ops, op)
		} else {
			w.held = time.Time{}
		}
	}
	sent := time.Now()
	for i, o := range f.write(ctx, f.conn, ops, f.Patience) {
		w := tried[i]
		switch {
		case o.done:
			w.claim = ops[i].Value
		case o.late:
			w.held = cmp.Or(w.held, sent)
		default:
			err = cmp.Or(err, o.err)
		}
		// Only one that lost to another caller, or may yet wait, is left.
		if w.done = o.done || (o.err != nil && (!o.late || time.Since(w.held) >= f.Patience)); w.done {
			mine = append(mine, w)
		}
		if errors.Is(o.err, fault.ErrOutcomeUnknown) {
			undo = append(undo, release(w.key, ops[i].Value))
		}
	}
	if err = f.tolerate(ctx, err); err != nil {
		undo = append(undo, releases(mine)...)
	}
	f.writeLater(undo)
	return mine, err
}

// tolerate returns a write's error, unless the terms say only to report it.
func (f *fetch) tolerate(ctx context.Context, err error) error {
	if f.Patience == 0 || ctx.Err() != nil {
		return err
	}
	f.Group.Report("cache_store", err)
	return nil
}

// follow waits for the flights of others.
func (f *fetch) follow(ctx context.Context) error {
	for _, w := range f.those(func(w *want) bool { return w.flight != nil }) {
		if err := f.wait(ctx, w.flight.landed, nil); err != nil {
			return err
		}
		text := w.flight.text
		w.done = text != nil && w.flight.serves(f.came, w.seen.Value) && f.source.Accept(w.index, Value{Text: text})
		w.flight = nil
	}
	return nil
}

// wait returns when either channel delivers.
func (f *fetch) wait(ctx context.Context, landed <-chan struct{}, timer <-chan time.Time) error {
	defer func(began time.Time) { f.Waited += time.Since(began) }(time.Now())
	select {
	case <-landed:
	case <-timer:
	case <-f.Group.Context().Done():
		return fault.ErrClosed
	case <-ctx.Done():
		return waitEnded(ctx)
	}
	return nil
}

// look reads the keys again, all of which it leads.
func (f *fetch) look(ctx context.Context) error {
	read := f.flights.clock.Add(1)
	rows, err := f.source.Read(ctx, engine.GetMany, keysOf(f.wants))
	if err != nil {
		return err
	}
	for i, w := range f.wants {
		if w.seen, w.done = rows[i], accepts(f.source, w.index, rows[i]); w.done {
			f.flights.land(w.key, w.flight, w.seen.Value, read)
		}
	}
	return nil
}

func keysOf(wants []*want) []string {
	keys := make([]string, len(wants))
	for i, w := range wants {
		keys[i] = w.key
	}
	return keys
}
