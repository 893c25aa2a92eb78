package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
)

// Option configures [Limiter.Middleware].
type Option func(*middleware)

// WithTrustedProxies lists the proxies in front of the app, as IP addresses or
// CIDR ranges. For a request from one of them, or over a Unix socket, the client
// is the rightmost address in X-Forwarded-For that is not a proxy. With no
// arguments it says that there are no proxies, and no header is read.
func WithTrustedProxies(proxies ...string) Option {
	return func(m *middleware) { m.reject(m.proxies.trust(proxies)) }
}

// WithProxyHeader names the header that [WithTrustedProxies] reads in place of
// X-Forwarded-For, such as "Forwarded" or "X-Real-IP". The proxies must set it,
// or append to it, on every request.
func WithProxyHeader(name string) Option {
	return func(m *middleware) { m.proxies.header = http.CanonicalHeaderKey(name) }
}

// WithKey says whose limit a request spends. The default is the [AddressKey] of
// the client. With [WithTrustedProxies], key gets a request whose RemoteAddr is
// the client's.
func WithKey(key func(*http.Request) string) Option {
	return func(m *middleware) {
		if m.key = key; key == nil {
			m.reject(errors.New("ratelimit: WithKey's function is nil"))
		}
	}
}

// WithCost says how much a request spends. The default is 1, and 0 is free.
func WithCost(cost func(*http.Request) int64) Option {
	return func(m *middleware) {
		if m.cost = cost; cost == nil {
			m.reject(errors.New("ratelimit: WithCost's function is nil"))
		}
	}
}

// WithLimit chooses the limit for each request, such as by the user's plan; see
// [Limiter.WithLimit]. One that is out of range is a 500.
func WithLimit(limit func(*http.Request) int64) Option {
	return func(m *middleware) {
		if m.limit = limit; limit == nil {
			m.reject(errors.New("ratelimit: WithLimit's function is nil"))
		}
	}
}

// WithRefusal has the app write the reply to a request over the limit. The
// limiter's headers are set by then, and the status is 429 unless reply writes another.
func WithRefusal(reply func(http.ResponseWriter, *http.Request, Result)) Option {
	return func(m *middleware) {
		if m.refuse = reply; reply == nil {
			m.reject(errors.New("ratelimit: WithRefusal's function is nil"))
		}
	}
}

// WithFailOpen lets a request through, uncounted, when the store fails or with
// [ErrUnknownClient]. The error is still logged.
func WithFailOpen() Option { return func(m *middleware) { m.failOpen = true } }

// WithTimeout sets how long the store may take before that is a failure. The
// default is 5 s, and 0 is as long as the request lasts.
func WithTimeout(d time.Duration) Option {
	return func(m *middleware) {
		if m.timeout = d; d != 0 && d < time.Millisecond {
			m.reject(fmt.Errorf("ratelimit: WithTimeout(%v) is under a millisecond; it takes a time.Duration, such as 5*time.Second", d))
		}
	}
}

// WithErrorLog sets the function that is told of each failure. The default
// writes to [log/slog.Default].
func WithErrorLog(log func(context.Context, error)) Option {
	return func(m *middleware) {
		if log == nil {
			m.reject(errors.New("ratelimit: WithErrorLog's function is nil"))
			return
		}
		m.log = log
	}
}

// reject notes what is wrong with an option, if anything.
func (m *middleware) reject(err error) { m.invalid = errors.Join(m.invalid, err) }
