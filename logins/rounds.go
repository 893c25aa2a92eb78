package logins

import (
	"context"

	"github.com/inkanstore/inkanstore"
)

// rounds counts, for each subject, how often its tokens have been ended. A token
// is good only in the round that it was issued in, so one write ends them all.
//
// Round 0 has no row. A later one never expires, because a token may have been
// issued with any TTL, and would be good again if the count fell back.
type rounds struct{ store *inkanstore.Store }

// peek returns the subject's round as a transaction's snapshot has it.
func (r rounds) peek(ctx context.Context, subject string) (round int64, err error) {
	_, err = r.store.Get(ctx, digest(subject), &round)
	return round, err
}

// latest returns the subject's round, and in a transaction holds it. It is a
// write that changes nothing, because only a write sees past a snapshot. Without
// the condition it would leave a row for every name that anybody asks a link for.
func (r rounds) latest(ctx context.Context, subject string) (int64, error) {
	round, err := r.store.IncrementIf(ctx, digest(subject), 0, 0, inkanstore.Exists())
	return round.Count, err
}

// end ends the subject's round, whichever that is.
func (r rounds) end(ctx context.Context, subject string) error {
	_, err := r.store.Increment(ctx, digest(subject), 1, 0)
	return err
}

// win ends g's round. If that is over already, it returns [ErrInvalidToken].
func (r rounds) win(ctx context.Context, g grant) error {
	var round int64
	return r.store.Update(ctx, digest(g.Subject), &round, 0, func(bool) error {
		if round != g.Round {
			return ErrInvalidToken
		}
		round++
		return nil
	})
}

// check returns [ErrInvalidToken] if, by read, g's round is over.
func (g grant) check(ctx context.Context, read func(context.Context, string) (int64, error)) error {
	round, err := read(ctx, g.Subject)
	if err == nil && round != g.Round {
		return ErrInvalidToken
	}
	return err
}
