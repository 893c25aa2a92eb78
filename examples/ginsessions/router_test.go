package ginsessions_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/examples/ginsessions"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/sessions"
)

func TestALoginIsSeenByAnotherRouter(t *testing.T) {
	gin.SetMode(gin.TestMode)
	testdb.Each(t, func(t *testing.T, dsn string) {
		serve := func(r *http.Request) *httptest.ResponseRecorder {
			w := httptest.NewRecorder()
			ginsessions.New(testdb.Store(t, dsn), func(_, password string) bool { return password == "right" }).ServeHTTP(w, r)
			return w
		}
		login := func(password string) *httptest.ResponseRecorder {
			r := httptest.NewRequest(http.MethodPost, "/login", strings.NewReader("user=alice&password="+password))
			r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			return serve(r)
		}
		assert.Equal(t, http.StatusUnauthorized, login("wrong").Code)
		cookie, err := http.ParseSetCookie(login("right").Header().Get("Set-Cookie"))
		require.NoError(t, err)

		me := httptest.NewRequest(http.MethodGet, "/me", nil)
		assert.JSONEq(t, `""`, serve(me.Clone(t.Context())).Body.String())
		me.AddCookie(cookie)
		assert.JSONEq(t, `"alice"`, serve(me).Body.String())
	})
}

func TestALoginAfterTheReplyHasBegunSaysSo(t *testing.T) {
	store := sessions.New(testdb.Store(t, testdb.SQLite(t)))
	c, _ := gin.CreateTestContext(httptest.NewRecorder())
	c.Request = httptest.NewRequest(http.MethodGet, "/", nil)
	session, err := store.Get(c.Request, "session")
	require.NoError(t, err)
	c.String(http.StatusOK, "hello")
	assert.ErrorContains(t, store.Login(c.Request, c.Writer, session, "alice"), "reply has begun")
	assert.ErrorContains(t, session.Save(c.Request, c.Writer), "reply has begun")
}
