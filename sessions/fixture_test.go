package sessions_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	gorilla "github.com/gorilla/sessions"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/internal/testproc"
	"github.com/inkanstore/inkanstore/sessions"
)

const name = "session"

func TestMain(m *testing.M) {
	testproc.Dispatch(map[string]testproc.Role{"slow-request": slowRequest})
	goleak.VerifyTestMain(m)
}

// slowRequest loads a session, and saves it when told to.
func slowRequest(args []string) error {
	db, _, err := testdb.Connect(args[0])
	if err != nil {
		return err
	}
	r := request(args[1])
	session, err := sessions.New(inkanstore.From(db)).Get(r, name)
	if err != nil {
		return err
	}
	fmt.Println(sessions.User(session))
	testproc.Next()
	fmt.Println(session.Save(r, httptest.NewRecorder()))
	return nil
}

// each runs a test on every engine.
func each(t *testing.T, test func(t *testing.T, dsn string, store *sessions.Store)) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, dsn string) { test(t, dsn, sessions.New(testdb.Store(t, dsn))) })
}

func request(id string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	if id != "" {
		r.Header.Set("Cookie", name+"="+id)
	}
	return r
}

// visit is a request that has loaded its session.
type visit struct {
	*gorilla.Session
	t     *testing.T
	store *sessions.Store
	r     *http.Request
	w     *httptest.ResponseRecorder
}

func open(t *testing.T, store *sessions.Store, id string) *visit {
	t.Helper()
	return arrive(t, store, request(id), name)
}

func openAs(t *testing.T, store *sessions.Store, name, id string) *visit {
	t.Helper()
	r := request("")
	r.Header.Set("Cookie", name+"="+id)
	return arrive(t, store, r, name)
}

func arrive(t *testing.T, store *sessions.Store, r *http.Request, name string) *visit {
	t.Helper()
	v := &visit{t: t, store: store, r: r, w: httptest.NewRecorder()}
	var err error
	v.Session, err = store.Get(v.r, name)
	require.NoError(t, err)
	return v
}

func (v *visit) user() string { return sessions.User(v.Session) }

// cookie is the one that a browser would keep.
func (v *visit) cookie() *http.Cookie {
	v.t.Helper()
	lines := v.w.Header().Values("Set-Cookie")
	require.NotEmpty(v.t, lines)
	cookie, err := http.ParseSetCookie(lines[len(lines)-1])
	require.NoError(v.t, err)
	return cookie
}

func (v *visit) save() (id string) {
	v.t.Helper()
	require.NoError(v.t, gorilla.Save(v.r, v.w))
	return v.cookie().Value
}

func (v *visit) login(user string) (id string) {
	v.t.Helper()
	require.NoError(v.t, v.store.Login(v.r, v.w, v.Session, user))
	return v.cookie().Value
}

func (v *visit) logout() {
	v.t.Helper()
	require.NoError(v.t, v.store.Logout(v.r, v.w, v.Session))
}

func requireEnded(t *testing.T, store *sessions.Store, id string) {
	t.Helper()
	v := open(t, store, id)
	require.True(t, v.IsNew)
	require.Empty(t, v.ID)
	require.Empty(t, v.Values)
}
