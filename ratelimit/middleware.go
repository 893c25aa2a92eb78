package ratelimit

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"time"
)

type middleware struct {
	limiter  *Limiter
	proxies  proxies
	key      func(*http.Request) string // nil for the client's address
	cost     func(*http.Request) int64
	limit    func(*http.Request) int64
	refuse   func(http.ResponseWriter, *http.Request, Result) // nil for plain text
	failOpen bool
	timeout  time.Duration
	log      func(context.Context, error)
	invalid  error  // what is wrong with the options
	name     string // as a structured field's string
}

// Middleware answers 429 to a request over the limit and 503 when the store
// fails, both with Retry-After. It adds the RateLimit-Policy and RateLimit
// headers to those of any other Limiter on the way.
//
// Behind a proxy it needs [WithTrustedProxies] or [WithKey]. With neither, a
// request from a loopback or private peer that has a forwarding header is
// [ErrUnknownClient], and gets a 500. An invalid option is logged at once, and
// makes every request a 500.
func (l *Limiter) Middleware(opts ...Option) func(http.Handler) http.Handler {
	m := &middleware{
		limiter: l,
		cost:    func(*http.Request) int64 { return 1 },
		limit:   func(*http.Request) int64 { return l.limit },
		timeout: 5 * time.Second,
		log:     func(ctx context.Context, err error) { slog.ErrorContext(ctx, "rate limit failed", "error", err) },
		name:    strconv.Quote(l.name), // for printable ASCII the two escape alike
	}
	for _, opt := range opts {
		opt(m)
	}
	if m.proxies.header != "" && !m.proxies.declared {
		m.reject(errors.New("ratelimit: WithProxyHeader needs WithTrustedProxies"))
	}
	if m.invalid != nil {
		m.log(context.Background(), m.invalid)
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			result, status := m.decide(w.Header(), r)
			if status == http.StatusOK {
				next.ServeHTTP(w, r)
				return
			}
			// Earlier middleware may have let caches keep the page, and serve it to others.
			w.Header().Set("Cache-Control", "no-store")
			if status != http.StatusTooManyRequests || m.refuse == nil {
				http.Error(w, http.StatusText(status), status)
				return
			}
			reply := &refusal{ResponseWriter: w}
			m.refuse(reply, r, result)
			reply.begin()
		})
	}
}

// decide sets the headers, and returns 200 or the status to refuse with.
func (m *middleware) decide(header http.Header, r *http.Request) (Result, int) {
	result, limit, err := m.allow(r)
	if err != nil {
		status := m.failure(r.Context(), err)
		if status == http.StatusServiceUnavailable {
			header.Set("Retry-After", "1") // or idempotency middleware in front would take it as final
		}
		return result, status
	}
	wait, status := seconds(result.ResetAfter), http.StatusOK
	if !result.Allowed {
		wait, status = seconds(result.RetryAfter), http.StatusTooManyRequests
		header.Set("Retry-After", wait)
	}
	header.Add("RateLimit-Policy", m.name+";q="+strconv.FormatInt(limit, 10)+";w="+seconds(m.limiter.window))
	header.Add("RateLimit", m.name+";r="+strconv.FormatInt(result.Remaining, 10)+";t="+wait)
	return result, status
}

func (m *middleware) allow(r *http.Request) (result Result, limit int64, err error) {
	var key string
	if err = m.invalid; err == nil {
		key, err = m.keyOf(r)
	}
	if err != nil {
		m.limiter.totals.failed.Add(1)
		return Result{}, 0, err
	}
	ctx, cost, limit := r.Context(), m.cost(r), m.limit(r)
	if m.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, m.timeout)
		defer cancel()
	}
	result, err = m.limiter.WithLimit(limit).AllowN(ctx, key, cost)
	return result, limit, err
}

func (m *middleware) keyOf(r *http.Request) (string, error) {
	if m.key != nil && !m.proxies.declared {
		return m.key(r), nil
	}
	client, err := m.proxies.client(r, func(err error) { m.log(r.Context(), err) })
	switch {
	case err != nil:
		return "", err
	case m.key == nil:
		return AddressKey(client), nil
	}
	direct := *r
	direct.RemoteAddr = client
	key := m.key(&direct)
	// If the function has read the body, the handler needs what came of that.
	r.Body, r.Form, r.PostForm, r.MultipartForm = direct.Body, direct.Form, direct.PostForm, direct.MultipartForm
	return key, nil
}

// failure returns the status for an error. A request whose own context has ended
// never fails open, since a client can bring that about by hanging up or by
// being slow.
func (m *middleware) failure(ctx context.Context, err error) int {
	if errors.Is(ctx.Err(), context.Canceled) { // the client hung up
		return http.StatusServiceUnavailable
	}
	m.log(ctx, err)
	switch {
	case m.invalid != nil || errors.Is(err, ErrInvalidCost) || errors.Is(err, ErrInvalidLimit):
		return http.StatusInternalServerError
	case m.failOpen && ctx.Err() == nil:
		return http.StatusOK
	case errors.Is(err, ErrUnknownClient):
		return http.StatusInternalServerError
	}
	return http.StatusServiceUnavailable
}

// seconds rounds up, so that a client which waits that long is not early.
func seconds(d time.Duration) string {
	return strconv.FormatInt(int64(max((d+time.Second-1)/time.Second, 1)), 10)
}
