package ratelimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/ratelimit"
)

const xff = "X-Forwarded-For"

func TestWhichClientIsCounted(t *testing.T) {
	p := start(t, testdb.SQLite(t), 1, time.Hour)
	for _, c := range []struct {
		name, peer, header string
		lines              []string
		want               string
	}{
		{"one proxy", "10.0.0.1:1", xff, []string{"192.0.2.1"}, "192.0.2.1"},
		{"a claim by the client", "10.0.0.1:1", xff, []string{"198.51.100.1, rubbish, 192.0.2.2"}, "192.0.2.2"},
		{"two proxies", "10.0.0.1:1", xff, []string{"192.0.2.3,10.0.0.2:80"}, "192.0.2.3"},
		{"several lines", "10.0.0.1:1", xff, []string{"198.51.100.1", "192.0.2.4", "10.0.0.2"}, "192.0.2.4"},
		{"a port, quotes and an empty element", "10.0.0.1:1", xff, []string{`"192.0.2.5:4711", `}, "192.0.2.5"},
		{"IPv6", "[::1]:1", xff, []string{"[2001:DB8::1]:80"}, "2001:db8::/64"},
		{"mapped addresses", "[::ffff:10.0.0.1]:1", xff, []string{"::ffff:192.0.2.6, ::ffff:10.0.0.2"}, "192.0.2.6"},
		{"a private client", "10.0.0.1:1", xff, []string{"198.51.100.1, 192.168.0.7"}, "192.168.0.7"},
		{"a client in the proxies' range", "10.0.0.1:1", xff, []string{"10.0.0.8, 10.0.0.2"}, "10.0.0.8"},
		{"a Unix socket", "@", xff, []string{"192.0.2.9"}, "192.0.2.9"},
		{"the proxy's own request", "10.0.0.10:1", xff, nil, "10.0.0.10"},
		{"a peer that is no proxy", "192.0.2.11:1", xff, []string{"198.51.100.1"}, "192.0.2.11"},
		{"Forwarded", "10.0.0.1:1", "forwarded", []string{`for="x, proto=https;For="[2001:db8:1::1]:80", for=10.0.0.2`}, "2001:db8:1::/64"},
		{"X-Real-IP", "10.0.0.1:1", "x-real-ip", []string{"192.0.2.12"}, "192.0.2.12"},
	} {
		t.Run(c.name, func(t *testing.T) {
			opts := []ratelimit.Option{ratelimit.WithTrustedProxies("10.0.0.0/24", " ::1")}
			var headers []string
			for _, line := range c.lines {
				headers = append(headers, c.header, line, "True-Client-IP", "198.51.100.1")
			}
			if c.header != xff {
				opts, headers = append(opts, ratelimit.WithProxyHeader(c.header)), append(headers, xff, "198.51.100.1")
			}
			require.Equal(t, http.StatusOK, get(p.Middleware(opts...)(hello), c.peer, headers...).Code)
			require.Zero(t, p.spend(c.want, 0).Remaining)
		})
	}
	p.expect("198.51.100.1", 0, true, 1)
}

func TestAnUnknownClientIs500UnlessItFailsOpen(t *testing.T) {
	p := start(t, testdb.SQLite(t), 1, time.Hour)
	check := func(fix, peer, header, value string, opts ...ratelimit.Option) {
		t.Helper()
		var logged []error
		opts = append(opts, logTo(&logged))
		closed := get(p.Middleware(opts...)(hello), peer, header, value)
		assert.Equal(t, http.StatusInternalServerError, closed.Code, "%s %s", peer, header)
		assert.Equal(t, "Internal Server Error\n", closed.Body.String())
		assert.Equal(t, "hello", get(p.Middleware(append(opts, ratelimit.WithFailOpen())...)(hello), peer, header, value).Body.String())
		require.Len(t, logged, 2)
		assert.ErrorIs(t, logged[1], ratelimit.ErrUnknownClient)
		assert.ErrorContains(t, logged[1], fix)
	}
	for _, peer := range []string{"127.0.0.1:1", "[::1]:1", "10.0.0.1:1", "[::ffff:172.16.0.1]:1", "[fd00::1]:1", "169.254.1.1:1", "100.64.0.1:1", "@"} {
		for _, header := range []string{xff, "forwarded", "X-Real-IP", "CF-Connecting-IP"} {
			check("WithTrustedProxies", peer, header, "192.0.2.1")
		}
	}
	trusted := ratelimit.WithTrustedProxies("10.0.0.1")
	check("WithProxyHeader", "10.0.0.1:1", "X-Real-IP", "192.0.2.1", trusted)
	check(`"unknown"`, "10.0.0.1:1", xff, "192.0.2.1, unknown", trusted)
	check("_hidden", "10.0.0.1:1", "Forwarded", "for=_hidden", trusted, ratelimit.WithProxyHeader("Forwarded"))
	require.Zero(t, p.calls.Load())
}

func TestALocalPeerIsTheClientWhenNothingIsAmbiguous(t *testing.T) {
	p := start(t, testdb.SQLite(t), 1, time.Hour)
	for i, c := range []struct {
		opt    ratelimit.Option
		header string
		logs   int
	}{
		{ratelimit.WithTimeout(0), "Accept", 0},
		{ratelimit.WithTrustedProxies(), xff, 0},
		{ratelimit.WithKey(func(r *http.Request) string { return r.RemoteAddr }), xff, 0},
		{ratelimit.WithTrustedProxies("10.9.9.9"), xff, 1},
	} {
		var logged []error
		handler, peer := p.Middleware(c.opt, logTo(&logged))(hello), fmt.Sprintf("10.0.0.%d:1", i)
		assert.Equal(t, http.StatusOK, get(handler, peer, c.header, "192.0.2.1").Code, i)
		assert.Equal(t, http.StatusTooManyRequests, get(handler, peer, c.header, "192.0.2.2").Code, i)
		assert.Len(t, logged, c.logs, i)
	}
}

func TestTheAppsKeySeesTheClientAndMayReadTheForm(t *testing.T) {
	p := start(t, testdb.SQLite(t), 1, time.Hour)
	handler := p.Middleware(
		ratelimit.WithKey(func(r *http.Request) string { return r.FormValue("user") + "@" + ratelimit.AddressKey(r.RemoteAddr) }),
		ratelimit.WithTrustedProxies("10.0.0.1"),
	)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.FormValue("user"), " ", r.RemoteAddr) }))
	r, w := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("user=alice")), httptest.NewRecorder()
	r.RemoteAddr, r.Header = "10.0.0.1:1", http.Header{xff: {"192.0.2.1"}, "Content-Type": {"application/x-www-form-urlencoded"}}
	handler.ServeHTTP(w, r)
	require.Equal(t, "alice 10.0.0.1:1", w.Body.String())
	p.expect("alice@192.0.2.1", 0, true, 0)
}

func TestVisitorsOfARealProxyHaveALimitEach(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		app := httptest.NewServer(start(t, dsn, 1, time.Hour).Middleware(ratelimit.WithTrustedProxies("127.0.0.1", "::1"))(hello))
		defer app.Close()
		target, err := url.Parse(app.URL)
		require.NoError(t, err)
		proxy := httputil.NewSingleHostReverseProxy(target)
		require.Equal(t, http.StatusOK, get(proxy, "192.0.2.1:1").Code)
		require.Equal(t, http.StatusOK, get(proxy, "192.0.2.2:1").Code)
		require.Equal(t, http.StatusTooManyRequests, get(proxy, "192.0.2.1:2", xff, "192.0.2.3").Code)
	})
}
