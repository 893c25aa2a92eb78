package idempotency_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/idempotency"
)

func TestWhichHeadersAreReplayed(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		const longAgo = "Mon, 01 Jan 2001 00:00:00 GMT"
		inner := start(t, dsn).wrap(func(w http.ResponseWriter, r *http.Request) {
			h := w.Header()
			assert.Equal(t, "1", h.Get("Request-Id"))
			h.Set("Location", "/orders/1")
			h["Link"] = []string{"</a>", "</b>"}
			h.Set("Filename", "caf\xe9")
			h["Caf\xe9"] = []string{"not a name"}
			h.Set("Content-Encoding", "own") // the body is no use without it
			h.Add("Vary", "Accept")
			h.Set("Cache-Control", "private")
			h.Del("X-Frame-Options")
			h.Add("Set-Cookie", "session=1")
			h["set-cookie"] = []string{"lower=1"}
			h.Set("Date", longAgo)
			h.Add("RateLimit", `"inner";r=1`)
			h.Set("X-RateLimit-Remaining", "1")
			h.Set("Connection", "X-Hop, close")
			h.Set("X-Hop", "1")
			h.Set("Keep-Alive", "timeout=5")
			w.WriteHeader(http.StatusEarlyHints)
			created("done")(w, r)
			h.Set("Too-Late", "1")
			w.WriteHeader(http.StatusTeapot)
		})
		var requests atomic.Int64
		url := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			n := strconv.FormatInt(requests.Add(1), 10)
			for _, name := range []string{"Request-Id", "RateLimit", "Vary", "Cache-Control", "X-Frame-Options", "Set-Cookie"} {
				w.Header().Set(name, n)
			}
			inner.ServeHTTP(w, r)
		}))

		first, second := send(t.Context(), url), send(t.Context(), url)
		first.require(t, 201, "done", false)
		require.ElementsMatch(t, []string{"1", "session=1", "lower=1"}, first.header["Set-Cookie"])
		require.Equal(t, []string{"1", "Accept"}, first.header["Vary"])
		require.NotContains(t, first.header, "Too-Late")

		second.require(t, 201, "done", true)
		require.NotEqual(t, longAgo, second.header.Get("Date"))
		second.header.Del("Date")
		require.Equal(t, http.Header{
			"Idempotent-Replayed": {"true"}, "Content-Length": {"4"},
			"Location": {"/orders/1"}, "Link": {"</a>", "</b>"}, "Filename": {"caf\xe9"}, "Content-Encoding": {"own"},
			"Cache-Control": {"private"}, "Vary": {"2", "Accept"}, "Request-Id": {"2"}, "Ratelimit": {"2"}, "Set-Cookie": {"2"},
		}, second.header)
	})
}

func TestACookieSetOnTheOuterWriterIsKept(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn)
		url := listen(t, http.HandlerFunc(func(outer http.ResponseWriter, r *http.Request) {
			p.wrap(func(w http.ResponseWriter, _ *http.Request) {
				outer.Header().Add("Set-Cookie", "session=1")
				w.Header().Add("Set-Cookie", "theme=dark")
			}).ServeHTTP(outer, r)
		}))
		require.Equal(t, []string{"session=1", "theme=dark"}, send(t.Context(), url).header["Set-Cookie"])
	})
}

// shouting stands for compression: it changes the body, and says so at the last moment.
type shouting struct{ http.ResponseWriter }

func (s shouting) WriteHeader(status int) {
	s.Header().Set("Content-Encoding", "upper")
	s.ResponseWriter.WriteHeader(status)
}

func (s shouting) Write(p []byte) (int, error) {
	return io.WriteString(s.ResponseWriter, strings.ToUpper(string(p)))
}

func TestOuterEncodingIsNotSaved(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		inner := start(t, dsn).wrap(func(w http.ResponseWriter, r *http.Request) {
			created("done")(w, r)
			w.(http.Flusher).Flush()
		})
		encoded := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { inner.ServeHTTP(shouting{w}, r) }))
		send(t.Context(), encoded).require(t, 201, "DONE", false)
		send(t.Context(), encoded).require(t, 201, "DONE", true)
		plain := send(t.Context(), listen(t, inner))
		plain.require(t, 201, "done", true)
		require.NotContains(t, plain.header, "Content-Encoding")
	})
}

func TestBodies(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn)
		binary := make([]byte, 1<<20)
		rand.Read(binary)
		for name, c := range map[string]struct {
			handler http.HandlerFunc
			status  int
			body    string
		}{
			"nothing":          {func(http.ResponseWriter, *http.Request) {}, 200, ""},
			"no content":       {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(204) }, 204, ""},
			"sniffed":          {created("<html>"), 201, "<html>"},
			"binary, just fit": {created(string(binary)), 201, string(binary)},
		} {
			url := p.serve(c.handler)
			first, second := send(t.Context(), url, key(`"`+name+`"`)), send(t.Context(), url, key(`"`+name+`"`))
			first.require(t, c.status, c.body, false)
			second.require(t, c.status, c.body, true)
			require.Equal(t, first.header["Content-Type"], second.header["Content-Type"])
		}
	})
}

func TestAFlushReachesTheClientAndAllIsSaved(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		gate := newGate(t)
		url := start(t, dsn).serve(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Trailer", "Checksum")
			fmt.Fprint(w, "one")
			assert.NoError(t, http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Hour)))
			assert.NoError(t, http.NewResponseController(w).Flush())
			gate.wait(r.Context())
			fmt.Fprint(w, "two")
			w.Header().Set("Checksum", "42")
		})
		response, err := client.Do(request(t.Context(), url))
		require.NoError(t, err)
		defer response.Body.Close()
		_, err = io.ReadFull(response.Body, make([]byte, 3))
		require.NoError(t, err)
		close(gate.open)
		rest, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Equal(t, "two", string(rest))
		require.Equal(t, "42", response.Trailer.Get("Checksum"))
		send(t.Context(), url).require(t, 200, "onetwo", true)
	})
}

func TestAReplyThatCannotBeKeptIsSentAndNotRunAgain(t *testing.T) {
	huge := strings.Repeat("x", 13<<20) // over the store's limit once it is encoded
	for name, c := range map[string]struct {
		limit   int64
		handler http.HandlerFunc
		body    string
	}{
		"over the cap": {4, func(w http.ResponseWriter, r *http.Request) {
			created("123")(w, r)
			fmt.Fprint(w, "45")
			fmt.Fprint(w, "6")
		}, "123456"},
		"over the store's limit": {1 << 30, created(huge), huge},
		"hijacked": {1 << 20, func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
				fmt.Fprint(conn, "HTTP/1.1 201 Created\r\nContent-Length: 3\r\n\r\nraw")
				assert.NoError(t, conn.Close())
			}
		}, "raw"},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, dsn string) {
				p := start(t, dsn, idempotency.WithMaxReply(c.limit))
				url := p.serve(c.handler)
				send(t.Context(), url).require(t, 201, c.body, false)
				p.requireLogged("not kept")
				require.Equal(t, http.StatusGone, retry(t, url).status)
				p.requireRuns(1)
			})
		})
	}
}
