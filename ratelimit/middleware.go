package ratelimit

import (
	"context"
	"errors"
	"fmt"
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
	failOpen bool
	timeout  time.Duration
	log      func(context.Context, error)
	invalid  error  // what is wrong with the options
	name     string // as a structured field's string
	policy   string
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
		timeout: 5 * time.Second,
		log:     func(ctx context.Context, err error) { slog.ErrorContext(ctx, "rate limit failed", "error", err) },
		name:    strconv.Quote(l.name), // for printable ASCII the two escape alike
	}
	m.policy = fmt.Sprintf("%s;q=%d;w=%s", m.name, l.limit, seconds(l.window))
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
			if status := m.decide(w.Header(), r); status != http.StatusOK {
				// Earlier middleware may have let caches keep the page, and serve it to others.
				w.Header().Set("Cache-Control", "no-store")
				http.Error(w, http.StatusText(status), status)
				return
			}
			next.ServeHTTP(w, r)
		})
	}
}

// decide sets the headers, and returns 200 or the status to refuse with.
func (m *middleware) decide(header http.Header, r *http.Request) int {
	result, err := m.allow(r)
	if err != nil {
		status := m.failure(r.Context(), err)
		if status == http.StatusServiceUnavailable {
			header.Set("Retry-After", "1") // or idempotency middleware in front would take it as final
		}
		return status
	}
	wait := seconds(result.ResetAfter)
	header.Add("RateLimit-Policy", m.policy)
	header.Add("RateLimit", m.name+";r="+strconv.FormatInt(result.Remaining, 10)+";t="+wait)
	if !result.Allowed {
		header.Set("Retry-After", wait)
		return http.StatusTooManyRequests
	}
	return http.StatusOK
}

func (m *middleware) allow(r *http.Request) (Result, error) {
	if m.invalid != nil {
		return Result{}, m.invalid
	}
	key, err := m.keyOf(r)
	if err != nil {
		return Result{}, err
	}
	ctx, cost := r.Context(), m.cost(r)
	if m.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, m.timeout)
		defer cancel()
	}
	return m.limiter.AllowN(ctx, key, cost)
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
	case m.invalid != nil || errors.Is(err, ErrInvalidCost):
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
