package idempotency

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

var errNotKept = errors.New("idempotency: the request was handled, but its reply was too large or not HTTP, and was not kept")

// refusals are the statuses of the errors that are the client's to read.
var refusals = map[error]int{
	ErrInvalidKey:   http.StatusBadRequest,
	errBodyUnread:   http.StatusBadRequest,
	ErrNoCaller:     http.StatusForbidden,
	ErrInProgress:   http.StatusConflict,
	errNotKept:      http.StatusGone,
	errBodyUnknown:  http.StatusLengthRequired,
	errBodyTooLarge: http.StatusRequestEntityTooLarge,
	ErrMismatch:     http.StatusUnprocessableEntity,
}

// Middleware runs the handler once for each caller and Idempotency-Key, and
// answers a retry with the saved status, headers and body, and with
// Idempotent-Replayed: true. Any status is saved, except a 429 or 503 with
// Retry-After. GET, HEAD, OPTIONS and TRACE pass through.
//
// caller says who sent a request, such as the id of the user who is logged in,
// so that nobody gets another's reply. It must not be nil.
//
// The middleware's own answers are 400 for an invalid key, 403 for an empty
// caller, 409 while the first request is running, 410 if its reply could not be
// kept, 413 for a body over the cap, 422 for the same key with another method,
// path, query or body, and 503 when the store fails or the key's record cannot
// be read.
//
// Middleware in front may parse a form. If it reads any other body, it must put
// it back; otherwise the answer is 500. If the body's length is unknown, it may
// just be empty, so the first request runs and a later one gets 411.
//
// The handler's context does not end when the client hangs up, but does when
// the claim on the key is lost. See also [Forget] and [Interrupted].
func (k *Keys) Middleware(caller func(*http.Request) string) func(http.Handler) http.Handler {
	if caller == nil {
		panic("idempotency: Middleware needs a function that says who the caller is")
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !k.covers(r) {
				next.ServeHTTP(w, r)
			} else if err := k.serve(w, r, caller(r), next); err != nil {
				k.refuse(w, r, err)
			}
		})
	}
}

func (k *Keys) covers(r *http.Request) bool {
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return false
	}
	return k.required || len(r.Header.Values(keyHeader)) > 0
}

// serve returns an error only if it has written nothing.
func (k *Keys) serve(w http.ResponseWriter, r *http.Request, caller string, next http.Handler) error {
	key, err := Key(r)
	if err != nil {
		return err
	}
	id, err := identify(caller, key)
	if err != nil {
		return err
	}
	// Mounted twice, the middleware would take its own claim for a duplicate's.
	if outer, ok := r.Context().Value(attemptKey{}).(*attempt); ok && outer.id == id {
		next.ServeHTTP(w, r)
		return nil
	}
	body, err := k.readBody(w, r)
	if err != nil {
		return err
	}
	a := &attempt{keys: k, id: id, owner: rand.Text(), began: time.Now()}
	if a.request, err = fingerprintOf(r, body); err != nil {
		return err
	}
	// From here on a client that hangs up stops nothing, so no step is left half done.
	ctx, cancel := withDeadlineOf(context.WithoutCancel(r.Context()), r)
	defer cancel()
	saved, err := a.begin(ctx)
	if err != nil {
		return err
	}
	if saved != nil {
		return saved.replay(w, r.Header)
	}
	return a.run(w, r, body, next)
}

// run calls the handler, and saves its reply before the client has all of it, so
// that a retry which follows at once is replayed.
func (a *attempt) run(w http.ResponseWriter, r *http.Request, body []byte, next http.Handler) error {
	ctx, cancel := withDeadlineOf(context.WithValue(a.claim.ctx, attemptKey{}, a), r)
	defer cancel()
	inner := r.WithContext(claimContext{ctx, a.claim})
	inner.Body, inner.Header = io.NopCloser(bytes.NewReader(body)), offeringOnlyGzip(r.Header)
	answered, lasting := false, context.WithoutCancel(ctx)
	defer func() {
		if !answered { // also after a panic, or Goexit
			a.finish(lasting, abandoned, nil)
		}
		if form := inner.MultipartForm; form != nil && form != r.MultipartForm {
			_ = form.RemoveAll() // net/http does this only for its own request
		}
	}()
	rec := newRecorder(w, a.keys.maxReply)
	next.ServeHTTP(rec, inner)
	if rec.silent() && inner.Context().Err() != nil {
		// The handler gave up, and must not be taken to have said 200.
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return nil // whoever set the deadline answers
		}
		return fmt.Errorf("idempotency: the handler stopped without a reply: %w", context.Cause(ctx))
	}
	answered = true
	switch {
	case a.forget.Load():
		a.erase(lasting)
	case asksForRetry(rec.status, rec.final):
		a.finish(lasting, deferred, nil)
	default:
		a.finish(lasting, begun, rec.reply())
	}
	rec.close()
	return nil
}

func withDeadlineOf(ctx context.Context, r *http.Request) (context.Context, context.CancelFunc) {
	if deadline, ok := r.Context().Deadline(); ok {
		return context.WithDeadline(ctx, deadline)
	}
	return ctx, func() {}
}

func (k *Keys) refuse(w http.ResponseWriter, r *http.Request, err error) {
	for refusal, status := range refusals {
		if errors.Is(err, refusal) {
			if status == http.StatusConflict {
				w.Header().Set("Retry-After", "1")
			}
			http.Error(w, err.Error(), status)
			return
		}
	}
	k.log(r.Context(), err)
	status := http.StatusServiceUnavailable
	if errors.Is(err, errBodyGone) { // the app's mistake, which no retry mends
		status = http.StatusInternalServerError
	}
	http.Error(w, http.StatusText(status), status)
}
