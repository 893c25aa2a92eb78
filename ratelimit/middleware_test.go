package ratelimit_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/inkanstoretest"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/ratelimit"
)

var hello = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })

// get sends a request from a peer, with headers as pairs of name and value.
func get(handler http.Handler, peer string, headers ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = peer
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, r)
	return w
}

func logTo(logged *[]error) ratelimit.Option {
	return ratelimit.WithErrorLog(func(_ context.Context, err error) { *logged = append(*logged, err) })
}

func TestHeadersAnd429(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, 2, time.Hour)
		handler := p.Middleware()(hello)

		first := get(handler, "192.0.2.1:1")
		require.Equal(t, "hello", first.Body.String())
		require.Equal(t, `"api";q=2;w=3600`, first.Header().Get("RateLimit-Policy"))
		require.Regexp(t, `^"api";r=1;t=(3600|35\d\d)$`, first.Header().Get("RateLimit"))
		require.Empty(t, first.Header().Get("Retry-After"))

		require.Equal(t, http.StatusOK, get(handler, "192.0.2.1:2").Code)
		inkanstoretest.Advance(t, p.db, 50*time.Minute)
		refused := get(handler, "192.0.2.1:3")
		require.Equal(t, http.StatusTooManyRequests, refused.Code)
		require.NotContains(t, refused.Body.String(), "hello")
		wait := refused.Header().Get("Retry-After")
		require.Regexp(t, `^(600|5\d\d)$`, wait)
		require.Equal(t, `"api";r=0;t=`+wait, refused.Header().Get("RateLimit"))
		require.Equal(t, `"api";q=2;w=3600`, refused.Header().Get("RateLimit-Policy"))
	})
}

func TestStackedPoliciesAreListedAsStrings(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, 5, time.Hour)
		inner, err := ratelimit.New(inkanstore.From(p.db), `a "b";q=9, \c`, 3, 1500*time.Millisecond)
		require.NoError(t, err)
		header := get(p.Middleware()(inner.Middleware()(hello)), "192.0.2.1:1").Header()
		require.Equal(t, []string{`"api";q=5;w=3600`, `"a \"b\";q=9, \\c";q=3;w=2`}, header.Values("RateLimit-Policy"))
		require.Len(t, header.Values("RateLimit"), 2)
	})
}

func TestTheDefaultKeyIsThePeerAndNoHeader(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		handler := start(t, dsn, 1, time.Hour).Middleware()(hello)
		for i, c := range []struct {
			peer string
			want int
		}{
			{"192.0.2.1:1", 200}, {"192.0.2.1:2", 429}, {"[::ffff:192.0.2.1]:3", 429}, {"[::ffff:192.0.2.2]:3", 200},
			{"[2001:db8:0:1::1]:1", 200}, {"[2001:db8:0:1:ffff::2]:1", 429}, {"[2001:db8:0:2::1]:1", 200},
		} {
			claimed := "198.51.100." + strconv.Itoa(i)
			reply := get(handler, c.peer, "X-Forwarded-For", claimed, "X-Real-IP", claimed, "Forwarded", "for="+claimed)
			assert.Equal(t, c.want, reply.Code, c.peer)
		}
	})
}

func TestAddressKey(t *testing.T) {
	for want, addresses := range map[string][]string{
		"192.0.2.1": {"192.0.2.1", " 192.0.2.1 ", "192.0.2.1:80", "::ffff:192.0.2.1", "[::ffff:c000:201]:80",
			"::192.0.2.1", "::ffff:0:192.0.2.1", "[64:ff9b::c000:201]:80", "2001:0:4136:e378:8000:63bf:3fff:fdfe"},
		"2001:db8:0:1::/64": {"2001:db8:0:1::1", "[2001:DB8:0:1:a:b:c:d]", "[2001:0db8:0000:0001::80]:80"},
		"fe80::1%eth0":      {"fe80::1%eth0", "[FE80::1%eth0]:80"},
		"fd00::1":           {"[fd00:0::1]:80"},
		"::1":               {"[::1]:80"},
		"@":                 {"@"},
		"pipe":              {"pipe", "pipe:1"},
		"":                  {""},
	} {
		for _, address := range addresses {
			assert.Equal(t, want, ratelimit.AddressKey(address), address)
		}
	}
}

func TestDifferentClientsHaveDifferentKeys(t *testing.T) {
	for _, prefix := range []string{"::", "::ffff:", "::ffff:0:", "64:ff9b::", "64:ff9b:1::", "2001:0:4136:e378::", "fd00::", "fe80::"} {
		assert.NotEqual(t, ratelimit.AddressKey(prefix+"192.0.2.1"), ratelimit.AddressKey(prefix+"192.0.2.2"), prefix)
	}
}

func TestAnInvalidOptionIsLoggedAtOnceAndNeverFailsOpen(t *testing.T) {
	p := start(t, testdb.SQLite(t), 5, time.Hour)
	for want, opt := range map[string]ratelimit.Option{
		"proxy.internal":           ratelimit.WithTrustedProxies("10.0.0.1", "proxy.internal"),
		"10.0.0.0/33":              ratelimit.WithTrustedProxies("10.0.0.0/33"),
		"list only the proxies":    ratelimit.WithTrustedProxies("0.0.0.0/0"),
		"needs WithTrustedProxies": ratelimit.WithProxyHeader("X-Real-IP"),
		"WithTimeout(5ns)":         ratelimit.WithTimeout(5),
		"WithKey":                  ratelimit.WithKey(nil),
		"WithCost":                 ratelimit.WithCost(nil),
		"WithLimit":                ratelimit.WithLimit(nil),
		"WithRefusal":              ratelimit.WithRefusal(nil),
		"WithErrorLog":             ratelimit.WithErrorLog(nil),
	} {
		var logged []error
		handler := p.Middleware(logTo(&logged), opt, ratelimit.WithFailOpen())(hello)
		require.Len(t, logged, 1, want)
		assert.ErrorContains(t, logged[0], want)
		assert.Equal(t, http.StatusInternalServerError, get(handler, "192.0.2.1:1").Code, want)
	}
}

func TestBehindOtherMiddleware(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, 1, time.Hour)
		var logged []error
		limited := p.Middleware(logTo(&logged), ratelimit.WithFailOpen())(hello)

		t.Run("one that lets caches keep the page", func(t *testing.T) {
			cached := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Cache-Control", "public, max-age=600")
				limited.ServeHTTP(w, r)
			})
			require.Equal(t, "public, max-age=600", get(cached, "192.0.2.1:1").Header().Get("Cache-Control"))
			require.Equal(t, "no-store", get(cached, "192.0.2.1:1").Header().Get("Cache-Control"))
		})
		t.Run("a timeout that a slow client has used up", func(t *testing.T) {
			late := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				ctx, cancel := context.WithTimeout(r.Context(), 0)
				defer cancel()
				limited.ServeHTTP(w, r.WithContext(ctx))
			})
			require.Equal(t, http.StatusServiceUnavailable, get(late, "192.0.2.2:1").Code)
			require.ErrorIs(t, logged[0], context.DeadlineExceeded)
		})
		t.Run("http.TimeoutHandler", func(t *testing.T) {
			timed := http.TimeoutHandler(limited, time.Hour, "")
			require.NotEmpty(t, get(timed, "192.0.2.3:1").Header().Get("RateLimit"))
			require.Equal(t, http.StatusTooManyRequests, get(timed, "192.0.2.3:1").Code)
		})
		t.Run("one that puts the client in RemoteAddr", func(t *testing.T) {
			direct := p.Middleware(ratelimit.WithTrustedProxies())(hello)
			for _, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
				for _, client := range []string{"192.0.2.4", "2001:db8::4", "10.0.0.4"} {
					require.Equal(t, want, get(direct, client, "X-Forwarded-For", client).Code)
				}
			}
		})
	})
}

func TestTheAppsKeyAndCostCannotMakeItFailOpen(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		var logged []error
		handler := start(t, dsn, 5, time.Hour).Middleware(
			ratelimit.WithFailOpen(), logTo(&logged),
			ratelimit.WithKey(func(r *http.Request) string { return r.Header.Get("User") }),
			ratelimit.WithCost(func(r *http.Request) int64 {
				cost, _ := strconv.ParseInt(r.Header.Get("Cost"), 10, 64)
				return cost
			}),
		)(hello)
		for _, c := range []struct {
			user, cost string
			want       int
		}{{"\xff", "5", 200}, {"\xff", "1", 429}, {"\xff", "0", 200}, {"b", "6", 429}, {"b", "-1", 500}, {"b", "5", 200}} {
			assert.Equal(t, c.want, get(handler, "192.0.2.1:1", "User", c.user, "Cost", c.cost).Code, c)
		}
		require.Equal(t, []error{ratelimit.ErrInvalidCost}, logged)

		gone, hangUp := context.WithCancel(t.Context())
		hangUp()
		r, w := httptest.NewRequestWithContext(gone, http.MethodGet, "/", nil), httptest.NewRecorder()
		r.Header.Set("User", "b")
		r.Header.Set("Cost", "1")
		handler.ServeHTTP(w, r)
		require.NotContains(t, w.Body.String(), "hello")
	})
}

func TestAStoreFailureIs503UnlessItFailsOpen(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, 5, time.Hour)
		check := func(timeout time.Duration) {
			var logged []error
			closed := get(p.Middleware(logTo(&logged), ratelimit.WithTimeout(timeout))(hello), "192.0.2.1:1")
			require.Equal(t, http.StatusServiceUnavailable, closed.Code)
			require.Equal(t, "Service Unavailable\n", closed.Body.String())
			require.Equal(t, "1", closed.Header().Get("Retry-After"))

			open := get(p.Middleware(logTo(&logged), ratelimit.WithTimeout(timeout), ratelimit.WithFailOpen())(hello), "192.0.2.1:1")
			require.Equal(t, "hello", open.Body.String())
			require.Empty(t, open.Header().Get("RateLimit"))
			require.Len(t, logged, 2)
		}

		p.spend("192.0.2.1", 1)
		stall := p.db.Begin()
		defer stall.Rollback()
		require.NoError(t, stall.Exec("UPDATE inkan_store SET v = '2'").Error)
		check(50 * time.Millisecond)
		require.NoError(t, stall.Rollback().Error)

		require.NoError(t, p.db.Exec("DROP TABLE inkan_store").Error)
		check(0)
	})
}
