package idempotency_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/idempotency"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/internal/testproc"
)

const patience = 30 * time.Second

func TestMain(m *testing.M) {
	testproc.Dispatch(map[string]testproc.Role{"serve": serveRole, "pay": payRole})
	m.Run()
}

func each(t *testing.T, test func(t *testing.T, dsn string)) {
	t.Parallel()
	testdb.Each(t, test)
}

// idOfK is what alice's key "k" is stored under.
const idOfK = "e1207eee19d295f3529a8af5ec09a77309f6611c39f82ab6c2b292d745b3e521"

func userOf(r *http.Request) string { return r.Header.Get("User") }

// process is Keys with a pool and a plugin of its own.
type process struct {
	t      *testing.T
	db     *gorm.DB
	plugin *inkanstore.Plugin
	keys   *idempotency.Keys
	runs   atomic.Int64 // of its handlers
	logged chan error
}

func start(t *testing.T, dsn string, opts ...idempotency.Option) *process {
	t.Helper()
	p := &process{t: t, logged: make(chan error, 100)}
	p.db, p.plugin = testdb.Open(t, dsn)
	var err error
	p.keys, err = idempotency.New(inkanstore.From(p.db),
		append(opts, idempotency.WithErrorLog(func(_ context.Context, err error) { p.logged <- err }))...)
	require.NoError(t, err)
	return p
}

func (p *process) wrap(handler http.HandlerFunc) http.Handler {
	return p.keys.Middleware(userOf)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.runs.Add(1)
		handler(w, r)
	}))
}

// serve returns the URL of a handler behind the middleware.
func (p *process) serve(handler http.HandlerFunc) string { return listen(p.t, p.wrap(handler)) }

func (p *process) records() *inkanstore.Store { return inkanstore.From(p.db).Namespace("idempotency") }

func (p *process) requireRuns(want int) {
	p.t.Helper()
	require.EqualValues(p.t, want, p.runs.Load())
}

func (p *process) requireLogged(text string) {
	p.t.Helper()
	require.ErrorContains(p.t, receive(p.t, p.logged), text)
}

// takeAway makes a table fail every statement until restore is called.
func (p *process) takeAway(table string) (restore func()) {
	require.NoError(p.t, p.db.Exec("ALTER TABLE "+table+" RENAME TO away_"+table).Error)
	return func() { require.NoError(p.t, p.db.Exec("ALTER TABLE away_"+table+" RENAME TO "+table).Error) }
}

func listen(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func receive[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case value := <-c:
		return value
	case <-time.After(patience):
		panic("nothing arrived in " + t.Name())
	}
}

// gate stops a handler until the test lets it go on.
type gate struct {
	t       *testing.T
	reached chan context.Context
	open    chan struct{}
}

func newGate(t *testing.T) gate { return gate{t, make(chan context.Context, 100), make(chan struct{})} }

func (g gate) wait(ctx context.Context) {
	g.reached <- ctx
	select {
	case <-g.open:
	case <-g.t.Context().Done():
	}
}

func (g gate) before(handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		g.wait(r.Context())
		handler(w, r)
	}
}

func created(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusCreated)
		_, _ = io.WriteString(w, body)
	}
}

// later asks for a retry.
func later(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "5")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, "later")
	}
}

// giveUp returns without a reply when its context ends.
func giveUp(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

type answer struct {
	status int
	header http.Header
	body   string
	err    error
}

func (a answer) replayed() bool { return a.header.Get("Idempotent-Replayed") == "true" }

func (a answer) require(t *testing.T, status int, body string, replayed bool) {
	t.Helper()
	require.NoError(t, a.err)
	require.Equal(t, status, a.status, a.body)
	require.True(t, body == a.body, "the body is %.100q", a.body)
	require.Equal(t, replayed, a.replayed())
}

type edit func(*http.Request)

func header(name string, values ...string) edit {
	return func(r *http.Request) { r.Header[name] = values }
}

func key(values ...string) edit { return header("Idempotency-Key", values...) }
func method(name string) edit   { return func(r *http.Request) { r.Method = name } }

// body is sent in chunks, with no length ahead of it.
func body(text string) edit {
	return func(r *http.Request) { r.Body, r.ContentLength = io.NopCloser(strings.NewReader(text)), -1 }
}

// client uses each connection once, or it would send a failed request with a key again.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}}

// request is alice's POST with the key "k".
func request(ctx context.Context, url string, edits ...edit) *http.Request {
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader("order"))
	for _, edit := range append([]edit{header("User", "alice"), key("k")}, edits...) {
		edit(r)
	}
	return r
}

func send(ctx context.Context, url string, edits ...edit) answer {
	response, err := client.Do(request(ctx, url, edits...))
	if err != nil {
		return answer{err: err}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header, string(text), err}
}

func sendLater(ctx context.Context, url string) <-chan answer {
	done := make(chan answer, 1)
	go func() { done <- send(ctx, url) }()
	return done
}

// retry sends a request until the answer is not 409, as a client would.
func retry(t *testing.T, url string) (last answer) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		last = send(t.Context(), url)
		assert.NotEqual(c, http.StatusConflict, last.status)
	}, patience, 20*time.Millisecond)
	return last
}
