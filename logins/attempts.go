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
	store  *inkanstore.Store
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
	return &Attempts{store.WithoutTx().Namespace(namespace).Namespace("ratelimit").Namespace(name), limit, window}, nil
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
		err = a.update(ctx, keys[i], func(t *tally) { t.takeOff(digest(account)) })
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
	first, seen := tally{Window: a.window}, tally{}
	first.add(spelling)
	switch added, err := a.store.AddOrGet(ctx, key, first, a.window, &seen); {
	case err != nil:
		return ratelimit.Result{}, err
	case added:
		return ratelimit.Result{Allowed: true, Remaining: a.limit - 1, ResetAfter: a.window}, nil
	}

	left, open, err := a.store.TTL(ctx, key)
	tooLong := open && (left == 0 || left > a.window+clockSlack) // the app has shortened the window
	switch {
	case err != nil:
		return ratelimit.Result{}, err
	case tooLong:
		if _, err := a.store.Expire(ctx, key, a.window); err != nil {
			return ratelimit.Result{}, err
		}
	case open && seen.Total >= a.limit:
		return ratelimit.Result{ResetAfter: left}, nil
	}
	if tooLong || !open {
		left = a.window
	}

	result := ratelimit.Result{ResetAfter: left}
	err = a.update(ctx, key, func(t *tally) {
		if tooLong && t.Window != a.window { // of many at once, only the first starts anew
			*t = tally{Window: a.window}
		}
		if result.Allowed = t.Total < a.limit; result.Allowed {
			t.add(spelling)
			result.Remaining = a.limit - t.Total
		}
	})
	if err != nil {
		return ratelimit.Result{}, err
	}
	return result, nil
}

func (a *Attempts) update(ctx context.Context, key string, change func(*tally)) error {
	var t tally
	return a.store.Update(ctx, key, &t, a.window, func(found bool) error {
		if !found {
			t.Window = a.window
		}
		change(&t)
		return nil
	})
}
