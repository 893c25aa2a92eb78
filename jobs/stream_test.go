package jobs_test

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/jobs"
	"github.com/inkanstore/inkanstore/sessions"
)

// endless keeps a stream's own end from hiding one that a test waits for.
var endless = jobs.WithStreamLife(time.Hour)

// eventSource follows the job "job" as a browser does, but reconnects at once.
type eventSource struct {
	t           *testing.T
	server      *httptest.Server
	lines       *bufio.Scanner
	connections int
}

func newEventSource(t *testing.T, server *httptest.Server) *eventSource {
	t.Cleanup(server.Close)
	server.Client().Timeout = patience
	return &eventSource{t: t, server: server}
}

// next returns the next event, or the status code at which a browser gives up. A
// response that is cut off fails the test.
func (e *eventSource) next() (status jobs.Status, code int) {
	e.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		if e.lines == nil {
			if code := e.connect(); code != http.StatusOK {
				return status, code
			}
		}
		for e.lines.Scan() {
			if data, ok := strings.CutPrefix(e.lines.Text(), "data: "); ok {
				require.NoError(e.t, json.Unmarshal([]byte(data), &status))
				return status, http.StatusOK
			}
		}
		require.NoError(e.t, e.lines.Err())
		e.lines = nil
	}
	require.FailNow(e.t, "no event came")
	return status, 0
}

func (e *eventSource) connect() int {
	e.t.Helper()
	request, err := http.NewRequestWithContext(e.t.Context(), http.MethodGet, e.server.URL+"/jobs/job/events", nil)
	require.NoError(e.t, err)
	request.Header.Set("Accept", "text/event-stream")
	response, err := e.server.Client().Do(request)
	require.NoError(e.t, err)
	e.t.Cleanup(func() { response.Body.Close() })
	e.connections++
	if response.StatusCode == http.StatusOK {
		require.Equal(e.t, "text/event-stream", response.Header.Get("Content-Type"))
		e.lines = bufio.NewScanner(response.Body)
	}
	return response.StatusCode
}

func (e *eventSource) until(wanted func(jobs.Status) bool) jobs.Status {
	e.t.Helper()
	for {
		status, code := e.next()
		require.Equal(e.t, http.StatusOK, code)
		if wanted(status) {
			return status
		}
	}
}

// seeProgress has the job report, and waits for that to arrive.
func (e *eventSource) seeProgress(steps chan<- jobs.Progress) {
	e.t.Helper()
	e.until(func(jobs.Status) bool { return true })
	steps <- jobs.Progress{Done: 1}
	e.until(hasProgress)
}

func hasEnded(status jobs.Status) bool { return status.State != jobs.Running }

func startStepping(t *testing.T, m *jobs.Manager) chan jobs.Progress {
	t.Helper()
	steps := make(chan jobs.Progress)
	require.NoError(t, m.Start(t.Context(), "job", stepping(steps)))
	return steps
}

func TestAStreamEndsWithItsReadersLogin(t *testing.T) {
	type userKey struct{}
	fromSession := func(cookies *sessions.Store, r *http.Request) (bool, error) {
		session, err := cookies.Get(r, "session")
		return sessions.User(session) == "alice", err
	}
	for name, c := range map[string]struct {
		authorize func(*sessions.Store, *http.Request) (bool, error)
		live      bool
	}{
		"a session that the request caches": {fromSession, true},
		"a user in the context": {func(_ *sessions.Store, r *http.Request) (bool, error) {
			return r.Context().Value(userKey{}) == "alice", nil
		}, false},
		"a user that must be in the context": {func(_ *sessions.Store, r *http.Request) (bool, error) {
			return r.Context().Value(userKey{}).(string) == "alice", nil
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			eachDSN(t, func(t *testing.T, dsn string) {
				store := testdb.Store(t, dsn)
				m, cookies := manager(t, store, endless), sessions.New(store)
				h := m.Handler("/jobs", func(r *http.Request, _ string) (bool, error) { return c.authorize(cookies, r) })
				server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					session, err := cookies.Get(r, "session")
					assert.NoError(t, err)
					if r.URL.Path == "/login" {
						assert.NoError(t, cookies.Login(r, w, session, "alice"))
						return
					}
					h.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, sessions.User(session))))
				}))
				events := newEventSource(t, server)
				server.Client().Jar, _ = cookiejar.New(nil)
				login, err := server.Client().Get(server.URL + "/login")
				require.NoError(t, err)
				login.Body.Close()

				steps := startStepping(t, m)
				events.seeProgress(steps)
				assert.Equal(t, c.live, events.connections == 1)

				require.NoError(t, cookies.LogoutEverywhere(t.Context(), "alice"))
				close(steps)
				status, code := events.next()
				assert.Equal(t, http.StatusNotFound, code)
				assert.Zero(t, status)
			})
		})
	}
}

func TestAStreamPassesTheMiddlewareAgainInTime(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		var loggedOut atomic.Bool
		h := there.Handler("/jobs", anybody)
		events := newEventSource(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if loggedOut.Load() {
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			h.ServeHTTP(w, r)
		})))
		events.seeProgress(startStepping(t, here))
		loggedOut.Store(true)
		_, code := events.next()
		assert.Equal(t, http.StatusUnauthorized, code)
	}, jobs.WithStreamLife(time.Second))
}

func TestAStreamDoesNotHoldUpShutdown(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		startStepping(t, here)
		for _, http2 := range []bool{false, true} {
			server := httptest.NewUnstartedServer(there.Handler("/jobs", anybody))
			server.EnableHTTP2 = http2
			server.StartTLS()
			events := newEventSource(t, server)
			events.until(func(jobs.Status) bool { return true })

			ctx, cancel := context.WithTimeout(t.Context(), patience/2)
			defer cancel()
			require.NoError(t, server.Config.Shutdown(ctx))
			var rest []string
			for events.lines.Scan() {
				rest = append(rest, events.lines.Text())
			}
			require.NoError(t, events.lines.Err())
			assert.Contains(t, rest, "retry: 2000")
			assert.NotContains(t, rest, "id: end")
		}
	}, endless)
}

func TestAStreamThatOpensDuringShutdownDoesNotHoldItUp(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		startStepping(t, here)
		ctx, cancel := context.WithTimeout(t.Context(), patience/2)
		defer cancel()
		begun, done := make(chan struct{}), make(chan error, 1)
		server := httptest.NewUnstartedServer(nil)
		server.Config.RegisterOnShutdown(func() { close(begun) })
		var asked atomic.Bool
		server.Config.Handler = there.Handler("/jobs", func(*http.Request, string) (bool, error) {
			if !asked.Swap(true) {
				go func() { done <- server.Config.Shutdown(ctx) }()
			}
			<-begun
			return true, nil
		})
		server.Start()
		require.Equal(t, http.StatusOK, newEventSource(t, server).connect())
		require.NoError(t, <-done)
	}, endless)
}

func TestAnEventSourceRidesOutAnOutage(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		var failures atomic.Int64
		events := newEventSource(t, httptest.NewServer(there.Handler("/jobs", func(*http.Request, string) (bool, error) {
			if failures.Add(-1) >= 0 {
				return false, errors.New("the database is down")
			}
			return true, nil
		})))
		steps := startStepping(t, here)
		events.seeProgress(steps)
		failures.Store(3) // the open stream, and two tries to reconnect
		close(steps)
		assert.Equal(t, jobs.Succeeded, events.until(hasEnded).State)
		assert.Equal(t, 4, events.connections)
	}, endless)
}

func TestAnEventSourceIsNeverSentA503(t *testing.T) {
	eachDSN(t, func(t *testing.T, dsn string) {
		db, plugin := testdb.Open(t, dsn)
		h := manager(t, inkanstore.From(db)).Handler("/jobs", anybody)
		require.NoError(t, plugin.Close())
		for _, accept := range []string{"text/event-stream", "application/json, Text/Event-Stream;q=0.9"} {
			w := serve(h, http.MethodGet, "/jobs/job/events", "Accept", accept)
			assert.Equal(t, http.StatusOK, w.Code)
			assert.Equal(t, "text/event-stream", w.Header().Get("Content-Type"))
			assert.Equal(t, ": reconnect: jobs are unavailable\nretry: 2000\n\n", w.Body.String())
		}
	})
}

// Writers as middleware makes them.
type (
	plainWriter      struct{ http.ResponseWriter }
	unwrappingWriter struct{ http.ResponseWriter }
	flushingWriter   struct{ http.ResponseWriter }
	gzipWriter       struct {
		unwrappingWriter
		zip *gzip.Writer
	}
	flushingGzipWriter struct{ gzipWriter }
)

func (w unwrappingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
func (w flushingWriter) Flush()                        { w.ResponseWriter.(http.Flusher).Flush() }
func (w gzipWriter) Write(p []byte) (int, error)       { return w.zip.Write(p) }
func (w flushingGzipWriter) Flush() {
	_ = w.zip.Flush()
	flushingWriter(w.unwrappingWriter).Flush()
}

type middleware = func(http.Handler) http.Handler

func wrapping(wrap func(http.ResponseWriter) http.ResponseWriter) middleware {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next.ServeHTTP(wrap(w), r) })
	}
}

func compressing(wrap func(gzipWriter) http.ResponseWriter) middleware {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			zip := gzip.NewWriter(w)
			defer zip.Close()
			next.ServeHTTP(wrap(gzipWriter{unwrappingWriter{w}, zip}), r)
		})
	}
}

func TestEventsArriveBehindMiddleware(t *testing.T) {
	for name, c := range map[string]struct {
		wrap middleware
		live bool
	}{
		"Unwrap":          {wrapping(func(w http.ResponseWriter) http.ResponseWriter { return unwrappingWriter{w} }), true},
		"Flush":           {wrapping(func(w http.ResponseWriter) http.ResponseWriter { return flushingWriter{w} }), true},
		"neither":         {wrapping(func(w http.ResponseWriter) http.ResponseWriter { return plainWriter{w} }), false},
		"TimeoutHandler":  {func(h http.Handler) http.Handler { return http.TimeoutHandler(h, time.Hour, "") }, false},
		"gzip with Flush": {compressing(func(w gzipWriter) http.ResponseWriter { return flushingGzipWriter{w} }), true},
		"gzip with none":  {compressing(func(w gzipWriter) http.ResponseWriter { return w }), false},
	} {
		t.Run(name, func(t *testing.T) {
			eachDSN(t, func(t *testing.T, dsn string) {
				var log bytes.Buffer
				m := manager(t, testdb.Store(t, dsn), endless, jobs.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
				server := httptest.NewServer(c.wrap(m.Handler("/jobs", anybody)))
				events, steps := newEventSource(t, server), startStepping(t, manager(t, testdb.Store(t, dsn)))
				events.seeProgress(steps)
				close(steps)
				assert.JSONEq(t, `"done"`, string(events.until(hasEnded).Result))
				assert.Equal(t, c.live, events.connections == 1)

				server.Close()
				assert.Equal(t, map[bool]int{false: 1}[c.live], strings.Count(log.String(), "has no Flush"), "warnings")
			})
		})
	}
}

func TestAStreamEndsBeforeAWriteTimeoutThatItCannotLift(t *testing.T) {
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		startStepping(t, here)
		wrap := wrapping(func(w http.ResponseWriter) http.ResponseWriter { return flushingWriter{w} })
		server := httptest.NewUnstartedServer(wrap(there.Handler("/jobs", anybody)))
		server.Config.WriteTimeout = 2 * shortLease
		server.Start()
		defer server.Close()
		server.Client().Timeout = patience

		response, err := server.Client().Get(server.URL + "/jobs/job/events")
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		assert.Regexp(t, `(?s)^data: .*retry: 2000\n\n$`, string(body))
	}, endless)
}
