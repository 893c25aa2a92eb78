package jobs_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/jobs"
)

func anybody(*http.Request, string) (bool, error) { return true, nil }

// serve makes a request. Headers are pairs of name and value.
func serve(h http.Handler, method, path string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	h.ServeHTTP(w, r)
	return w
}

var routes = map[string]string{"": http.MethodGet, "/events": http.MethodGet, "/cancel": http.MethodPost}

func TestEventsStreamPastTheServersTimeouts(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		const timeout = time.Second
		server := httptest.NewUnstartedServer(there.Handler("/jobs", anybody))
		server.Config.ReadTimeout, server.Config.WriteTimeout = timeout, timeout
		server.Start()
		defer server.Close()

		steps := make(chan jobs.Progress)
		require.NoError(t, here.Start(t.Context(), "job", stepping(steps)))
		response, err := server.Client().Get(server.URL + "/jobs/job/events")
		require.NoError(t, err)
		defer response.Body.Close()
		assert.Equal(t, "text/event-stream", response.Header.Get("Content-Type"))
		lines := bufio.NewScanner(response.Body)
		next := func() string {
			for lines.Scan() {
				if line := lines.Text(); line != "" && line != ":" {
					return line
				}
			}
			require.NoError(t, lines.Err())
			return "EOF"
		}

		assert.Equal(t, `data: {"id":"job","state":"running","progress":{"done":0,"total":0}}`, next())
		time.Sleep(timeout + timeout/2)
		steps <- jobs.Progress{Done: 1, Total: 2}
		assert.Equal(t, `data: {"id":"job","state":"running","progress":{"done":1,"total":2}}`, next())
		assert.Equal(t, http.StatusAccepted, serve(server.Config.Handler, http.MethodPost, "/jobs/job/cancel").Code)
		assert.Equal(t, "id: end", next())
		assert.Equal(t, `data: {"id":"job","state":"canceled","progress":{"done":1,"total":2}}`, next())
		assert.Equal(t, "EOF", next())

		again := serve(server.Config.Handler, http.MethodGet, "/jobs/job/events", "Last-Event-ID", "end")
		assert.Equal(t, http.StatusNoContent, again.Code)
	})
}

func TestTextStaysText(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		const text = "a/b?c#%2F \r\n\nevent: x\ndata: <script>\"\u2028"
		require.NoError(t, here.Start(t.Context(), text, func(_ context.Context, report func(jobs.Progress)) (any, error) {
			report(jobs.Progress{Message: text})
			return nil, jobs.Public(text, nil)
		}))
		want := jobs.Status{ID: text, State: jobs.Failed, Progress: jobs.Progress{Message: text}, Error: text}
		require.Equal(t, text, end(t, there, text).PublicError)

		for route, start := range map[string]string{"": "", "/events": "id: end\ndata: "} {
			w := serve(there.Handler("jobs/", anybody), http.MethodGet, "/jobs/"+url.PathEscape(text)+route)
			assert.Equal(t, "nosniff", w.Header().Get("X-Content-Type-Options"))
			assert.Equal(t, "no-store", w.Header().Get("Cache-Control"))
			data, ok := strings.CutPrefix(strings.TrimRight(w.Body.String(), "\n"), start)
			require.True(t, ok)
			assert.NotRegexp(t, "[\r\n<\u2028]", data)
			var got jobs.Status
			require.NoError(t, json.Unmarshal([]byte(data), &got))
			assert.Equal(t, want, got)
		}
	})
}

func TestEveryRouteNeedsAuthorisation(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		assert.PanicsWithValue(t, "jobs: Handler needs an Authorizer", func() { there.Handler("/jobs", nil) })
		h := there.Handler("/", func(r *http.Request, id string) (bool, error) {
			if r.Header.Get("User") == "" {
				return true, errors.New("secret failure")
			}
			return strings.HasPrefix(id, r.Header.Get("User")+":"), nil
		})
		steps := make(chan jobs.Progress)
		require.NoError(t, here.Start(t.Context(), "alice:1", stepping(steps)))

		for route, method := range routes {
			denied := serve(h, method, "/alice:1"+route, "User", "bob")
			assert.Equal(t, http.StatusNotFound, denied.Code)
			assert.Equal(t, denied, serve(h, method, "/bob:1"+route, "User", "bob"), "the same as an unknown job")
			assert.Equal(t, denied, serve(h, method, "/bob:%00"+route, "User", "bob"))

			failed := serve(h, method, "/alice:1"+route)
			assert.Equal(t, http.StatusServiceUnavailable, failed.Code)
			assert.NotContains(t, failed.Body.String(), "secret")
		}
		assert.Equal(t, http.StatusOK, serve(h, http.MethodGet, "/alice:1", "User", "alice").Code)
		assert.Equal(t, http.StatusOK, serve(h, http.MethodHead, "/alice:1/events", "User", "alice").Code)
		requireNotCanceled(t, there, "alice:1", steps)
	})
}

func requireNotCanceled(t *testing.T, m *jobs.Manager, id string, steps chan jobs.Progress) {
	t.Helper()
	time.Sleep(300 * time.Millisecond) // for a cancel to arrive
	close(steps)
	require.Equal(t, jobs.Succeeded, end(t, m, id).State)
}

func TestCancelIsASameOriginPost(t *testing.T) {
	origins := http.NewCrossOriginProtection()
	require.NoError(t, origins.AddTrustedOrigin("https://admin.example"))
	eachDSN(t, func(t *testing.T, dsn string) {
		store, steps := testdb.Store(t, dsn), make(chan jobs.Progress)
		m := manager(t, store)
		require.NoError(t, m.Start(t.Context(), "job", stepping(steps)))
		cancel := func(m *jobs.Manager, method string, headers ...string) int {
			return serve(m.Handler("/jobs", anybody), method, "/jobs/job/cancel", headers...).Code
		}

		assert.Equal(t, http.StatusMethodNotAllowed, cancel(m, http.MethodGet))
		assert.Equal(t, http.StatusMethodNotAllowed, cancel(m, http.MethodHead))
		assert.Equal(t, http.StatusForbidden, cancel(m, http.MethodPost, "Sec-Fetch-Site", "cross-site"))
		assert.Equal(t, http.StatusForbidden, cancel(m, http.MethodPost, "Sec-Fetch-Site", "same-site"))
		assert.Equal(t, http.StatusForbidden, cancel(m, http.MethodPost, "Origin", "https://admin.example"))
		requireNotCanceled(t, m, "job", steps)

		assert.Equal(t, http.StatusAccepted, cancel(m, http.MethodPost, "Sec-Fetch-Site", "same-origin"))
		trusting := manager(t, store, jobs.WithCrossOriginProtection(origins))
		assert.Equal(t, http.StatusAccepted, cancel(trusting, http.MethodPost, "Origin", "https://admin.example"))
	})
}

func TestAStoreFailureIs503(t *testing.T) {
	eachDSN(t, func(t *testing.T, dsn string) {
		db, plugin := testdb.Open(t, dsn)
		h := manager(t, inkanstore.From(db)).Handler("/jobs", anybody)
		require.NoError(t, plugin.Close())
		for route, method := range routes {
			assert.Equal(t, http.StatusServiceUnavailable, serve(h, method, "/jobs/job"+route).Code)
		}
	})
}
