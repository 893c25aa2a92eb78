package formats_test

import (
	"bytes"
	"encoding/gob"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/idempotency"
	"github.com/inkanstore/inkanstore/jobs"
	"github.com/inkanstore/inkanstore/logins"
	"github.com/inkanstore/inkanstore/ratelimit"
	"github.com/inkanstore/inkanstore/sessions"
	"github.com/inkanstore/inkanstore/sessions/fiberstorage"
)

func TestSessionsAndLogouts(t *testing.T) {
	each(t, func(o old) {
		store := sessions.New(o.store)
		request := func(name string) *http.Request {
			r := httptest.NewRequest(http.MethodGet, "/", nil)
			r.AddCookie(&http.Cookie{Name: "shop", Value: o.given["session of "+name]})
			return r
		}
		for name, user := range map[string]string{"guest": "", "alice": "alice", "bob after": "bob"} {
			r := request(name)
			session, err := store.Get(r, "shop")
			o.NoError(err)
			o.Equal(user, sessions.User(session))
			o.Equal([]any{[]string{"tea"}, time.Unix(1e9, 0).UTC()}, []any{session.Values["cart"], session.Values[7]}, name)
			o.Equal([]any{"welcome"}, session.Flashes())
			o.NoError(store.Save(r, httptest.NewRecorder(), session))
		}
		o.NoError(store.LogoutEverywhere(o.ctx, "alice"))
		for _, name := range []string{"bob before", "carol", "alice"} {
			session, err := store.Get(request(name), "shop")
			o.NoError(err)
			o.True(session.IsNew, name)
			o.Empty(sessions.User(session), name)
		}
	})
}

// fiberSession is a session that Fiber has loaded, which it does with gob.
type fiberSession struct {
	id     string
	values map[any]any
}

func (s *fiberSession) ID() string         { return s.id }
func (s *fiberSession) Get(key any) any    { return s.values[key] }
func (s *fiberSession) Set(key, value any) { s.values[key] = value }
func (s *fiberSession) Regenerate() error  { s.id = "another"; return nil }
func (s *fiberSession) Reset() error       { clear(s.values); return s.Regenerate() }

func TestFiberSessionsAndLogouts(t *testing.T) {
	each(t, func(o old) {
		storage := fiberstorage.New(o.store)
		// A request that was in flight at the logout saves its session.
		late, err := hex.DecodeString(o.given["Fiber data of frank"])
		o.NoError(err)
		o.NoError(storage.Set(o.given["Fiber key of frank"], late, time.Hour))

		for name, want := range map[string]string{"dave": "dave", "erin after": "erin", "erin before": "", "frank": ""} {
			session := &fiberSession{o.given["Fiber id of "+name], map[any]any{}}
			data, err := storage.Get(o.given["Fiber key of "+name])
			o.NoError(err)
			if data != nil {
				o.NoError(gob.NewDecoder(bytes.NewReader(data)).Decode(&session.values))
			}
			user, err := storage.User(o.ctx, session)
			o.NoError(err)
			o.Equal(want, user, name)
			o.Equal(want != "", session.Get("cart") == "tea", name)
		}
		page, err := storage.Get("/page_GET")
		o.NoError(err)
		o.Equal([]byte{0, 255}, page)
	})
}

func TestLoginTokensAndAttempts(t *testing.T) {
	each(t, func(o old) {
		tokens, err := logins.NewTokens(o.store, "reset", time.Hour)
		o.NoError(err)
		subject, err := tokens.Peek(o.ctx, o.given["unused token"])
		o.NoError(err)
		o.Equal("unused@example.com", subject)
		subject, err = tokens.Redeem(o.ctx, o.given["unused token"])
		o.NoError(err)
		o.Equal("unused@example.com", subject)
		for _, name := range []string{"used token", "unused token"} {
			_, err = tokens.Redeem(o.ctx, o.given[name])
			o.ErrorIs(err, logins.ErrInvalidToken)
		}

		attempts, err := logins.NewAttempts(o.store, "password", 3, time.Hour)
		o.NoError(err)
		for account, remaining := range map[string]int64{"alice@example.com": 0, "語@example.com": 1} {
			result, err := attempts.Allow(o.ctx, account)
			o.NoError(err)
			o.True(result.Allowed)
			o.Equal(remaining, result.Remaining, account)
		}
	})
}

func TestLimits(t *testing.T) {
	each(t, func(o old) {
		limiter, err := ratelimit.New(o.store, "api", 10, time.Hour)
		o.NoError(err)
		for key, remaining := range map[string]int64{"some": 5, "all": 0, "reset": 8} {
			result, err := limiter.Allow(o.ctx, key)
			o.NoError(err)
			o.Equal(key != "all", result.Allowed, key)
			o.Equal(remaining, result.Remaining, key)
			o.aboutAnHour(result.ResetAfter)
		}
		for _, peer := range []string{"192.0.2.1:2", "[2001:db8::2]:2"} {
			r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
			r.RemoteAddr = peer
			limiter.Middleware()(http.NotFoundHandler()).ServeHTTP(w, r)
			o.Equal(http.StatusTooManyRequests, w.Code, peer)
		}
	})
}

func TestSavedReplies(t *testing.T) {
	each(t, func(o old) {
		keys, err := idempotency.New(o.store)
		o.NoError(err)
		handler := keys.Middleware(func(*http.Request) string { return "alice" })(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			o.True(idempotency.Interrupted(r.Context()), "the handler ran as if for the first time")
			w.WriteHeader(http.StatusAccepted)
		}))
		send := func(key, cents string) *httptest.ResponseRecorder {
			body := strings.Replace(o.given["body of "+key], "100", cents, 1)
			r, w := httptest.NewRequest(http.MethodPost, "/pay?b=2&a=1", strings.NewReader(body)), httptest.NewRecorder()
			r.Header.Set("Idempotency-Key", key)
			r.Header.Set("Content-Type", o.given["type of "+key])
			handler.ServeHTTP(w, r)
			return w
		}
		for _, key := range []string{"json", "form", "upload"} {
			w := send(key, "100")
			o.Equal([]any{http.StatusCreated, []string{key, "é"}, "paid \xff"}, []any{w.Code, w.Header().Values("X-Order"), w.Body.String()})
			o.Equal(http.StatusUnprocessableEntity, send(key, "999").Code, key)
		}
		o.Equal(http.StatusGone, send("large", "100").Code)
		o.Equal(http.StatusAccepted, send("interrupted", "100").Code)
	})
}

func TestIdempotentTransactions(t *testing.T) {
	each(t, func(o old) {
		keys, err := idempotency.New(o.store)
		o.NoError(err)
		pay := func(payload string) (map[string]int64, bool, error) {
			return idempotency.Transaction(o.ctx, keys, o.db, idempotency.Request{Caller: "alice", Key: "pay", Payload: []byte(payload)},
				func(*gorm.DB) (map[string]int64, error) { return nil, errRanAgain })
		}
		result, replayed, err := pay("100")
		o.NoError(err)
		o.True(replayed)
		o.Equal(map[string]int64{"receipt": 1<<53 + 1}, result)
		_, _, err = pay("999")
		o.ErrorIs(err, idempotency.ErrMismatch)
	})
}

func TestJobs(t *testing.T) {
	each(t, func(o old) {
		manager, err := jobs.New(o.store)
		o.NoError(err)
		failed, _, err := manager.List(o.ctx, jobs.Filter{State: jobs.Failed})
		o.NoError(err)
		o.Len(failed, 2, "a list brings over the jobs that nobody has asked for")
		statuses := map[string]jobs.Status{}
		for id, state := range map[string]jobs.State{
			"succeeded": jobs.Succeeded, "failed": jobs.Failed, "canceled": jobs.Canceled, "running": jobs.Running, "died": jobs.Failed,
		} {
			statuses[id], err = manager.Get(o.ctx, id)
			o.NoError(err)
			o.Equal(state, statuses[id].State, id)
			o.Equal(jobs.Progress{Done: 1, Total: 2, Message: "half"}, statuses[id].Progress, id)
		}
		o.Equal(json.RawMessage("[1,2]"), statuses["succeeded"].Result)
		o.Equal("no paper", statuses["failed"].Error)
	})
}
