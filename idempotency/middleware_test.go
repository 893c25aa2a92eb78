package idempotency_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/idempotency"
	"github.com/inkanstore/inkanstore/inkanstoretest"
)

func echo(w http.ResponseWriter, r *http.Request) {
	text, _ := io.ReadAll(r.Body)
	created(userOf(r)+":"+string(text))(w, r)
}

func TestARetryIsReplayedHoweverTheKeyIsSpelled(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		first, second := start(t, dsn), start(t, dsn)
		send(t.Context(), first.serve(echo), key("secret")).require(t, 201, "alice:order", false)
		url := second.serve(echo)
		for _, edits := range [][]edit{
			{key("secret")}, {key(`"secret"`)}, {key(`"secret";x=1`)}, {key("secret", `"secret"`)}, {key(), header("idempotency-KEY", " secret ")},
		} {
			send(t.Context(), url, edits...).require(t, 201, "alice:order", true)
		}
		second.requireRuns(0)

		var rows []inkanstore.StoreEntry
		require.NoError(t, first.db.Find(&rows).Error)
		require.Len(t, rows, 1)
		require.NotContains(t, fmt.Sprint(rows), "secret")
	})
}

func TestKey(t *testing.T) {
	longest := strings.Repeat("x", 255)
	for value, want := range map[string]string{
		"k": "k", `"k"`: "k", " K\t": "K", "a b;c=d": "a b;c=d", `a\b`: `a\b`, `"a\\b"`: `a\b`, `"a,\"b\""`: `a,"b"`,
		`"b";x=1`: "b", `"b"; x;y="a,b";z=%"%c3%a0"`: "b", `"b;x=1"`: "b;x=1", "b;x=1": "b;x=1", "007": "007", ":YQ==:": ":YQ==:",
		`"` + longest + `";x="` + longest + longest + `"`: longest, "@": "@", "-": "-", "%": "%",
		longest: longest, `"` + longest + `"`: longest, `"` + strings.Repeat(`\\`, 255) + `"`: strings.Repeat(`\`, 255),
	} {
		got, err := idempotency.Key(request(t.Context(), "/", key(value)))
		assert.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, values := range [][]string{
		{""}, {`""`}, {`"`}, {`"k`}, {`k"`}, {`"k\"`}, {`"k\n"`}, {`"k"x`}, {`"k";`}, {`"k";x=@`}, {`"";x=1`}, {"k, k"}, {`"k", "k"`}, {"é"}, {`"é"`}, {"a\x00"}, {"\"k\"\n"},
		{longest + "x"}, {`"` + longest + `x"`}, {strings.Repeat("é", 255)}, {strings.Repeat(longest, 1000)}, {"a", "b"}, {"a", ""},
	} {
		got, err := idempotency.Key(request(t.Context(), "/", key(values...)))
		assert.ErrorIs(t, err, idempotency.ErrInvalidKey, "%.20q", values)
		assert.Empty(t, got)
	}
}

func TestRefusals(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, idempotency.WithMaxBody(5), idempotency.WithRequiredKey())
		mux := http.NewServeMux()
		mux.Handle("/v1/", http.StripPrefix("/v1", p.wrap(echo)))
		mux.Handle("/v2/", http.StripPrefix("/v2", p.wrap(echo)))
		url := listen(t, mux)
		const path = "/v1/a?q=1"
		send(t.Context(), url+path).require(t, 201, "alice:order", false)

		for name, c := range map[string]struct {
			path string
			edit edit
			want int
		}{
			"another method":         {path, method("PUT"), 422},
			"another path":           {"/v1/b?q=1", key("k"), 422},
			"another mount":          {"/v2/a?q=1", key("k"), 422},
			"another query":          {"/v1/a?q=2", key("k"), 422},
			"another body":           {path, body("other"), 422},
			"query moved from body":  {path + "o", body("rder"), 422},
			"a body over the cap":    {path, body("orders"), 413},
			"no key":                 {path, key(), 400},
			"two keys":               {path, key("a", "b"), 400},
			"a key that is too long": {path, key(strings.Repeat("<script>", 32)), 400},
			"no caller":              {path, header("User"), 403},
		} {
			got := send(t.Context(), url+c.path, c.edit)
			assert.Equal(t, c.want, got.status, name)
			assert.NotContains(t, got.body, "<script>")
		}

		// A length over the cap is refused unread, and a broken body does not run.
		for length, want := range map[int64]int{6: 413, 5: 400} {
			w, r := httptest.NewRecorder(), request(t.Context(), url+path, key("new"))
			r.Body, r.ContentLength = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF)), length
			mux.ServeHTTP(w, r)
			assert.Equal(t, want, w.Code)
		}
		p.requireRuns(1)
		send(t.Context(), url+path, body("order")).require(t, 201, "alice:order", true)
	})
}

func TestWhatPassesThrough(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, idempotency.WithMaxBody(1))
		url := p.serve(echo)
		for range 2 {
			send(t.Context(), url, key(), header("User")).require(t, 201, ":order", false)
			send(t.Context(), url, method("GET")).require(t, 201, "alice:order", false)
		}
		p.requireRuns(4)
	})
}

func TestNobodyGetsAnothersReply(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		url := start(t, dsn).serve(echo)
		for _, replayed := range []bool{false, true} {
			for user, k := range map[string]string{"alice": "k", "Alice": "k", "bob": "k", "a": "b:c", "a:b": "c", "a\xff": "k", "a\xfe": "k"} {
				send(t.Context(), url, header("User", user), key(k)).require(t, 201, user+":order", replayed)
			}
		}
	})
}

func TestAReplyIsKept24Hours(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		for retention, p := range map[time.Duration]*process{
			24 * time.Hour: start(t, dsn), time.Hour: start(t, dsn, idempotency.WithRetention(time.Hour)),
		} {
			url, k := p.serve(echo), key(retention.String())
			send(t.Context(), url, k).require(t, 201, "alice:order", false)
			inkanstoretest.Advance(t, p.db, retention-5*time.Minute)
			send(t.Context(), url, k).require(t, 201, "alice:order", true)
			inkanstoretest.Advance(t, p.db, 5*time.Minute)
			send(t.Context(), url, k, body("other")).require(t, 201, "alice:other", false)
			require.Empty(t, p.logged)
		}
	})
}

func TestAnErrorIsReplayedUnlessTheHandlerSaysToForgetIt(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn)
		url := p.serve(func(w http.ResponseWriter, r *http.Request) {
			assert.False(t, idempotency.Interrupted(r.Context()))
			if p.runs.Load() == 1 {
				idempotency.Forget(r.Context())
			}
			http.Error(w, fmt.Sprint("run ", p.runs.Load()), http.StatusBadGateway)
		})
		send(t.Context(), url).require(t, 502, "run 1\n", false)
		send(t.Context(), url).require(t, 502, "run 2\n", false)
		send(t.Context(), url).require(t, 502, "run 2\n", true)
		require.Empty(t, p.logged)

		idempotency.Forget(t.Context())
		require.False(t, idempotency.Interrupted(t.Context()))
	})
}

func TestAReplyThatAsksForARetryIsNotFinal(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, idempotency.WithMaxReply(20))
		url := p.serve(tellsIfInterrupted)
		for name, c := range map[string]struct {
			handler http.HandlerFunc
			final   bool
		}{
			"503": {later(503), false},
			"429": {later(429), false},
			"in lower case, flushed and too large to keep": {func(w http.ResponseWriter, _ *http.Request) {
				w.Header()["retry-after"] = []string{"Fri, 31 Dec 2100 23:59:59 GMT"}
				w.WriteHeader(503)
				w.(http.Flusher).Flush()
				fmt.Fprint(w, strings.Repeat("x", 30))
			}, false},
			"202":                {later(202), true},
			"500":                {later(500), true},
			"503 with no header": {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(503) }, true},
		} {
			k, busy := key(`"`+name+`"`), p.serve(c.handler)
			first := send(t.Context(), busy, k)
			send(t.Context(), busy, k).require(t, first.status, first.body, c.final)
			require.Equal(t, http.StatusUnprocessableEntity, send(t.Context(), url, k, body("other")).status, name)
			if !c.final {
				send(t.Context(), url, k).require(t, 201, "interrupted: true", false)
				send(t.Context(), url, k).require(t, 201, "interrupted: true", true)
			}
		}
		require.Empty(t, p.logged)
	})
}

func TestForgetDoesNotHideAnEarlierAttempt(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn)
		send(t.Context(), p.serve(later(503))).require(t, 503, "later", false)
		send(t.Context(), p.serve(func(_ http.ResponseWriter, r *http.Request) { idempotency.Forget(r.Context()) })).require(t, 200, "", false)
		send(t.Context(), p.serve(tellsIfInterrupted)).require(t, 201, "interrupted: true", false)
	})
}

func TestMountedTwiceItRunsOnce(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn)
		url := listen(t, p.keys.Middleware(userOf)(p.wrap(echo)))
		send(t.Context(), url).require(t, 201, "alice:order", false)
		send(t.Context(), url).require(t, 201, "alice:order", true)
	})
}

func TestAHandlerThatTimesOutHasNotSaid200(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn)
		inner := p.wrap(giveUp)
		send(t.Context(), listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
			defer cancel()
			inner.ServeHTTP(w, r.WithContext(ctx))
			w.WriteHeader(http.StatusGatewayTimeout)
		}))).require(t, 504, "", false)
		send(t.Context(), p.serve(tellsIfInterrupted)).require(t, 201, "interrupted: true", false)
	})
}

func TestTheHandlerKeepsTheRequestsValuesAndDeadline(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		type name struct{}
		deadline := time.Now().Add(time.Hour)
		ctx, cancel := context.WithDeadline(context.WithValue(t.Context(), name{}, "value"), deadline)
		defer cancel()
		p := start(t, dsn)
		p.wrap(func(_ http.ResponseWriter, r *http.Request) {
			got, _ := r.Context().Deadline()
			require.Equal(t, deadline, got)
			require.Equal(t, "value", r.Context().Value(name{}))
		}).ServeHTTP(httptest.NewRecorder(), request(ctx, "/"))
		p.requireRuns(1)
	})
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	_, err := idempotency.New(nil)
	require.ErrorContains(t, err, "store")
	for want, opt := range map[string]idempotency.Option{
		"WithRetention": idempotency.WithRetention(0), "WithClaimTTL": idempotency.WithClaimTTL(30),
		"WithMaxBody": idempotency.WithMaxBody(-1), "WithMaxReply": idempotency.WithMaxReply(-1), "WithErrorLog": idempotency.WithErrorLog(nil),
	} {
		_, err := idempotency.New(inkanstore.From(nil), opt)
		assert.ErrorContains(t, err, want)
	}
	keys, err := idempotency.New(inkanstore.From(nil))
	require.NoError(t, err)
	require.Panics(t, func() { keys.Middleware(nil) })
}
