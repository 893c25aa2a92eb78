package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/idempotency"
	"github.com/inkanstore/inkanstore/jobs"
	"github.com/inkanstore/inkanstore/logins"
	"github.com/inkanstore/inkanstore/ratelimit"
	"github.com/inkanstore/inkanstore/sessions"
)

// request is the work that one of the packages does for an app's request.
type request struct {
	name    string
	prepare preparation
}

type preparation func(context.Context, *inkanstore.Store, []*caller) (operation, error)

var requests = append([]request{
	{"ratelimit, allowed", limited(ratelimit.MaxLimit, http.StatusOK)},
	{"ratelimit, over the limit", limited(1, http.StatusTooManyRequests)},
	{"idempotency, a new key", idempotent(rand.Text, "")},
	{"idempotency, a replay", idempotent(func() string { return "used" }, "true")},
	{"sessions, read", loggedIn(false)},
	{"sessions, read and save", loggedIn(true)},
	{"logins, count an attempt", attempts},
	{"logins, issue and redeem a token", tokens},
	{"jobs, start and watch to the end", wholeJobs},
}, storeRequests...)

var hello = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") })

func clientOf(r *http.Request) string { return r.Header.Get("X-Client") }

// post is a request from a caller. It goes straight to a handler, with no network between.
func (c *caller) post(ctx context.Context) *http.Request {
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, "/", http.NoBody) // these constants are valid
	r.Header.Set("X-Client", c.name)
	return r
}

// primed has each caller make a first request, whose outcome differs from the rest.
func primed(ctx context.Context, callers []*caller, do operation) (operation, error) {
	for _, c := range callers {
		if err := do(ctx, c); err != nil && !errors.Is(err, errNotDone) {
			return nil, err
		}
	}
	return do, nil
}

func expect(reply *httptest.ResponseRecorder, ok bool) error {
	if !ok {
		return fmt.Errorf("%w: the reply is %d %q", errNotDone, reply.Code, reply.Body)
	}
	return nil
}

// limited gives each client a key, because one key for all would be summed into fewer statements.
func limited(limit int64, status int) preparation {
	return func(ctx context.Context, store *inkanstore.Store, callers []*caller) (operation, error) {
		limiter, err := ratelimit.New(store, rand.Text(), limit, ttl)
		if err != nil {
			return nil, err
		}
		handler := limiter.Middleware(ratelimit.WithKey(clientOf))(hello)
		return primed(ctx, callers, func(ctx context.Context, c *caller) error {
			reply := httptest.NewRecorder()
			handler.ServeHTTP(reply, c.post(ctx))
			return expect(reply, reply.Code == status)
		})
	}
}

func idempotent(key func() string, replayed string) preparation {
	return func(ctx context.Context, store *inkanstore.Store, callers []*caller) (operation, error) {
		keys, err := idempotency.New(store, idempotency.WithRequiredKey())
		if err != nil {
			return nil, err
		}
		handler := keys.Middleware(clientOf)(hello)
		return primed(ctx, callers, func(ctx context.Context, c *caller) error {
			r, reply := c.post(ctx), httptest.NewRecorder()
			r.Header.Set("Idempotency-Key", key())
			handler.ServeHTTP(reply, r)
			return expect(reply, reply.Code == http.StatusOK && reply.Header().Get("Idempotent-Replayed") == replayed)
		})
	}
}

func loggedIn(save bool) preparation {
	return func(ctx context.Context, store *inkanstore.Store, callers []*caller) (operation, error) {
		all, cookies := sessions.New(store), map[*caller]*http.Cookie{}
		for _, c := range callers {
			r, reply := c.post(ctx), httptest.NewRecorder()
			session, err := all.New(r, "session")
			if err == nil {
				err = all.Login(r, reply, session, c.name)
			}
			if err == nil {
				cookies[c], err = http.ParseSetCookie(reply.Header().Get("Set-Cookie"))
			}
			if err != nil {
				return nil, err
			}
		}
		return func(ctx context.Context, c *caller) error {
			r := c.post(ctx)
			r.AddCookie(cookies[c])
			session, err := all.Get(r, "session")
			if err := must(err == nil && sessions.User(session) == c.name, err); err != nil || !save {
				return err
			}
			visits, _ := session.Values["visits"].(int)
			session.Values["visits"] = visits + 1
			return session.Save(r, httptest.NewRecorder())
		}, nil
	}
}

func attempts(_ context.Context, store *inkanstore.Store, _ []*caller) (operation, error) {
	limit, err := logins.NewAttempts(store, "password", ratelimit.MaxLimit, ttl)
	return func(ctx context.Context, c *caller) error {
		result, err := limit.Allow(ctx, c.name)
		return must(result.Allowed, err)
	}, err
}

func tokens(_ context.Context, store *inkanstore.Store, _ []*caller) (operation, error) {
	links, err := logins.NewTokens(store, "magic-link", ttl)
	return func(ctx context.Context, c *caller) error {
		token, err := links.Issue(ctx, c.name)
		if err != nil {
			return err
		}
		subject, err := links.Redeem(ctx, token)
		return must(subject == c.name, err)
	}, err
}

// wholeJobs starts a job that does nothing, and waits for its success.
func wholeJobs(_ context.Context, store *inkanstore.Store, _ []*caller) (operation, error) {
	manager, err := jobs.New(store)
	return func(ctx context.Context, _ *caller) error {
		id := rand.Text()
		if err := manager.Start(ctx, id, func(context.Context, func(jobs.Progress)) (any, error) { return id, nil }); err != nil {
			return err
		}
		for status, err := range manager.Watch(ctx, id) {
			if err != nil || status.State == jobs.Succeeded {
				return err
			}
		}
		return errNotDone
	}, err
}
