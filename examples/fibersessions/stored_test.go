package fibersessions_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/gob"
	"net/http"
	"testing"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/session"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/testdb"
)

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

func TestLogoutEverywhereStopsAHandlerThatJustReads(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		id := s.visit(s.login("", "alice")).cookie.Value
		require.EqualValues(t, 1, s.visits(id))
		require.NoError(t, s.storage.LogoutEverywhere(t.Context(), "alice"))
		assert.Nil(t, s.visits(id))
	})
}

func TestRegenerateKeepsTheLogin(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		s.app.Post("/renew", func(c fiber.Ctx) error { return session.FromContext(c).Regenerate() })
		id := s.visit(s.login("", "alice")).cookie.Value
		for range 2 {
			old := id
			id = s.do(http.MethodPost, "/renew", old).cookie.Value
			assert.Equal(t, "alice", s.user(id))
			assert.Equal(t, "", s.user(old))
		}
		require.NoError(t, s.storage.LogoutEverywhere(t.Context(), "alice"))
		assert.Nil(t, s.visits(id))
	})
}

func TestTheFirstVersionsRowsOpen(t *testing.T) {
	const (
		login       = "gjL49NFnt8Hb_88GRiE5IYSqt3uDyXP9amjKNnho5MI"
		regenerated = "JgS7xTc77k9XEggsVE6IRwufcM8qsanmQaTGCbYDQS0" // which that version took for void
	)
	each(t, func(t *testing.T, s site) {
		// As commit 2815919 wrote them.
		users := testdb.Store(t, s.dsn).Namespace("sessions")
		require.NoError(t, users.Set(t.Context(), "user:K9gGyX8OAK8aH8Myj6djqSaXI8jbj6xPk69x2xhtbpA", 1, 0))
		require.NoError(t, users.Namespace("fiber").SetMany(t.Context(), map[string]any{
			"gcFraDPnJgtMmA21n8IG9SLByJtClfINIDOL_9HLPF0": "DX8EAQL/gAABEAEQAAD/pv+AAAMGc3RyaW5nDBcAFWlua2Fuc3RvcmUuZ2VuZXJhdGlvbgVpbnQ2NAQCAAIGc3RyaW5nDA8ADWlua2Fuc3RvcmUuaWQGc3RyaW5nDC0AK2tQN2ZXQ3pvVGMzUEV0Y2xBTzMyUThyT2J5OFVkd2lLdEN6ZFlpLXljd1UGc3RyaW5nDBEAD2lua2Fuc3RvcmUudXNlcgZzdHJpbmcMBwAFYWxpY2U=",
			"209bTmTThB8P6SnBWRxI9N-yU0nly-rCeWdh1Ail8Fc": "DX8EAQL/gAABEAEQAAD/pv+AAAMGc3RyaW5nDBEAD2lua2Fuc3RvcmUudXNlcgZzdHJpbmcMBwAFYWxpY2UGc3RyaW5nDBcAFWlua2Fuc3RvcmUuZ2VuZXJhdGlvbgVpbnQ2NAQCAAIGc3RyaW5nDA8ADWlua2Fuc3RvcmUuaWQGc3RyaW5nDC0AK01tMU5vRUY4dGt3ZXJwdy1BcTBQWTlleUdsSUJqSUVVVjA5eC11NUFMZlk=",
			"NmAxWprz3yVdjxmrB35Hl4IrQUiKDioEvGr3EhPCMnQ": "Y2FjaGVk",
		}, time.Hour))

		page, err := s.storage.Get("page")
		require.NoError(t, err)
		assert.Equal(t, "cached", string(page))
		assert.Equal(t, "", s.user(regenerated))
		assert.Equal(t, "alice", s.user(login))
		assert.Equal(t, false, s.staff().user("; staff="+login), "it is bound")
		assert.Equal(t, "alice", s.user(s.visit(login).cookie.Value))
		require.NoError(t, s.storage.LogoutEverywhere(t.Context(), "alice"))
		assert.Nil(t, s.visits(login))
	})
}

type cart struct{ Items int }

func TestASessionThatNoLongerDecodesStartsAfresh(t *testing.T) {
	gob.Register(cart{})
	each(t, func(t *testing.T, s site) {
		var stored bytes.Buffer
		require.NoError(t, gob.NewEncoder(&stored).Encode(map[any]any{"visits": cart{1}}))
		renamed := bytes.ReplaceAll(stored.Bytes(), []byte("cart"), []byte("bags"))
		rows := testdb.Store(t, s.dsn).Namespace("sessions").Namespace("fiber")
		require.NoError(t, rows.Set(t.Context(), hash("session:old"), map[string]any{"session": renamed}, time.Hour))

		assert.Nil(t, s.visits("old"))
		assert.Equal(t, "alice", s.user(s.login("old", "alice")))
	})
}

func TestAnUnreadableLogoutRecordFailsClosed(t *testing.T) {
	each(t, func(t *testing.T, s site) {
		id := s.login("", "alice")
		require.NoError(t, testdb.Store(t, s.dsn).Namespace("sessions").Set(t.Context(), "user:"+hash("alice"), nil, 0))
		reply, err := send(s.app, http.MethodGet, "/visits", id)
		require.NoError(t, err)
		assert.Equal(t, http.StatusInternalServerError, reply.status)
	})
}
