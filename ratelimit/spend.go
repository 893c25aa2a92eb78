package ratelimit

import (
	"context"
	"errors"
	"time"

	"github.com/inkanstore/inkanstore"
)

// clockSlack is how much longer than the window a key may seem to last, through
// rounding or a step of the database's clock.
const clockSlack = time.Second

var errNothingToRefund = errors.New("ratelimit: nothing to refund")

// decision is the database's answer to one request.
type decision struct {
	count   counter
	allowed bool
	// overdrawn means that the request was counted although it was refused.
	overdrawn bool
}

// spend makes the decision, in the database. If the window seems full, it looks
// before it counts, since a read is cheaper and leaves nothing to refund.
func (l *Limiter) spend(ctx context.Context, key string, cost int64, seemsFull bool) (d decision, err error) {
	fits := func() bool { return d.count != unreadable && cost <= max(l.limit-d.count.used(), 0) }
	if cost == 0 || cost > l.limit || seemsFull {
		_, err = l.store.Get(ctx, key, &d.count)
		if d.allowed = fits(); err != nil || cost == 0 || !d.allowed {
			return d, err
		}
	}
	if cost == 1 {
		return l.spendOne(ctx, key)
	}
	// Adding and then refunding would refuse cheaper requests meanwhile.
	d = decision{}
	err = l.store.Update(ctx, key, &d.count, l.window, func(bool) error {
		if d.allowed = fits(); d.allowed {
			d.count += counter(cost)
		}
		return nil
	})
	return d, err
}

func (l *Limiter) spendOne(ctx context.Context, key string) (decision, error) {
	sum, err := l.store.Increment(ctx, key, 1, l.window)
	if errors.Is(err, inkanstore.ErrNotInteger) || errors.Is(err, inkanstore.ErrOverflow) || (err == nil && sum == 0) {
		return decision{count: unreadable}, nil
	}
	count := counterOf(sum)
	allowed := count != unreadable && count.used() <= l.limit
	return decision{count: count, allowed: allowed, overdrawn: !allowed}, err
}

// refund takes a refused request off the count, where it would use up a higher
// limit that a later release of the app sets. One caller at a time refunds for
// all. The count never falls below the limit, so a refund that lands in the next
// window gives nothing away.
func (l *Limiter) refund(ctx context.Context, key string, m *memo) {
	if m.owed.Add(1) > 1 {
		return
	}
	for owed := int64(1); owed > 0; owed = m.owed.Add(-owed) {
		var count counter
		// The refusal stands either way, and under this limit the count is right.
		_ = l.store.Update(ctx, key, &count, l.window, func(bool) error {
			if count == unreadable || count.over(l.limit) == 0 {
				return errNothingToRefund
			}
			count -= min(counter(owed), count.over(l.limit))
			return nil
		})
	}
}

// readEnd asks when key's window ends, and whether that is too late for a window
// of this length. The decision has been made and counted, so if the read fails
// the answer is the latest that it could be.
func (l *Limiter) readEnd(ctx context.Context, key string) (w window, tooLong bool) {
	sent := time.Now()
	left, found, err := l.store.TTL(ctx, key)
	if err != nil {
		return window{latest: sent.Add(l.window)}, false
	}
	return endingIn(left, sent), found && (left == 0 || left > l.window+clockSlack)
}

// restart puts a new window in place of one that this Limiter cannot have opened,
// in which it saw the count seen. Of many at once, only the first empties it.
func (l *Limiter) restart(ctx context.Context, key string, seen counter) error {
	if _, err := l.store.Expire(ctx, key, l.window); err != nil {
		return err
	}
	var count counter
	return l.store.Update(ctx, key, &count, l.window, func(bool) error {
		if count == unreadable || count.mark() == seen.mark() {
			count = freshCounter()
		}
		return nil
	})
}
