package ginsessions_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/gin-contrib/sessions"
	"github.com/gin-contrib/sessions/cookie"
	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/idempotency"
	"github.com/inkanstore/inkanstore/inkangin"
	"github.com/inkanstore/inkanstore/inkangin/ginsessions"
	"github.com/inkanstore/inkanstore/inkanstoretest"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// visitor sends requests whose handlers the test gives.
type visitor struct {
	*browser
	handlers chan gin.HandlerFunc
}

func visit(t *testing.T, middleware ...gin.HandlerFunc) visitor {
	router, handlers := gin.New(), make(chan gin.HandlerFunc, 1)
	router.Use(middleware...).POST("/shop/cart", func(c *gin.Context) { (<-handlers)(c) })
	site := httptest.NewTLSServer(router)
	t.Cleanup(site.Close)
	return visitor{newBrowser(site), handlers}
}

func (v visitor) handle(handler gin.HandlerFunc) []*http.Cookie {
	v.handlers <- handler
	return v.post("/shop/cart", "").cookies
}

func (v visitor) do(handler func(sessions.Session)) []*http.Cookie {
	return v.handle(func(c *gin.Context) { handler(sessions.Default(c)) })
}

func (v visitor) loginAlice(t *testing.T) {
	v.do(func(s sessions.Session) { assert.NoError(t, ginsessions.Login(s, "alice")) })
}

func (v visitor) user(t *testing.T) (user string) {
	v.do(func(s sessions.Session) {
		var err error
		user, err = ginsessions.User(s)
		assert.NoError(t, err)
	})
	return user
}

func onSQLite(t *testing.T) (*ginsessions.Store, visitor) {
	store := ginsessions.New(testdb.Store(t, testdb.SQLite(t)))
	return store, visit(t, sessions.Sessions("session", store))
}

func TestALoginKeepsTheValuesUnderANewID(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		v := visit(t, sessions.Sessions("session", ginsessions.New(testdb.Store(t, dsn))))
		before := v.do(func(s sessions.Session) {
			s.Set("cart", []string{"tea"})
			assert.NoError(t, s.Save())
		})
		v.loginAlice(t)
		assert.Equal(t, "alice", v.user(t))
		v.do(func(s sessions.Session) {
			assert.Equal(t, []string{"tea"}, s.Get("cart"))
			assert.NotEqual(t, before[0].Value, s.ID())
		})

		other := visit(t, func(c *gin.Context) { c.Request.AddCookie(before[0]) },
			sessions.Sessions("session", ginsessions.New(testdb.Store(t, dsn))))
		other.do(func(s sessions.Session) { assert.Empty(t, s.ID(), "the old id has ended") })
	})
}

func TestEveryWayToEndALogin(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		db, _ := testdb.Open(t, dsn)
		store, elsewhere := ginsessions.New(inkanstore.From(db)), ginsessions.New(testdb.Store(t, dsn))
		store.Lifetime = time.Hour
		for way, end := range map[string]func(sessions.Session) error{
			"Logout": ginsessions.Logout,
			"Clear":  func(s sessions.Session) error { s.Clear(); return s.Save() },
			"MaxAge": func(s sessions.Session) error { s.Options(sessions.Options{MaxAge: -1}); return s.Save() },
			"Lifetime": func(sessions.Session) error {
				inkanstoretest.Advance(t, db, time.Hour)
				return nil
			},
			"a transaction": func(sessions.Session) error {
				return db.Transaction(func(tx *gorm.DB) error { return store.WithTx(tx).LogoutEverywhere(t.Context(), "alice") })
			},
			"LogoutEverywhere": func(s sessions.Session) error {
				s.Set("in flight", true)
				err := elsewhere.LogoutEverywhere(t.Context(), "alice")
				assert.ErrorIs(t, s.Save(), ginsessions.ErrLoggedOut)
				return err
			},
		} {
			v := visit(t, sessions.Sessions("session", store))
			v.loginAlice(t)
			require.Equal(t, "alice", v.user(t), way)
			v.do(func(s sessions.Session) { assert.NoError(t, end(s), way) })
			assert.Empty(t, v.user(t), way)
		}
	})
}

func TestOptionsThatAreLeftOutWeakenNoCookie(t *testing.T) {
	store, v := onSQLite(t)
	assertCookies := func(cookies []*http.Cookie, maxAge int, secure bool) {
		t.Helper()
		require.NotEmpty(t, cookies)
		for _, c := range cookies {
			assert.Equal(t, []any{"/", maxAge, secure, true, http.SameSiteLaxMode}, []any{c.Path, c.MaxAge, c.Secure, c.HttpOnly, c.SameSite})
		}
	}
	login := func(s sessions.Session) error { return ginsessions.Login(s, "alice") }
	for _, maxAge := range []int{600, -1} {
		assertCookies(v.do(func(s sessions.Session) {
			s.Options(sessions.Options{MaxAge: maxAge})
			if maxAge > 0 {
				assert.NoError(t, login(s))
			}
			assert.NoError(t, s.Save())
		}), maxAge, true)
	}
	store.Options(sessions.Options{MaxAge: 60})
	assertCookies(v.do(func(s sessions.Session) { assert.NoError(t, login(s)) }), 60, false)
}

func TestCookiesKeepTheirOrderBehindIdempotencyKeys(t *testing.T) {
	plugin := testdb.Store(t, testdb.SQLite(t))
	keys, err := idempotency.New(plugin)
	require.NoError(t, err)
	cookies := sessions.Sessions("session", ginsessions.New(plugin))
	once := inkangin.Adapt(keys.Middleware(func(*http.Request) string { return "alice" }))
	for _, v := range []visitor{visit(t, cookies, once), visit(t, once, cookies)} {
		v.loginAlice(t)
		require.Equal(t, "alice", v.user(t))
		v.do(func(s sessions.Session) {
			assert.NoError(t, ginsessions.Logout(s))
			s.AddFlash("bye")
			assert.NoError(t, s.Save())
		})
		assert.Empty(t, v.user(t))
		v.do(func(s sessions.Session) { assert.Equal(t, []any{"bye"}, s.Flashes()) })
	}
}

func TestEachOfSeveralSessionsHasItsOwnUser(t *testing.T) {
	store, _ := onSQLite(t)
	v := visit(t, sessions.SessionsMany([]string{"shop", "staff"}, store))
	v.handle(func(c *gin.Context) { assert.NoError(t, ginsessions.Login(sessions.DefaultMany(c, "shop"), "alice")) })
	v.handle(func(c *gin.Context) {
		for name, want := range map[string]string{"shop": "alice", "staff": ""} {
			user, err := ginsessions.User(sessions.DefaultMany(c, name))
			assert.NoError(t, err)
			assert.Equal(t, want, user)
		}
	})
}

func TestAFailedLoadIsNotTakenForALogout(t *testing.T) {
	db, plugin := testdb.Open(t, testdb.SQLite(t))
	v := visit(t, sessions.Sessions("session", ginsessions.New(inkanstore.From(db))))
	v.loginAlice(t)
	require.NoError(t, plugin.Close())
	assert.Empty(t, v.do(func(s sessions.Session) {
		_, err := ginsessions.User(s)
		assert.ErrorIs(t, err, inkanstore.ErrClosed)
		assert.ErrorIs(t, ginsessions.Login(s, "alice"), inkanstore.ErrClosed)
		s.Set("cart", "tea")
		assert.ErrorContains(t, s.Save(), "could not be loaded")
	}))
}

func TestAWrongSetUpOrOrderSaysSo(t *testing.T) {
	store, v := onSQLite(t)
	v.handle(func(c *gin.Context) {
		c.String(http.StatusOK, "hello")
		assert.ErrorContains(t, ginsessions.Login(sessions.Default(c), "alice"), "reply has begun")
	})
	for _, middleware := range []gin.HandlerFunc{sessions.Sessions("a name", store), sessions.Sessions("session", cookie.NewStore([]byte("key")))} {
		visit(t, middleware).do(func(s sessions.Session) {
			assert.ErrorContains(t, ginsessions.Login(s, "alice"), "ginsessions.New")
			assert.ErrorContains(t, ginsessions.Logout(s), "ginsessions.New")
		})
	}
}
