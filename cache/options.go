package cache

import (
	"errors"
	"fmt"
	"time"

	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/once"
)

const (
	// lease is how long a process that died while loading holds up the others.
	lease = 3 * time.Second
	// patience is how long a miss waits for a transaction that holds its key.
	patience = time.Second
	// minLocal tells a size in bytes from a count of values.
	minLocal = 64 << 10
)

// Option configures a Cache.
type Option func(*options)

type options struct {
	ttl, notFoundTTL time.Duration
	keepsNotFound    bool
	localBytes       int64
	terms            once.Terms
	err              error
}

// WithLocal also keeps values in this process, in about that many bytes, which
// must be at least 64 KiB. A hit there costs no statement. It may be from before
// another process's invalidation, but by a second at most, or by three poll
// intervals if that is longer.
func WithLocal(bytes int64) Option {
	return func(o *options) {
		if o.localBytes = bytes; bytes < minLocal {
			o.err = fmt.Errorf("WithLocal(%d) is under 64 KiB; it takes bytes, such as 64<<20", bytes)
		}
	}
}

// WithNotFound also caches a loader's [ErrNotFound], for ttl; 0 is no expiry.
// Invalidate the key when its row is created.
func WithNotFound(ttl time.Duration) Option {
	return func(o *options) { o.keepsNotFound, o.notFoundTTL = true, ttl }
}

// WithSlowLoad sets how long others wait for one load. After that, one of them
// loads too, and the first result is stored. The default is 10 s.
func WithSlowLoad(d time.Duration) Option {
	return func(o *options) {
		if o.terms.Hold = d; d < time.Millisecond {
			o.err = fmt.Errorf("WithSlowLoad(%v) is under a millisecond; it is a time.Duration, such as time.Minute", d)
		}
	}
}

func newOptions(ttl time.Duration, opts []Option) (options, error) {
	o := options{ttl: ttl, terms: once.Terms{Lease: lease, Hold: 10 * time.Second, Patience: patience}}
	for _, opt := range opts {
		if opt == nil {
			return o, errors.New("an option is nil")
		}
		opt(&o)
	}
	return o, errors.Join(o.err, core.CheckTTL(o.ttl), core.CheckTTL(o.notFoundTTL))
}
