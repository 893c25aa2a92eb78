package idempotency

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/inkanstore/inkanstore/internal/group"
)

const (
	// storeTimeout bounds the work before the handler, and each try at saving.
	storeTimeout = 10 * time.Second
	// lateReply is how long a retry waits for the reply of an attempt that has
	// lost its claim. After an outage, a process that lives saves it by then.
	lateReply = 10 * savePause
)

var errRunsAgain = errors.New("idempotency: an earlier attempt began and left no reply, so the handler runs again")

// attempt is one HTTP request's try at a key.
type attempt struct {
	keys        *Keys
	id          string
	owner       string
	began       time.Time
	request     fingerprint
	claim       *claim
	interrupted bool
	forget      atomic.Bool
}

type attemptKey struct{}

// Forget tells the middleware not to save the reply to the request that ctx
// belongs to, so that a retry runs the handler again. It is for a handler that
// has changed nothing. Outside the middleware it does nothing.
func Forget(ctx context.Context) {
	if a, ok := ctx.Value(attemptKey{}).(*attempt); ok {
		a.forget.Store(true)
	}
}

// Interrupted reports whether an earlier request with the same key began and
// left no final reply: it panicked, timed out, answered 429 or 503 with
// Retry-After, or its process died or lost the database. Some or all of its work
// may have been done.
func Interrupted(ctx context.Context) bool {
	a, ok := ctx.Value(attemptKey{}).(*attempt)
	return ok && a.interrupted
}

// begin returns the saved reply, or else nil with the key claimed.
func (a *attempt) begin(ctx context.Context) (*reply, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	// A read first, so that a replay is one statement and writes nothing.
	var old record
	found, err := a.keys.store.Get(ctx, a.id, &old)
	if err == nil && !found {
		err = a.add(ctx, &old)
	}
	if err != nil || a.claim != nil {
		return nil, err
	}
	if err := old.check(a.request); err != nil {
		return nil, err
	}
	if saved := old.final(); saved != nil {
		return saved, nil
	}
	return a.takeOver(ctx, old)
}

// add claims a new key, or else reads the record that got there first.
func (a *attempt) add(ctx context.Context, old *record) error {
	life, sent := a.keys.recordLife(), time.Now()
	mine := a.record(begun, nil)
	mine.FreeAt, mine.Token = life-a.keys.claimTTL, -1
	added, err := a.keys.store.AddOrGet(ctx, a.id, mine, life, old)
	if added && err == nil {
		a.claim = a.keys.claimByRecord(ctx, a.id, sent)
	}
	return err
}

// takeOver claims a key from an attempt that has left no final reply. It returns
// that reply after all, if it comes in time.
func (a *attempt) takeOver(ctx context.Context, old record) (late *reply, err error) {
	if old.FreeAt > 0 {
		switch left, _, err := a.keys.store.TTL(ctx, a.id); {
		case err != nil:
			return nil, err
		case left > old.FreeAt:
			return nil, ErrInProgress
		}
	}
	lease, err := a.keys.lock(ctx, a.keys.store, a.id)
	if err != nil {
		return nil, err
	}
	defer func() {
		if a.claim == nil {
			release(ctx, lease)
		}
	}()
	if !old.ended() && !group.Sleep(ctx, lateReply, nil) {
		return nil, ctx.Err()
	}
	err = a.swap(ctx, a.record(begun, nil), a.keys.recordLife(), func(current record) error {
		if err := current.check(a.request); err != nil {
			return err
		}
		if late = current.final(); late != nil || current.Owner != old.Owner {
			return ErrInProgress
		}
		old, a.interrupted = current, true
		return nil
	})
	switch {
	case late != nil:
		return late, nil
	case err != nil:
		return nil, err
	case a.interrupted && old.State != deferred:
		a.keys.log(ctx, errRunsAgain)
	}
	a.claim = a.keys.claimByLock(ctx, a.id, lease)
	return nil, nil //nolint:nilnil // As for begin, no reply means that the key is claimed.
}

// swap stores next for ttl, unless the key has a record that allow refuses.
func (a *attempt) swap(ctx context.Context, next record, ttl time.Duration, allow func(current record) error) error {
	var current record
	err := a.keys.store.Update(ctx, a.id, &current, ttl, func(found bool) (err error) {
		if found {
			err = allow(current)
		}
		current = next
		return err
	})
	if err == nil { // Update keeps a key's TTL, which may be about to end
		_, err = a.keys.store.Expire(ctx, a.id, ttl)
	}
	return err
}

func (a *attempt) record(s state, r *reply) record {
	return record{Request: a.request.content, Owner: a.owner, State: s, Reply: r}
}
