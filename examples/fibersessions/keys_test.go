package fibersessions_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/session"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// rekeyed gives sessions the keys that other releases and settings of Fiber do.
type rekeyed struct {
	fiber.Storage
	keyOf func(id string) string
}

func (r rekeyed) key(key string) string { return r.keyOf(strings.TrimPrefix(key, "session:")) }

func (r rekeyed) GetWithContext(ctx context.Context, key string) ([]byte, error) {
	return r.Storage.GetWithContext(ctx, r.key(key))
}

func (r rekeyed) SetWithContext(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	return r.Storage.SetWithContext(ctx, r.key(key), value, ttl)
}

func (r rekeyed) DeleteWithContext(ctx context.Context, key string) error {
	return r.Storage.DeleteWithContext(ctx, r.key(key))
}

func TestASessionIsProtectedWhateverItsKey(t *testing.T) {
	for name, keyOf := range map[string]func(string) string{
		"StorageKeyPrefix": func(id string) string { return "app:session:" + id },
		"HashStorageKeys":  func(id string) string { return "session:app:session:" + hash(id) },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, s site) {
				s.app = fiber.New()
				s.app.Use(session.New(session.Config{Storage: rekeyed{s.storage, keyOf}}))
				s.app.Post("/login", func(c fiber.Ctx) error { return s.storage.Login(c, session.FromContext(c), c.Query("user")) })
				s.app.Post("/logout", func(c fiber.Ctx) error { return session.FromContext(c).Destroy() })
				s.app.Get("/me", func(c fiber.Ctx) error { return c.JSON(!session.FromContext(c).Fresh()) })

				before := s.login("", "bob")
				id := s.login(before, "alice")
				assert.Equal(t, "session_id.interim", s.do(http.MethodGet, "/me", before).cookie.Name)
				assert.Equal(t, id, s.do(http.MethodGet, "/me", before+"; session_id="+id).cookie.Value)

				inFlight, err := s.storage.Get(keyOf(id))
				require.NoError(t, err)
				require.NotEmpty(t, inFlight)
				s.do(http.MethodPost, "/logout", id)
				require.NoError(t, s.storage.Set(keyOf(id), inFlight, time.Hour))
				assert.Equal(t, false, s.user(id))

				id = s.login("", "alice")
				require.Equal(t, true, s.user(id))
				require.NoError(t, s.storage.LogoutEverywhere(t.Context(), "alice"))
				assert.Equal(t, false, s.user(id))
			})
		})
	}
}
