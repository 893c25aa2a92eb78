package fibersessions_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/session"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

const lifetime = 30 * 24 * time.Hour

// calendar reads and moves the times of stored sessions.
type calendar struct {
	t    *testing.T
	rows *inkanstore.Store
}

func (s site) calendar() calendar {
	return calendar{s.t, testdb.Store(s.t, s.dsn).Namespace("sessions").Namespace("fiber")}
}

func (c calendar) edit(id string, change func(row map[string]any)) {
	var row map[string]any
	require.NoError(c.t, c.rows.Update(c.t.Context(), hash("session:"+id), &row, 0, func(bool) error { change(row); return nil }))
}

// age makes a session older, as if it had been in use all that time.
func (c calendar) age(id string, d time.Duration) {
	c.edit(id, func(row map[string]any) {
		require.Contains(c.t, row, "began")
		row["began"] = int64(row["began"].(float64)) - d.Milliseconds()
	})
}

func (c calendar) minutesLeft(id string) float64 {
	left, _, err := c.rows.TTL(c.t.Context(), hash("session:"+id))
	require.NoError(c.t, err)
	return left.Minutes()
}

func TestOnlyALoginOrAResetStartsTheLifetimeAgain(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		s.app.Post("/nothing", func(fiber.Ctx) error { return nil })
		s.app.Post("/renew", func(c fiber.Ctx) error { return session.FromContext(c).Regenerate() })
		s.app.Post("/reset", func(c fiber.Ctx) error { return session.FromContext(c).Reset() })
		c := s.calendar()
		const idle = 30 // Fiber's default
		for path, minutes := range map[string]float64{
			"/nothing": 10, "/visit": 10, "/renew": 10, "/reset": idle, "/login?user=alice&password=right": idle,
		} {
			for _, id := range []string{s.visit("").cookie.Value, s.login("", "alice")} {
				c.age(id, lifetime-10*time.Minute)
				assert.InDelta(t, minutes, c.minutesLeft(s.do(http.MethodPost, path, id).cookie.Value), 3, path)
			}
		}
	})
}

func TestAShorterLifetimeEndsStoredSessionsButNoOtherValue(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		id := s.login("", "alice")
		s.calendar().age(id, 2*time.Hour)
		for lifetime, live := range map[time.Duration]bool{-1: true, 3 * time.Hour: true, time.Hour: false} {
			s.storage.Lifetime = lifetime
			value, err := s.storage.Get("session:" + id)
			require.NoError(t, err)
			assert.Equal(t, live, value != nil, lifetime)
		}

		s.storage.Lifetime = time.Hour
		require.NoError(t, s.storage.Set("session:page", []byte("cached"), 3*time.Hour))
		assert.InDelta(t, 180, s.calendar().minutesLeft("page"), 3)
	})
}

func TestAnEarlierReleasesSessionBeginsAtItsFirstUse(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		c, id := s.calendar(), s.login("", "alice")
		c.edit(id, func(row map[string]any) { delete(row, "began") }) // as commit 5a861e9 wrote it
		require.Equal(t, "alice", s.user(id))
		c.age(id, lifetime-10*time.Minute)
		require.Equal(t, "alice", s.user(id))
		assert.InDelta(t, 10, c.minutesLeft(id), 3)
		assert.Equal(t, false, s.staff().user("; staff="+id), "it is still bound")
	})
}
