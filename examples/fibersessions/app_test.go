package fibersessions_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/session"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/examples/fibersessions"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/internal/testproc"
	"github.com/inkanstore/inkanstore/sessions/fiberstorage"
)

var (
	_ fiber.Storage        = (*fiberstorage.Storage)(nil)
	_ fiberstorage.Session = (*session.Session)(nil)
)

func TestMain(m *testing.M) {
	testproc.Dispatch(map[string]testproc.Role{"slow-request": slowRequest})
	os.Exit(m.Run())
}

// slowRequest loads a session, waits for the test, saves the session and prints
// the cookie. It is a process of its own because within one, Fiber itself guards
// against this.
func slowRequest(args []string) error {
	db, _, err := testdb.Connect(args[0])
	if err != nil {
		return err
	}
	app := newApp(inkanstore.From(db))
	app.Get("/slow", func(c fiber.Ctx) error {
		s := session.FromContext(c)
		fmt.Println(s.Fresh())
		switch testproc.Next() {
		case "save":
			s.Set("visits", 1)
		case "regenerate":
			return s.Regenerate()
		case "set the same":
			s.Set("visits", s.Get("visits"))
		}
		return nil
	})
	reply, err := send(app, http.MethodGet, "/slow", args[1])
	fmt.Println(reply.cookie.Value)
	return err
}

func newApp(store *inkanstore.Store) *fiber.App {
	app := fibersessions.New(store, func(_, password string) error {
		if password != "right" {
			return fiber.ErrUnauthorized
		}
		return nil
	})
	app.Post("/visit", func(c fiber.Ctx) error {
		s := session.FromContext(c)
		visits, _ := s.Get("visits").(int)
		s.Set("visits", visits+1)
		return c.JSON(visits + 1)
	})
	app.Get("/visits", func(c fiber.Ctx) error { return c.JSON(session.FromContext(c).Get("visits")) })
	return app
}

type reply struct {
	status int
	header http.Header
	cookie http.Cookie
	body   any
}

func send(app *fiber.App, method, path, id string) (reply, error) {
	request := httptest.NewRequest(method, path, nil)
	request.Header.Set("Cookie", "session_id="+id)
	response, err := app.Test(request, fiber.TestConfig{Timeout: time.Minute, FailOnTimeout: true})
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	r := reply{status: response.StatusCode, header: response.Header}
	for _, cookie := range response.Cookies() {
		r.cookie = *cookie
	}
	_ = json.NewDecoder(response.Body).Decode(&r.body) // not every reply has JSON
	return r, nil
}

type site struct {
	t       *testing.T
	dsn     string
	app     *fiber.App
	storage *fiberstorage.Storage
}

func each(t *testing.T, test func(t *testing.T, s site)) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, dsn string) {
		test(t, site{t, dsn, newApp(testdb.Store(t, dsn)), fiberstorage.New(testdb.Store(t, dsn))})
	})
}

func (s site) do(method, path, id string) reply {
	s.t.Helper()
	r, err := send(s.app, method, path, id)
	require.NoError(s.t, err)
	require.Less(s.t, r.status, http.StatusInternalServerError)
	return r
}

func (s site) login(id, user string) string {
	return s.do(http.MethodPost, "/login?password=right&user="+user, id).cookie.Value
}
func (s site) visits(id string) any  { return s.do(http.MethodGet, "/visits", id).body }
func (s site) user(id string) any    { return s.do(http.MethodGet, "/me", id).body }
func (s site) visit(id string) reply { return s.do(http.MethodPost, "/visit", id) }

func TestASessionFromFirstVisitToLogout(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		cookie := s.visit("chosen-by-the-client").cookie
		assert.NotEqual(t, "chosen-by-the-client", cookie.Value)
		assert.True(t, cookie.Secure && cookie.HttpOnly)
		assert.Equal(t, http.SameSiteLaxMode, cookie.SameSite)

		assert.Equal(t, http.StatusUnauthorized, s.do(http.MethodPost, "/login?user=alice", cookie.Value).status)
		assert.Equal(t, "", s.user(cookie.Value))

		id := s.login(cookie.Value, "alice")
		assert.Equal(t, "alice", s.user(id))
		assert.EqualValues(t, 2, s.visit(id).body, "the values came along")
		assert.EqualValues(t, 1, s.visit(cookie.Value).body, "the old id has ended")

		id = s.login(id, "bob")
		assert.Equal(t, "bob", s.user(id))
		assert.EqualValues(t, 1, s.visit(id).body, "the values were alice's")

		s.do(http.MethodPost, "/logout", id)
		assert.Equal(t, "", s.user(id))
	})
}

func TestIDsAreStoredOnlyAsHashes(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		before := s.visit("").cookie.Value
		after := s.login(before, "alice")
		db, _ := testdb.Open(t, s.dsn)
		var rows []inkanstore.StoreEntry
		require.NoError(t, db.Find(&rows).Error)
		require.Len(t, rows, 4, "the session, and the old id's tombstone, mark and values")
		for _, row := range rows {
			assert.True(t, strings.HasPrefix(string(row.Key), "inkan:\x00sessions\x00"), "in a namespace")
			assert.NotRegexp(t, before+"|"+after, string(row.Key)+string(row.Value))
			assert.False(t, row.Expires.IsZero())
		}
	})
}

func TestARequestInFlightBringsNothingBack(t *testing.T) {
	logout := func(s site, id string) { s.do(http.MethodPost, "/logout", id) }
	everywhere := func(s site, _ string) { require.NoError(s.t, s.storage.LogoutEverywhere(s.t.Context(), "alice")) }
	for name, c := range map[string]struct {
		end  func(s site, id string)
		then string
	}{
		"logout":                  {logout, "save"},
		"logout, with new id":     {logout, "regenerate"},
		"a new login":             {func(s site, id string) { s.login(id, "alice") }, "save"},
		"logout, unchanged":       {logout, "nothing"},
		"Reset":                   {func(s site, _ string) { require.NoError(s.t, s.storage.Reset()) }, "save"},
		"everywhere":              {everywhere, "save"},
		"everywhere, with new id": {everywhere, "regenerate"},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, s site) {
				id := s.login("", "alice")
				elsewhere := testproc.Start(t, "slow-request", s.dsn, id)
				require.Equal(t, "false", elsewhere.Line(), "it has loaded the session")

				c.end(s, id)
				elsewhere.Send(c.then)
				assert.Empty(t, elsewhere.Line(), "it sends no cookie")
				elsewhere.Wait()
				assert.Equal(t, "", s.user(id))
			})
		})
	}
}

func TestLogoutEverywhereEndsOneUsersSessions(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		laptop, phone, bob := s.login("", "alice"), s.login("", "alice"), s.login("", "bob")
		require.NoError(t, s.storage.LogoutEverywhere(t.Context(), "alice"))
		assert.Equal(t, "", s.user(laptop))
		assert.Equal(t, "bob", s.user(bob))
		assert.Equal(t, "alice", s.user(s.login(phone, "alice")))

		s.app = fibersessions.New(testdb.Store(t, s.dsn), func(user, _ string) error {
			return s.storage.LogoutEverywhere(context.Background(), user)
		})
		assert.Equal(t, "", s.user(s.login("", "alice")), "it came while the password was being checked")
	})
}
