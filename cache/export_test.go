package cache

import "time"

// Patience is the usual argument of WithPatience.
const Patience = patience

// WithPatience sets how long a miss waits for its writes, so that a test's counts hold on a busy machine.
func WithPatience(d time.Duration) Option { return func(o *options) { o.terms.Patience = d } }
