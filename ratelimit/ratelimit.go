// Package ratelimit limits how often a key may do something, exactly, across
// any number of processes.
//
// A key's window opens with its first request and runs on the database's clock.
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

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/inkanstore/inkanstore"
)

const (
	// MaxLimit is the largest limit.
	MaxLimit int64 = 1_000_000_000_000
	// maxWindow is within the store's longest TTL.
	maxWindow = 10 * 365 * 24 * time.Hour
	// rememberedKeys bounds a Limiter's memory, at about 300 bytes a key.
	rememberedKeys = 1 << 16
	// refundAbove is how long a window must have left to be worth a refund. One
	// that ends sooner is over before another release of the app can meet it.
	refundAbove = 5 * time.Second
)

// ErrInvalidCost means that a cost is negative.
var ErrInvalidCost = errors.New("ratelimit: the cost is negative")

// Limiter is one policy: so much for each key in each window. It is safe for
// concurrent use. Make it once and keep it, because what it remembers saves
// statements.
type Limiter struct {
	store   *inkanstore.Store
	name    string
	limit   int64
	window  time.Duration
	memory  *lru.Cache[digest, *memo]
	longest *atomic.Int64 // of the windows that this process has for the name
}

// Result is the answer to one request.
type Result struct {
	// Allowed says whether the request may go ahead.
	Allowed bool
	// Remaining is what is left of the limit in this window.
	Remaining int64
	// ResetAfter is the time until the window ends.
	ResetAfter time.Duration
}

// New returns a Limiter that allows each key limit in each window. The name
// identifies the counts, across processes and releases of the app, so each policy
// needs its own. It appears in headers, and must be printable ASCII. Limiters in one
// process that have one name and different windows count apart.
//
// A changed limit applies to what has been spent so far. If the window has been
// shortened, a key with more than the new window left starts a new one.
//
// Counting happens outside any transaction that store is in.
func New(store *inkanstore.Store, name string, limit int64, window time.Duration) (*Limiter, error) {
	switch {
	case store == nil:
		return nil, errors.New("ratelimit: the store is nil")
	case name == "" || strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' }):
		return nil, fmt.Errorf("ratelimit: the name %q must be printable ASCII, and not empty", name)
	case limit < 1 || limit > MaxLimit:
		return nil, fmt.Errorf("ratelimit: the limit is %d, and must be from 1 to %d", limit, MaxLimit)
	case window < time.Millisecond || window > maxWindow:
		return nil, fmt.Errorf("ratelimit: %w: the window is %v, and must be from a millisecond to ten years", inkanstore.ErrInvalidTTL, window)
	}
	memory, err := lru.New[digest, *memo](rememberedKeys)
	if err != nil {
		return nil, err
	}
	store = store.WithoutTx().Namespace("ratelimit").Namespace(name)
	return &Limiter{store, name, limit, window, memory, noteWindow(store, window)}, nil
}

// Allow is AllowN with a cost of 1, which takes one statement.
func (l *Limiter) Allow(ctx context.Context, key string) (Result, error) {
	return l.AllowN(ctx, key, 1)
}

// AllowN spends cost from key's limit if all of it is left, and else nothing.
// The key may be any bytes. A cost of 0 only looks, one above 1 takes a short
// transaction, and one above the limit is always refused.
func (l *Limiter) AllowN(ctx context.Context, key string, cost int64) (Result, error) {
	if cost < 0 {
		return Result{}, ErrInvalidCost
	}
	id := digestOf(key)
	m := l.memoOf(id)
	before, flood := m.recall(cost, l.limit)
	if flood {
		return l.result(false, before), nil
	}
	d, now, usable, err := l.ask(ctx, l.storedKey(id), cost, before)
	if err == nil && !usable {
		if err = l.restart(ctx, l.storedKey(id), d.count); err == nil {
			d, now, _, err = l.ask(ctx, l.storedKey(id), cost, window{})
		}
	}
	if err != nil {
		return Result{}, err
	}
	if d.count == 0 { // nothing was spent, so no window is open
		return Result{Allowed: d.allowed, Remaining: l.limit, ResetAfter: l.window}, nil
	}
	m.note(now, !d.allowed && before.covers(now.count))
	if d.overdrawn && time.Until(now.latest) > refundAbove {
		l.refund(ctx, l.storedKey(id), m)
	}
	return l.result(d.allowed, now), nil
}

// ask has the database decide, and returns the window as it is afterwards. That
// is not usable if it was stored with a longer window, or is no count at all.
func (l *Limiter) ask(ctx context.Context, key string, cost int64, before window) (d decision, now window, usable bool, err error) {
	sent := time.Now()
	d, err = l.spend(ctx, key, cost, before.count.used() >= l.limit && sent.Before(before.earliest))
	if err != nil || d.count == unreadable {
		return d, window{latest: sent.Add(l.window)}, false, err
	}
	count := d.count - d.count.over(l.limit) // refunds make the rest come and go
	now, tooLong := before, false
	switch {
	case count == 0:
	case d.allowed && count == counter(cost):
		now = endingIn(l.window, sent)
	case !d.allowed || !before.covers(count-counter(cost)):
		// A refusal always asks, since the client will wait for as long as it says.
		now, tooLong = l.readEnd(ctx, key)
	}
	now.count = count
	return d, now, !tooLong, nil
}

// Reset gives key its whole limit again, in a new window. Another process that
// is turning away a flood from the key may go on for up to half a second.
func (l *Limiter) Reset(ctx context.Context, key string) error {
	id := digestOf(key)
	defer l.memory.Remove(id)
	_, err := l.store.Replace(ctx, l.storedKey(id), freshCounter(), l.window)
	return err
}

func (l *Limiter) result(allowed bool, w window) Result {
	return Result{
		Allowed:    allowed,
		Remaining:  max(l.limit-w.count.used(), 0),
		ResetAfter: max(time.Until(w.latest), 0),
	}
}

func (l *Limiter) memoOf(id digest) *memo {
	m, ok := l.memory.Get(id)
	if !ok {
		m = new(memo)
		if other, ok, _ := l.memory.PeekOrAdd(id, m); ok {
			return other
		}
	}
	return m
}

// digest stands for a key, so that no key is too long to remember or invalid in
// the store.
type digest [sha256.Size]byte

func digestOf(key string) digest { return sha256.Sum256([]byte(key)) }

func (d digest) String() string { return hex.EncodeToString(d[:]) }
