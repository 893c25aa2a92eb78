package fibersessions_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/extractors"
	"github.com/gofiber/fiber/v3/middleware/cache"
	"github.com/gofiber/fiber/v3/middleware/compress"
	"github.com/gofiber/fiber/v3/middleware/encryptcookie"
	"github.com/gofiber/fiber/v3/middleware/session"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/testproc"
)

// staff returns the site with another app on the same storage, whose cookie is "staff".
func (s site) staff() site {
	s.app = fiber.New()
	s.app.Use(session.New(session.Config{Storage: s.storage, Extractor: extractors.FromCookie("staff")}))
	s.app.Get("/me", func(c fiber.Ctx) error { return c.JSON(!session.FromContext(c).Fresh()) })
	return s
}

func TestASessionOpensOnlyUnderItsCookiesName(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		id, dead := s.login("", "alice"), strings.Repeat("a", 43)
		for _, cookies := range []string{
			"; staff=" + id, `; staff="` + id + `"`, id + "; staff=" + id,
			"; staff=" + dead + "; staff=" + id, dead + "; session_id=" + id + "; staff=" + dead,
		} {
			assert.Equal(t, false, s.staff().user(cookies), cookies)
		}
		assert.Equal(t, "alice", s.user(id))
		assert.Equal(t, true, s.staff().user("; staff="+s.staff().do(http.MethodGet, "/me", "").cookie.Value))
	})
}

func TestARequestFromBeforeALoginLeavesItsCookieAlone(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		s.app.Get("/theme", func(c fiber.Ctx) error {
			c.Cookie(&fiber.Cookie{Name: "theme", Value: "dark"})
			c.Cookie(&fiber.Cookie{Name: "font", Value: "large"})
			return nil
		})
		for _, before := range []string{s.visit("").cookie.Value, s.login("", "bob"), "expired"} {
			s.login(before, "alice")
			lines := s.do(http.MethodGet, "/theme", before).header.Values("Set-Cookie")
			require.Len(t, lines, 3)
			assert.Equal(t, []string{"theme=dark; path=/; SameSite=Lax", "font=large; path=/; SameSite=Lax"}, lines[:2])
			assert.Regexp(t, `^session_id\.interim=.+; HttpOnly; secure`, lines[2])
			assert.Equal(t, "alice", s.user(s.login(before, "alice")), "the first login's reply was lost")
		}
	})
}

func TestOtherCookiesOfTheNameHideNoLogin(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		void := s.login("", "bob")
		require.NoError(t, s.storage.LogoutEverywhere(t.Context(), "bob"))
		for _, first := range []string{strings.Repeat("a", 43), void, s.visit("").cookie.Value} {
			id := s.login("", "alice")
			both := first + "; session_id=" + id
			assert.Equal(t, "alice", s.user(both))
			cookie := s.visit(both).cookie
			assert.Equal(t, id, cookie.Value)
			assert.True(t, cookie.Secure)
			assert.EqualValues(t, 1, s.visits(id))

			next := s.login(both, "alice")
			assert.Equal(t, "", s.user(id))
			s.do(http.MethodPost, "/logout", first+"; session_id="+next)
			assert.Equal(t, "", s.user(next))
			assert.NotEmpty(t, s.visit(first).cookie.Value, "a new session can start")
		}

		first, second := s.login("", "alice"), s.login("", "alice")
		s.do(http.MethodPost, "/logout", first+"; session_id="+second)
		assert.Equal(t, "", s.user(first+"; session_id="+second))
	})
}

func TestASaveThatChangedNothingErasesNothing(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		for _, then := range []string{"nothing", "set the same"} {
			id := s.visit(s.login("", "alice")).cookie.Value
			elsewhere := testproc.Start(t, "slow-request", s.dsn, id)
			require.Equal(t, "false", elsewhere.Line(), "it has loaded the session")
			s.visit(id)
			elsewhere.Send(then)
			assert.Equal(t, id, elsewhere.Line())
			elsewhere.Wait()
			assert.EqualValues(t, 2, s.visits(id))
		}
	})
}

func TestNoSharedCacheMayKeepACookie(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		s.app.Get("/logo", func(c fiber.Ctx) error {
			c.Set("Cache-Control", "public, max-age=60")
			c.Set("Surrogate-Control", "max-age=600")
			return nil
		})
		id := s.login("", "alice")
		for _, id := range []string{"", id} {
			header := s.do(http.MethodGet, "/logo", id).header
			assert.Equal(t, []string{"private, max-age=60"}, header.Values("Cache-Control"))
			assert.Empty(t, header.Get("Surrogate-Control"))
		}
		assert.Equal(t, "private", s.do(http.MethodPost, "/logout", id).header.Get("Cache-Control"))
	})
}

func TestItWorksBehindFibersOtherMiddleware(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		app := fiber.New()
		app.Use(compress.New(), encryptcookie.New(encryptcookie.Config{Key: encryptcookie.GenerateKey(32)}))
		app.Use(cache.New(cache.Config{Storage: s.storage}))
		app.Get("/early", func(c fiber.Ctx) error {
			_, err := s.storage.User(c, session.FromContext(c))
			return c.JSON(err.Error())
		})
		app.Use(s.app)
		s.app = app

		before := s.visit("").cookie.Value
		id := s.login(before, "alice")
		assert.Greater(t, len(id), 43, "it is encrypted")
		assert.Equal(t, "alice", s.user(id))
		assert.Equal(t, "", s.user(""))
		interim := s.visit(before).cookie
		assert.Equal(t, "session_id.interim", interim.Name)
		assert.EqualValues(t, 2, s.visit(before+"; session_id.interim="+interim.Value).body)
		assert.Contains(t, s.do(http.MethodGet, "/early", id).body, "session middleware")
	})
}
