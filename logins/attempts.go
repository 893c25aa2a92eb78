package logins

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/ratelimit"
)

// clockSlack is how much longer than the window a tally may seem to last,
// through rounding or a step of the database's clock.
const clockSlack = time.Second

// ErrAccountTooLong means that an account name has more than 1,024 bytes.
var ErrAccountTooLong = errors.New("logins: the account name has more than 1,024 bytes")

// Attempts limits the tries at each account, across processes. Names that differ
// only in case, accents, Unicode form, invisible characters or surrounding space
// share one count, since MySQL's default collation finds the same user for most
// of them. It is safe for concurrent use.
type Attempts struct {
	store  inkanstore.Typed[tally]
	limit  int64
	window time.Duration
}

// NewAttempts allows each account limit attempts in a window that opens with its
// first. The name, such as "password", is printable ASCII, and keeps the counts
// apart from those of other Attempts.
//
// Attempts are counted outside any transaction that store is in, so a login that
// rolls back still counts.
func NewAttempts(store *inkanstore.Store, name string, limit int64, window time.Duration) (*Attempts, error) {
	if store == nil {
		return nil, errNilStore
	}
	// The same rules hold. The namespace keeps this from a real limiter of that name.
	if _, err := ratelimit.New(store.Namespace(namespace), name, limit, window); err != nil {
		return nil, fmt.Errorf("logins: %w", err)
	}
	tallies := inkanstore.Of[tally](store).WithoutTx().Namespace(namespace).Namespace("ratelimit").Namespace(name)
	return &Attempts{tallies, limit, window}, nil
}

// Allow says whether an attempt may go ahead, and counts it if so. Call it before
// checking the password, and whether or not the account exists.
//
// It is best called before the login's transaction begins. Inside one it needs a
// second connection, and on SQLite it must come before the first statement.
func (a *Attempts) Allow(ctx context.Context, account string) (ratelimit.Result, error) {
	keys, err := countKeys(account)
	if err != nil {
		return ratelimit.Result{}, err
	}
	var tightest ratelimit.Result
	for i, key := range keys {
		result, err := a.count(ctx, key, digest(account))
		if err != nil || !result.Allowed {
			return result, err
		}
		if i == 0 || result.Remaining < tightest.Remaining {
			tightest = result
		}
	}
	return tightest, nil
}

// Reset takes off the attempts that were made under exactly this spelling. Call it
// after a login has succeeded, with the name that Allow was given. Attempts at
// look-alike names stay, since those may be guesses at somebody else's account.
func (a *Attempts) Reset(ctx context.Context, account string) error {
	keys, err := countKeys(account)
	for i := 0; err == nil && i < len(keys); i++ {
		err = a.update(ctx, keys[i], func(t *tally, _ time.Duration) { t.takeOff(digest(account)) })
	}
	return err
}

// Unlock forgets every attempt at an account and its look-alikes. It is for an
// administrator: a user who could bring it about would have unlimited guesses
// at a name like their own.
func (a *Attempts) Unlock(ctx context.Context, account string) error {
	keys, err := countKeys(account)
	if err != nil {
		return err
	}
	return a.store.Delete(ctx, keys...)
}

// count decides one attempt. A window's first, and one that finds the limit
// reached, need no transaction.
func (a *Attempts) count(ctx context.Context, key, spelling string) (ratelimit.Result, error) {
	first := tally{Window: a.window}
	first.add(spelling)
	switch seen, added, err := a.store.AddOrGet(ctx, key, first, a.window); {
	case err != nil:
		return ratelimit.Result{}, err
	case added:
		return ratelimit.Result{Allowed: true, Remaining: a.limit - 1, ResetAfter: a.window}, nil
	case seen.Total >= a.limit:
		if left, open, err := a.store.TTL(ctx, key); err != nil || (open && !a.tooLong(left)) {
			return refusal(left), err
		}
	}

	var result ratelimit.Result
	err := a.update(ctx, key, func(t *tally, left time.Duration) {
		if result = refusal(left); t.Total < a.limit {
			t.add(spelling)
			result = ratelimit.Result{Allowed: true, Remaining: a.limit - t.Total, ResetAfter: left}
		}
	})
	if err != nil {
		return ratelimit.Result{}, err
	}
	return result, nil
}

func refusal(left time.Duration) ratelimit.Result {
	return ratelimit.Result{ResetAfter: left, RetryAfter: left}
}

// tooLong reports whether a tally with that TTL is from before the app shortened the window.
func (a *Attempts) tooLong(left time.Duration) bool { return left == 0 || left > a.window+clockSlack }

// update changes the tally of the window that is open, or of a new one.
func (a *Attempts) update(ctx context.Context, key string, change func(t *tally, left time.Duration)) error {
	_, err := a.store.Update(ctx, key, a.window, func(t *inkanstore.Edit[tally]) error {
		left := t.TTL()
		if !t.Found || a.tooLong(left) {
			left = a.window
			if t.SetTTL(left); t.Value.Window != a.window { // else only the clock has stepped back
				t.Value = tally{Window: a.window}
			}
		}
		change(&t.Value, left)
		return nil
	})
	return err
}
