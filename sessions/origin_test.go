package sessions

import (
	"net/http/httptest"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

func TestAnOriginGoesWithItsSession(t *testing.T) {
	db, _ := testdb.Open(t, testdb.SQLite(t))
	r := httptest.NewRequest("GET", "/", nil)
	session, err := New(inkanstore.From(db)).Get(r, "session")
	require.NoError(t, err)
	// This Store holds the request's context, which holds the session.
	require.NoError(t, New(inkanstore.From(db.WithContext(r.Context()))).Save(r, httptest.NewRecorder(), session))
	key := weak.Make(session)
	gone := func() bool {
		runtime.GC()
		_, kept := origins.Load(key)
		return !kept
	}
	require.False(t, gone())
	runtime.KeepAlive(session)
	require.Eventually(t, gone, time.Minute, 10*time.Millisecond)
}
