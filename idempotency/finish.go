package idempotency

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/inkanstore/inkanstore"
)

// savePause is the time between tries at saving a reply.
const savePause = 100 * time.Millisecond

var errSuperseded = errors.New("idempotency: the claim was lost and a retry took over, so the handler has run twice")

// finish saves how the attempt ended, and frees the claim. If the store is down
// it keeps the claim and goes on in the background, so that the client gets its
// reply now.
func (a *attempt) finish(ctx context.Context, s state, r *reply) {
	if r != nil && r.Lost {
		a.keys.log(ctx, errNotKept)
	}
	mine := a.record(s, r)
	err := a.save(ctx, mine, false)
	if !worthRetrying(err) {
		a.end(ctx, err)
		return
	}
	a.keys.log(ctx, fmt.Errorf("idempotency: the reply is not saved yet, and will be tried again: %w", err))
	// These cannot pile up: while the store is down no handler starts.
	go func() {
		for end := time.Now().Add(a.keys.retention); worthRetrying(err) && time.Now().Before(end); {
			time.Sleep(savePause)
			// Without a reply, a try that seemed to fail may have freed the key for a retry.
			err = a.save(ctx, mine, r == nil)
		}
		a.end(ctx, err)
	}()
}

func worthRetrying(err error) bool {
	return err != nil && !errors.Is(err, errSuperseded) && !errors.Is(err, inkanstore.ErrClosed)
}

func (a *attempt) end(ctx context.Context, err error) {
	if err != nil {
		a.keys.log(ctx, fmt.Errorf("idempotency: the reply was not saved: %w", err))
	}
	a.claim.end()
}

func (a *attempt) save(ctx context.Context, mine record, freed bool) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	err := a.write(ctx, mine, freed)
	if errors.Is(err, inkanstore.ErrTooLarge) && mine.Reply != nil {
		a.keys.log(ctx, fmt.Errorf("%w: %w", errNotKept, err))
		*mine.Reply = reply{Lost: true}
		return a.write(ctx, mine, freed)
	}
	return err
}

func (a *attempt) write(ctx context.Context, mine record, freed bool) error {
	if !freed && a.owns(ctx) {
		return a.keys.store.Set(ctx, a.id, mine, a.keys.retention)
	}
	// Without the claim, a retry may have taken over, and its record stands.
	return a.swap(ctx, mine, a.keys.retention, func(current record) error {
		if current.Owner != a.owner {
			return errSuperseded
		}
		return nil
	})
}

// owns reports whether the key's record is still this attempt's to overwrite.
func (a *attempt) owns(ctx context.Context) bool {
	// No retry takes over sooner than lateReply. After that one may have, unknown
	// to the claim, if the database's clock has jumped.
	if time.Since(a.began) >= lateReply {
		var current record
		if _, err := a.keys.store.Get(ctx, a.id, &current); err != nil || current.Owner != a.owner {
			return false
		}
	}
	return a.claim.held()
}

// erase frees the key. The record stays if it tells of an earlier attempt, or may
// by now be a later one's.
func (a *attempt) erase(ctx context.Context) {
	try, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if a.interrupted || !a.owns(try) {
		a.finish(ctx, deferred, nil)
		return
	}
	defer a.claim.end()
	if err := a.keys.store.Delete(try, a.id); err != nil {
		a.keys.log(ctx, err)
	}
}
