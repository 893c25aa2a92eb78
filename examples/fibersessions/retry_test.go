package fibersessions_test

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/csrf"
	"github.com/gofiber/fiber/v3/middleware/session"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/testdb"
)

const interim = "; session_id.interim="

func TestABrowserThatMissedANewIDGoesOn(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		marks := testdb.Store(t, s.dsn).Namespace("sessions")
		s.app.Post("/regenerate", func(c fiber.Ctx) error { return session.FromContext(c).Regenerate() })
		for _, path := range []string{"/regenerate", "/login?password=right&user=alice"} {
			old := s.visit("").cookie.Value
			missed := s.do(http.MethodPost, path, old).cookie.Value
			id := s.visit(old).cookie.Value
			second := s.visit(old + interim + id)
			assert.EqualValues(t, 2, second.body)
			assert.Equal(t, "session_id.interim="+id, second.cookie.Name+"="+second.cookie.Value)
			assert.Nil(t, s.visits(old), "the old id opens nothing")
			assert.EqualValues(t, 1, s.visits(missed+interim+id), "the reply came after all")

			sum := sha256.Sum256([]byte("session_id=" + old))
			mark := "replaced:" + base64.RawURLEncoding.EncodeToString(sum[:])
			require.NoError(t, marks.Delete(t.Context(), mark))
			third := s.visit(old + interim + id).cookie
			assert.Equal(t, "session_id="+id, third.Name+"="+third.Value, "a minute later")
			assert.EqualValues(t, 3, s.visits(id+interim+id))

			next := s.login(old+interim+id, "alice")
			assert.Equal(t, "alice", s.user(next))
			assert.EqualValues(t, 3, s.visits(next))
			assert.Nil(t, s.visits(id))
		}
	})
}

func TestARequestThatSavesTwiceSetsOnlyTheInterimCookie(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		old := s.visit("").cookie.Value
		s.login(old, "alice")
		store := session.NewStore(session.Config{Storage: s.storage})
		s.app = fiber.New()
		s.app.Get("/", func(c fiber.Ctx) error {
			own, err := store.Get(c)
			if err != nil {
				return err
			}
			defer own.Release()
			return errors.Join(own.Save(), own.Save())
		})
		lines := s.do(http.MethodGet, "/", old).header.Values("Set-Cookie")
		require.NotEmpty(t, lines)
		for _, line := range lines {
			assert.Regexp(t, `^session_id\.interim=`, line)
		}
	})
}

func TestCSRFLetsALoginWhoseReplyWasLostBeTriedAgain(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		middleware, store := session.NewWithStore(session.Config{Storage: s.storage})
		app := fiber.New()
		app.Use(middleware, csrf.New(csrf.Config{Session: store}))
		app.Get("/", func(fiber.Ctx) error { return nil })
		app.Post("/", func(c fiber.Ctx) error { return s.storage.Login(c, session.FromContext(c), "alice") })
		jar := map[string]string{}
		send := func(method string) []*http.Cookie {
			request := httptest.NewRequest(method, "/", nil)
			request.Header.Set("X-Csrf-Token", jar["csrf_"])
			for name, value := range jar {
				request.AddCookie(&http.Cookie{Name: name, Value: value})
			}
			response, err := app.Test(request, fiber.TestConfig{Timeout: time.Minute})
			require.NoError(t, err)
			defer response.Body.Close()
			require.Equal(t, http.StatusOK, response.StatusCode)
			return response.Cookies()
		}
		for range 3 {
			for _, cookie := range send(http.MethodGet) {
				jar[cookie.Name] = cookie.Value
			}
			send(http.MethodPost) // its reply is lost
		}
	})
}

func TestARepeatedLoginKeepsTheValues(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		before := s.visit("").cookie.Value
		s.visit(s.login(before, "alice"))
		assert.Nil(t, s.visits(before))
		assert.Nil(t, s.visits(s.login(before, "bob")))
		for range 2 {
			assert.EqualValues(t, 1, s.visits(s.login(before, "alice")))
		}
		require.NoError(t, s.storage.LogoutEverywhere(t.Context(), "alice"))
		assert.Nil(t, s.visits(s.login(before, "alice")))
	})
}
