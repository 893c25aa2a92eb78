package ratelimit

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/inkanstore/inkanstore"
)

// clockSlack is how much longer than the window a key may seem to last, through
// rounding or a step of the database's clock.
const clockSlack = time.Second

// fixed is the ledger of fixed windows. A window is a counter with a TTL.
type fixed struct {
	store   inkanstore.Typed[counter]
	length  time.Duration
	memory  memory[window]
	longest *atomic.Int64 // of the windows that this process has for the name
}

func newFixed(store *inkanstore.Store, length time.Duration) ledger {
	return &fixed{inkanstore.Of[counter](store), length, newMemory[window](), noteWindow(store, length)}
}

// window is what the database last said of a key.
type window struct {
	count counter
	// The window ends between these two, on this process's monotonic clock.
	earliest, latest time.Time
}

// endingIn returns the window that had left to run, by a statement that was
// sent then and has just been answered. The database's clock is cut to the
// millisecond.
func endingIn(left time.Duration, sent time.Time) window {
	return window{earliest: sent.Add(left - time.Millisecond), latest: time.Now().Add(left)}
}

func (w window) open() bool { return time.Now().Before(w.earliest) }

// covers reports whether count, which was read after w, is from the same window.
func (w window) covers(count counter) bool {
	return w.open() && count.mark() == w.count.mark() && count >= w.count
}

func (w window) result(allowed bool, limit int64) Result {
	result := Result{Allowed: allowed, Remaining: w.count.remaining(limit), ResetAfter: max(time.Until(w.latest), 0)}
	if !allowed {
		result.RetryAfter = result.ResetAfter
	}
	return result
}

func (f *fixed) spend(ctx context.Context, id digest, cost, limit int64) (Result, error) {
	m := f.memory.of(id)
	before, flood := m.recall(func(w window) bool { return w.open() && cost > w.count.remaining(limit) })
	if flood {
		return before.result(false, limit), nil
	}
	key := f.storedKey(id)
	allowed, now, usable, err := f.ask(ctx, key, cost, limit, before)
	if err == nil && !usable {
		if err = f.restart(ctx, key, now.count); err == nil {
			allowed, now, _, err = f.ask(ctx, key, cost, limit, window{})
		}
	}
	if err != nil {
		return Result{}, err
	}
	if now.count != 0 {
		m.note(now, !allowed && before.covers(now.count))
	}
	return now.result(allowed, limit), nil
}

// ask has the database decide, and returns the window as it is afterwards. That
// is not usable if it was stored with a longer window, or is no count at all.
func (f *fixed) ask(ctx context.Context, key string, cost, limit int64, before window) (allowed bool, now window, usable bool, err error) {
	sent := time.Now()
	count, allowed, err := f.add(ctx, key, cost, limit, before)
	now, usable = before, count != unreadable
	switch {
	case err != nil:
		return false, now, false, err
	case !usable, count == 0, allowed && count == counter(cost): // no window was open
		now = endingIn(f.length, sent)
	case !allowed || !before.covers(count-counter(cost)):
		// A refusal always asks, since the client will wait for as long as it says.
		now, usable = f.readEnd(ctx, key)
	}
	now.count = count
	return allowed, now, usable, nil
}

// add counts cost if it fits, and returns the counter as it then is.
func (f *fixed) add(ctx context.Context, key string, cost, limit int64, before window) (count counter, allowed bool, err error) {
	if cost == 0 || cost > limit {
		count, _, err = f.store.Get(ctx, key)
		return count, cost == 0 && count != unreadable, err
	}
	if before.open() {
		count = before.count
	}
	// The bounds include the counter's mark, so it goes round again if that was another.
	for {
		empty := count.mark() << usedBits
		sum, err := f.store.IncrementIf(ctx, key, cost, f.length, inkanstore.AtLeast(empty+cost), inkanstore.AtMost(empty+limit))
		if errors.Is(err, inkanstore.ErrNotInteger) || errors.Is(err, inkanstore.ErrOverflow) {
			return unreadable, false, nil
		}
		if count = counterOf(sum.Count); err != nil || sum.OK || count == unreadable || cost > count.remaining(limit) {
			return count, sum.OK, err
		}
	}
}

// readEnd asks when key's window ends, and whether that is soon enough for a
// window of this length. The decision has been made and counted, so if the read
// fails the answer is the latest that it could be.
func (f *fixed) readEnd(ctx context.Context, key string) (w window, usable bool) {
	sent := time.Now()
	left, found, err := f.store.TTL(ctx, key)
	if err != nil {
		return window{latest: sent.Add(f.length)}, true
	}
	return endingIn(left, sent), !found || (left > 0 && left <= f.length+clockSlack)
}

// restart puts a new window in place of one that this ledger cannot have opened,
// in which it saw the count seen. Of many at once, only the first empties it.
func (f *fixed) restart(ctx context.Context, key string, seen counter) error {
	_, err := f.store.Update(ctx, key, f.length, func(count *inkanstore.Edit[counter]) error {
		if count.Value == unreadable || count.Value.mark() == seen.mark() {
			count.Value = freshCounter()
			count.SetTTL(f.length)
		}
		return nil
	})
	return err
}

func (f *fixed) reset(ctx context.Context, id digest) error {
	defer f.memory.Remove(id)
	_, err := f.store.Replace(ctx, f.storedKey(id), freshCounter(), f.length)
	return err
}
