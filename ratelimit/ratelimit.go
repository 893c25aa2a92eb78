// Package ratelimit limits how often a key may do something, exactly, across
// any number of processes, on the database's clock.
//
// [New] counts in fixed windows, and [NewSliding] gives the limit back evenly.
// Use [Limiter.Allow] for any key, and [Limiter.Middleware] for HTTP.
package ratelimit

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/inkanstore/inkanstore"
)

const (
	// MaxLimit is the largest limit.
	MaxLimit int64 = 1_000_000_000_000
	// maxWindow is within the store's longest TTL.
	maxWindow = 10 * 365 * 24 * time.Hour
)

var (
	// ErrInvalidCost means that a cost is negative.
	ErrInvalidCost = errors.New("ratelimit: the cost is negative")
	// ErrInvalidLimit means that a limit is not from 1 to [MaxLimit].
	ErrInvalidLimit = errors.New("ratelimit: invalid limit")
)

// Limiter is one policy: so much for each key in each window. It is safe for
// concurrent use. Make it once and keep it, because what it remembers saves
// statements.
type Limiter struct {
	name   string
	limit  int64
	window time.Duration
	ledger ledger
	totals *totals
}

// ledger is a way to keep count of what each key has spent.
type ledger interface {
	spend(ctx context.Context, id digest, cost, limit int64) (Result, error)
	reset(ctx context.Context, id digest) error
}

type totals struct{ allowed, refused, failed atomic.Int64 }

// Result is the answer to one request.
type Result struct {
	// Allowed says whether the request may go ahead.
	Allowed bool
	// Remaining is how much the key could spend now.
	Remaining int64
	// ResetAfter is the time until the key has its whole limit again. With fixed
	// windows, that is when the window ends.
	ResetAfter time.Duration
	// RetryAfter is how long a refused request should wait, and 0 for an allowed one.
	RetryAfter time.Duration
}

// Stats counts a Limiter's answers in this process, since it was made.
type Stats struct {
	// Allowed and Refused count requests, whatever their cost.
	Allowed, Refused int64
	// Failed counts those that got an error.
	Failed int64
}

// New returns a Limiter that allows each key limit in each window, which opens
// with the key's first request. The name identifies the counts, across processes
// and releases of the app, so each policy needs its own. It appears in headers, and
// must be printable ASCII. Limiters in one process that have one name and different
// windows count apart.
//
// A changed limit applies to what has been spent so far. If the window has been
// shortened, a key with more than the new window left starts a new one.
//
// Counting happens outside any transaction that store is in.
func New(store *inkanstore.Store, name string, limit int64, window time.Duration) (*Limiter, error) {
	return newLimiter(store, name, limit, window, newFixed)
}

// NewSliding is [New] for a limit that has no window's edge. A key may spend limit
// at once, and gets it back evenly over the window: with 60 a minute, one each second.
//
// A changed limit applies to what has been spent so far. Another window starts
// every key afresh.
func NewSliding(store *inkanstore.Store, name string, limit int64, window time.Duration) (*Limiter, error) {
	return newLimiter(store, name, limit, window, newSliding)
}

func newLimiter(store *inkanstore.Store, name string, limit int64, window time.Duration, newLedger func(*inkanstore.Store, time.Duration) ledger) (*Limiter, error) {
	switch {
	case store == nil:
		return nil, errors.New("ratelimit: the store is nil")
	case name == "" || strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' }):
		return nil, fmt.Errorf("ratelimit: the name %q must be printable ASCII, and not empty", name)
	case window < time.Millisecond || window > maxWindow:
		return nil, fmt.Errorf("ratelimit: %w: the window is %v, and must be from a millisecond to ten years", inkanstore.ErrInvalidTTL, window)
	}
	if err := checkLimit(limit); err != nil {
		return nil, err
	}
	counts := store.WithoutTx().Namespace("ratelimit").Namespace(name)
	return &Limiter{name, limit, window, newLedger(counts, window), new(totals)}, nil
}

func checkLimit(limit int64) error {
	if limit < 1 || limit > MaxLimit {
		return fmt.Errorf("%w: the limit is %d, and must be from 1 to %d", ErrInvalidLimit, limit, MaxLimit)
	}
	return nil
}

// WithLimit returns this Limiter with another limit, such as that of a user's
// plan. The two share their counts and their Stats, so a key keeps what it has
// spent when its limit changes. It is cheap enough to call for each request. If
// the limit is out of range, Allow returns [ErrInvalidLimit].
func (l *Limiter) WithLimit(limit int64) *Limiter {
	other := *l
	other.limit = limit
	return &other
}

// Allow is AllowN with a cost of 1.
func (l *Limiter) Allow(ctx context.Context, key string) (Result, error) {
	return l.AllowN(ctx, key, 1)
}

// AllowN spends cost from key's limit if all of it is left, and else nothing.
// The key may be any bytes. A cost of 0 only looks, and one above the limit is
// always refused.
func (l *Limiter) AllowN(ctx context.Context, key string, cost int64) (result Result, err error) {
	if err = checkLimit(l.limit); cost < 0 {
		err = ErrInvalidCost
	}
	if err == nil {
		result, err = l.ledger.spend(ctx, digestOf(key), cost, l.limit)
	}
	switch {
	case err != nil:
		l.totals.failed.Add(1)
	case result.Allowed:
		l.totals.allowed.Add(1)
	default:
		l.totals.refused.Add(1)
	}
	return result, err
}

// Reset gives key its whole limit again, in a new window. Another process that
// is turning away a flood from the key may go on for up to half a second.
func (l *Limiter) Reset(ctx context.Context, key string) error {
	return l.ledger.reset(ctx, digestOf(key))
}

// Name returns the name that the Limiter was made with.
func (l *Limiter) Name() string { return l.name }

// Stats returns the counts of answers so far, for metrics. It sends no statement.
func (l *Limiter) Stats() Stats {
	return Stats{Allowed: l.totals.allowed.Load(), Refused: l.totals.refused.Load(), Failed: l.totals.failed.Load()}
}

// digest stands for a key, so that no key is too long to remember or invalid in
// the store.
type digest [sha256.Size]byte

func digestOf(key string) digest { return sha256.Sum256([]byte(key)) }

func (d digest) String() string { return hex.EncodeToString(d[:]) }
