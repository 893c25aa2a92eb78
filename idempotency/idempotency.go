// Package idempotency makes a request that is sent twice take effect once,
// across any number of processes.
//
// [Keys.Middleware] does so for any HTTP handler, by the Idempotency-Key header.
// [Transaction] does so for work in the database, and is exactly once even if
// the process is killed.
package idempotency

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/inkanstore/inkanstore"
)

// Errors for errors.Is.
var (
	// ErrInProgress means that the first request with this key is still running.
	ErrInProgress = errors.New("idempotency: a request with this key is still running")
	// ErrMismatch means that the key was used for a different request.
	ErrMismatch = errors.New("idempotency: this key was used for a different request")
	// ErrInvalidKey means that a key is missing, malformed or too long.
	ErrInvalidKey = errors.New("idempotency: invalid Idempotency-Key")
	// ErrNoCaller means that the app did not say whose key it is.
	ErrNoCaller = errors.New("idempotency: the caller is unknown")
)

// Keys remembers which keys have been used, and what came of each. It is safe
// for concurrent use.
type Keys struct {
	store     *inkanstore.Store
	retention time.Duration
	claimTTL  time.Duration
	maxBody   int64
	maxReply  int64
	required  bool
	lossy     bool
	log       func(context.Context, error)
}

// Option configures [Keys]. An invalid one makes [New] fail.
type Option func(*Keys)

// WithRetention sets how long a result is kept. The default is 24 hours.
func WithRetention(d time.Duration) Option { return func(k *Keys) { k.retention = d } }

// WithClaimTTL sets how long a key stays claimed after its process has died or
// lost the database. A live process renews its claim. The default is 30 s.
func WithClaimTTL(d time.Duration) Option { return func(k *Keys) { k.claimTTL = d } }

// WithMaxBody sets the most bytes in the body of a request that has a key. The
// default is 1 MiB.
func WithMaxBody(bytes int64) Option { return func(k *Keys) { k.maxBody = bytes } }

// WithMaxReply sets the most bytes of a reply's body that are saved. A larger
// reply is sent whole, and a retry gets 410. The default is 1 MiB.
func WithMaxReply(bytes int64) Option { return func(k *Keys) { k.maxReply = bytes } }

// WithRequiredKey makes the middleware answer 400 to a request without a key,
// which it otherwise passes on.
func WithRequiredKey() Option { return func(k *Keys) { k.required = true } }

// WithLossyResults lets [Transaction] store a result that JSON drops fields of,
// such as one tagged json:"-". They come back zero, the first time too.
func WithLossyResults() Option { return func(k *Keys) { k.lossy = true } }

// WithErrorLog sets the function that the middleware tells of a failing store, a
// reply that was not saved, and a handler that runs again. The default writes to
// [slog.Default].
func WithErrorLog(log func(context.Context, error)) Option { return func(k *Keys) { k.log = log } }

// New returns the Keys in a store, outside any transaction that it is in.
func New(store *inkanstore.Store, opts ...Option) (*Keys, error) {
	if store == nil {
		return nil, errors.New("idempotency: the store is nil")
	}
	k := &Keys{
		store:     store.WithoutTx().Namespace("idempotency"),
		retention: 24 * time.Hour, claimTTL: 30 * time.Second, maxBody: 1 << 20, maxReply: 1 << 20,
		log: func(ctx context.Context, err error) { slog.ErrorContext(ctx, "idempotent request", "error", err) },
	}
	for _, opt := range opts {
		opt(k)
	}
	switch {
	case k.retention < time.Millisecond:
		return nil, fmt.Errorf("idempotency: %w: WithRetention(%v) is under a millisecond", inkanstore.ErrInvalidTTL, k.retention)
	case k.claimTTL < time.Millisecond:
		return nil, fmt.Errorf("idempotency: %w: WithClaimTTL(%v) is under a millisecond", inkanstore.ErrInvalidTTL, k.claimTTL)
	case k.maxBody < 0 || k.maxReply < 0:
		return nil, errors.New("idempotency: WithMaxBody and WithMaxReply cannot be negative")
	case k.log == nil:
		return nil, errors.New("idempotency: WithErrorLog is nil")
	}
	return k, nil
}

// digest hashes parts, each with its length so that no two lists collide.
func digest(parts ...[]byte) string {
	hash := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(hash, "%d:", len(part))
		hash.Write(part)
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// identify returns the name of a caller's key in the store.
func identify(caller, key string) (string, error) {
	if caller == "" {
		return "", ErrNoCaller
	}
	if err := checkLength(key); err != nil {
		return "", err
	}
	return digest([]byte(caller), []byte(key)), nil
}
