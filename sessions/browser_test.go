package sessions_test

import (
	"context"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	gorilla "github.com/gorilla/sessions"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/sessions"
)

var page = &url.URL{Scheme: "https", Host: "example.com", Path: "/shop/cart"}

// browser lets a test choose when a request leaves, and when its reply arrives.
type browser struct {
	t     *testing.T
	store *sessions.Store
	jar   *cookiejar.Jar
}

func newBrowser(t *testing.T, store *sessions.Store) browser {
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	return browser{t, store, jar}
}

func (b browser) leave() *http.Request {
	r := request("")
	for _, cookie := range b.jar.Cookies(page) {
		r.AddCookie(cookie)
	}
	return r
}

func (b browser) open() *visit     { return arrive(b.t, b.store, b.leave(), name) }
func (b browser) receive(v *visit) { b.jar.SetCookies(page, v.w.Result().Cookies()) }

func (b browser) do(handle func(*visit)) {
	v := b.open()
	handle(v)
	b.receive(v)
}

func (b browser) login(user string) { b.do(func(v *visit) { v.login(user) }) }
func (b browser) save()             { b.do(func(v *visit) { v.save() }) }

// pasts are what a browser may have when it logs in.
var pasts = map[string]func(browser){
	"no cookie":    func(browser) {},
	"anonymous":    browser.save,
	"another user": func(b browser) { b.login("bob") },
	"expired": func(b browser) {
		b.jar.SetCookies(page, []*http.Cookie{{Name: name, Value: strings.Repeat("A", 26), Path: "/"}})
	},
	"logged out everywhere": func(b browser) {
		b.login("bob")
		require.NoError(b.t, b.store.LogoutEverywhere(b.t.Context(), "bob"))
	},
}

func TestARequestFromBeforeALoginDoesNotUndoIt(t *testing.T) {
	each(t, func(t *testing.T, _ string, store *sessions.Store) {
		for past, prepare := range pasts {
			b := newBrowser(t, store)
			prepare(b)
			slowReply, slowHandler, slowRequest, slowLogout := b.open(), b.open(), b.leave(), b.leave()
			slowReply.save()

			b.login("alice")

			if past != "no cookie" {
				for _, v := range []*visit{slowHandler, arrive(t, store, slowRequest, name)} {
					v.Values["seen"] = true
					if !v.IsNew {
						require.ErrorIs(t, v.Save(v.r, v.w), sessions.ErrLoggedOut, past)
						assert.Empty(t, v.w.Header(), past)
						continue
					}
					v.save()
					assert.Len(t, v.w.Result().Cookies(), 1, past)
					assert.Equal(t, "session.interim", v.cookie().Name, past)
					b.receive(v)
					assert.Equal(t, "alice", b.open().user(), past)
				}
				v := arrive(t, store, slowLogout, name)
				v.logout()
				assert.Empty(t, v.w.Header(), past)
			}
			b.receive(slowReply)
			assert.Equal(t, "alice", b.open().user(), past)

			b.do((*visit).logout)
			assert.Empty(t, b.jar.Cookies(page), past)
		}
	})
}

func TestOtherCookiesOfTheNameHideNoLogin(t *testing.T) {
	each(t, func(t *testing.T, _ string, store *sessions.Store) {
		void := open(t, store, "").login("bob")
		require.NoError(t, store.LogoutEverywhere(t.Context(), "bob"))
		for _, other := range []string{"junk", strings.Repeat("A", 26), void, open(t, store, "").save()} {
			id := open(t, store, "").login("alice")
			assert.Equal(t, id, open(t, store, other+"; "+name+"="+id).ID)

			b := newBrowser(t, store)
			b.jar.SetCookies(page, []*http.Cookie{{Name: name, Value: other, Path: "/shop"}}) // sent first
			b.login("alice")
			assert.Equal(t, "alice", b.open().user())
			b.do((*visit).logout)
			b.save()
			assert.False(t, b.open().IsNew)
		}
	})
}

func TestALogoutEndsEveryCookieOfTheName(t *testing.T) {
	each(t, func(t *testing.T, _ string, store *sessions.Store) {
		first, second := open(t, store, "").login("alice"), open(t, store, "").login("alice")
		open(t, store, first+"; "+name+"="+second).logout()
		requireEnded(t, store, first)
		requireEnded(t, store, second)
	})
}

func TestGorillasWaysToStartAfreshEndTheLogin(t *testing.T) {
	each(t, func(t *testing.T, _ string, store *sessions.Store) {
		for way, start := range map[string]func(*visit){
			"no values":        func(v *visit) { clear(v.Values); v.save() },
			"no values, no ID": func(v *visit) { clear(v.Values); v.ID = ""; v.save() },
			"NewSession":       func(v *visit) { require.NoError(t, gorilla.NewSession(store, name).Save(v.r, v.w)) },
		} {
			b := newBrowser(t, store)
			b.login("alice")
			b.do(start)
			assert.Empty(t, b.open().user(), way)
			assert.False(t, b.open().IsNew, way)
		}
	})
}

func TestANewIDCarriesNothingPastALogout(t *testing.T) {
	each(t, func(t *testing.T, _ string, store *sessions.Store) {
		id := open(t, store, "").save()
		v := open(t, store, id)
		open(t, store, id).logout()
		v.ID = ""
		assert.ErrorIs(t, v.Save(v.r, v.w), sessions.ErrLoggedOut)
	})
}

func TestNoCookieOutlastsAShorterMaxAge(t *testing.T) {
	each(t, func(t *testing.T, _ string, store *sessions.Store) {
		v := open(t, store, "")
		v.login("alice")
		v.Options.MaxAge = 0
		v.save()
		ages := map[string]int{}
		for _, cookie := range v.w.Result().Cookies() {
			ages[cookie.Name] = cookie.MaxAge
		}
		assert.Equal(t, map[string]int{"session": 0, "session.login": 0}, ages)
	})
}

func TestASessionThatFailedToLoadReplacesNoLogin(t *testing.T) {
	each(t, func(t *testing.T, _ string, store *sessions.Store) {
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		r, w := request(open(t, store, "").login("alice")), httptest.NewRecorder()
		session, err := store.New(r.WithContext(gone), name)
		require.Error(t, err)
		require.ErrorContains(t, session.Save(r, w), "could not be loaded")
		assert.Empty(t, w.Header())
	})
}

func TestASessionOpensOnlyUnderItsCookiesName(t *testing.T) {
	each(t, func(t *testing.T, _ string, store *sessions.Store) {
		id := open(t, store, "").login("alice")
		for _, handle := range []func(*visit){
			func(v *visit) { v.save() }, func(v *visit) { v.login("bob") }, (*visit).logout,
		} {
			v := openAs(t, store, "staff", id)
			require.True(t, v.IsNew)
			require.Empty(t, v.Values)
			handle(v)
			assert.Equal(t, "alice", open(t, store, id).user())
		}
	})
}

func TestNoSharedCacheMayKeepACookie(t *testing.T) {
	each(t, func(t *testing.T, _ string, store *sessions.Store) {
		for before, after := range map[string]string{
			"":                                 "private",
			"no-store":                         "no-store",
			"Public, max-age=60, S-Maxage=600": "private, max-age=60",
			`private="A, B"`:                   `private, private="A, B"`,
		} {
			for _, handle := range []func(*visit){
				func(v *visit) { v.save() }, func(v *visit) { v.login("alice") }, (*visit).logout,
				func(v *visit) { v.Values["k"] = 1; v.save() },
			} {
				v := open(t, store, open(t, store, "").save())
				v.w.Header().Set("Cache-Control", before)
				v.w.Header().Set("CDN-Cache-Control", "max-age=600")
				handle(v)
				assert.Equal(t, after, v.w.Header().Get("Cache-Control"))
				assert.Empty(t, v.w.Header().Get("CDN-Cache-Control"))
			}
		}
	})
}

func TestACookieStaysPrivateBehindMiddleware(t *testing.T) {
	t.Parallel()
	store := sessions.New(testdb.Store(t, testdb.SQLite(t)))
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		session, err := store.Get(r, name)
		assert.NoError(t, err)
		assert.NoError(t, session.Save(r, w))
		w.Header().Set("Cache-Control", "public, max-age=60")
		w.Header().Set("CDN-Cache-Control", "max-age=60")
		w.Header().Set("Vary", "Origin")
	})
	for _, http2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(http.TimeoutHandler(http.MaxBytesHandler(handler, 1), time.Minute, ""))
		server.EnableHTTP2 = http2
		server.StartTLS()
		t.Cleanup(server.Close)
		reply, err := server.Client().Get(server.URL)
		require.NoError(t, err)
		require.NoError(t, reply.Body.Close())
		assert.Len(t, reply.Cookies(), 1)
		assert.Contains(t, reply.Header.Values("Cache-Control"), "private")
		assert.Contains(t, reply.Header.Values("Vary"), "Cookie")
		assert.Contains(t, reply.Header.Values("CDN-Cache-Control"), "no-store")
		assert.Contains(t, reply.Header.Values("Surrogate-Control"), "no-store")
	}
}
