package sessions_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/sessions"
	"github.com/inkanstore/inkanstore/sessions/internal/record"
)

func (b browser) set(key string, value any) {
	b.do(func(v *visit) { v.Values[key] = value; v.save() })
}

func TestABrowserThatMissedTheLoginsReplyIsNotLockedOut(t *testing.T) {
	each(t, func(t *testing.T, _ string, store *sessions.Store) {
		for past, prepare := range pasts {
			b := newBrowser(t, store)
			prepare(b)
			before := b.leave()
			b.open().login("alice")
			for token := range 2 {
				b.set("csrf", token)
				b.save()
				assert.Equal(t, map[any]any{"csrf": token}, b.open().Values, past)
			}
			assert.Empty(t, arrive(t, store, before, name).Values, "the old id opens nothing")
			b.do((*visit).logout)
			assert.Empty(t, b.open().Values, past)
			b.set("csrf", 2)
			b.login("alice")
			assert.Equal(t, "alice", b.open().user(), past)
			assert.Equal(t, 2, b.open().Values["csrf"], past)
		}
	})
}

func TestAnInterimSessionDisplacesNoNewID(t *testing.T) {
	each(t, func(t *testing.T, dsn string, store *sessions.Store) {
		b := newBrowser(t, store)
		b.save()
		slow := b.open()
		old := slow.ID
		slow.ID, slow.Values["account"] = "", 7
		slow.save()
		db, _ := testdb.Open(t, dsn)
		left, marked, err := raw(db).TTL(t.Context(), record.ReplacedKey(name, old))
		require.NoError(t, err)
		require.True(t, marked)
		assert.LessOrEqual(t, left, time.Minute)

		b.set("seen", 1)
		extend, change, logout := b.open(), b.open(), b.open()
		b.receive(slow)
		change.Values["seen"] = 2
		for _, v := range []*visit{extend, change} {
			v.save()
			b.receive(v)
			assert.Equal(t, map[any]any{"account": 7}, b.open().Values)
		}
		logout.logout()
		assert.Empty(t, logout.w.Header())
	})
}

func TestARequestFromAnInterimSessionDoesNotUndoItsNewID(t *testing.T) {
	each(t, func(t *testing.T, _ string, store *sessions.Store) {
		b := newBrowser(t, store)
		b.save()
		b.open().login("alice")
		b.save()
		slow := b.leave()
		b.do(func(v *visit) { v.ID, v.Values["account"] = "", 7; v.save() })
		v := arrive(t, store, slow, name)
		v.save()
		b.receive(v)
		assert.Equal(t, 7, b.open().Values["account"])
	})
}

func TestARepeatedLoginKeepsTheValues(t *testing.T) {
	each(t, func(t *testing.T, _ string, store *sessions.Store) {
		v := open(t, store, "")
		v.Values = map[any]any{"cart": "tea", "nonce": 1}
		before := v.save()
		v = open(t, store, before)
		delete(v.Values, "nonce")
		v.Values["second factor"] = true
		v.login("alice")
		requireEnded(t, store, before)

		after := func(user string) map[any]any { return open(t, store, open(t, store, before).login(user)).Values }
		assert.NotContains(t, after("bob"), "cart")
		for range 2 {
			values := after("alice")
			assert.Equal(t, "tea", values["cart"])
			assert.Len(t, values, 2, "the cart and the user")
		}
		require.NoError(t, store.LogoutEverywhere(t.Context(), "alice"))
		assert.NotContains(t, after("alice"), "cart")
	})
}

func TestRememberMeStaysWithItsUser(t *testing.T) {
	each(t, func(t *testing.T, _ string, store *sessions.Store) {
		const month = 30 * 24 * 3600
		store.Options.MaxAge = 0
		for _, c := range []struct {
			user      string
			set, want int
		}{{"alice", 0, month}, {"bob", 0, 0}, {"bob", 3600, 3600}} {
			v := open(t, store, "")
			v.Options.MaxAge = month
			v = open(t, store, v.login("alice"))
			if c.set != 0 {
				v.Options.MaxAge = c.set
			}
			v.login(c.user)
			assert.Equal(t, c.want, v.cookie().MaxAge, c)
			assert.Equal(t, c.want, open(t, store, v.save()).Options.MaxAge, c)
		}
	})
}

func TestALoginAfterTheReplyHasBegunLosesNothing(t *testing.T) {
	t.Parallel()
	store := sessions.New(testdb.Store(t, testdb.SQLite(t)))
	late := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		session, err := store.Get(r, name)
		assert.NoError(t, err)
		w.WriteHeader(http.StatusOK)
		if err := store.Login(r, w, session, "alice"); err != nil {
			_, _ = io.WriteString(w, err.Error())
		}
	})
	mux := http.NewServeMux()
	mux.Handle("/plain", late)
	mux.Handle("/held", http.TimeoutHandler(late, time.Minute, ""))
	mux.HandleFunc("/wrapped", func(w http.ResponseWriter, r *http.Request) { late(struct{ http.ResponseWriter }{w}, r) })
	for _, http2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(mux)
		server.EnableHTTP2 = http2
		server.StartTLS()
		t.Cleanup(server.Close)
		for _, path := range []string{"/plain", "/wrapped", "/held"} {
			v := open(t, store, "")
			v.Values["cart"] = "tea"
			id := v.save()
			r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+path, nil)
			require.NoError(t, err)
			r.AddCookie(v.cookie())
			reply, err := server.Client().Do(r)
			require.NoError(t, err)
			body, err := io.ReadAll(reply.Body)
			require.NoError(t, err)
			require.NoError(t, reply.Body.Close())
			if path == "/held" {
				require.NotEmpty(t, reply.Cookies(), "it is not too late here")
				id = reply.Cookies()[0].Value
			} else {
				assert.Contains(t, string(body), "reply has begun", path)
			}
			assert.Equal(t, "tea", open(t, store, id).Values["cart"], path)
		}
	}
}
