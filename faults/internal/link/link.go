// Package link puts a toxiproxy between an app and its server.
package link

import (
	"strings"
	"testing"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/faults/internal/dialect"
	"github.com/inkanstore/inkanstore/faults/internal/local"
)

// Link is a network path that a test can break.
type Link struct {
	// DSN reaches the database through the link.
	DSN string

	t                 testing.TB
	dialect           dialect.Dialect
	proxy             *toxiproxy.Proxy
	requests, replies *valve
}

// New opens a link to the server in dsn, for as long as the test lasts.
func New(t testing.TB, dsn string) *Link {
	t.Helper()
	d, address := dialect.Of(dsn), local.Address(t)
	dsn, server, err := d.Redirect(dsn, address)
	require.NoError(t, err)
	api := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()) // never listens
	l := &Link{DSN: dsn, t: t, dialect: d, proxy: toxiproxy.NewProxy(api, d.Name, address, server)}
	l.requests, l.replies = l.addValve("upstream"), l.addValve("downstream")
	l.Mend()
	t.Cleanup(func() {
		l.Mend()
		l.Cut()
	})
	return l
}

func (l *Link) addValve(stream string) *valve {
	toxic, err := l.proxy.Toxics.AddToxicJson(strings.NewReader(`{"type": "valve", "stream": "` + stream + `"}`))
	require.NoError(l.t, err)
	return toxic.Toxic.(*valve)
}

// Cut closes every connection, and refuses new ones.
func (l *Link) Cut() { l.proxy.Stop() }

// Stall holds back all data, and the news that a connection was closed. Mend
// delivers it, so a statement may run long after its caller gave up.
func (l *Link) Stall() {
	l.requests.shut()
	l.replies.shut()
}

// LoseReplies asks lose about each of the server's replies. If it says so, the
// connection is closed instead. It is called by one goroutine at a time.
func (l *Link) LoseReplies(lose func() bool) {
	l.replies.loseIf(func([]byte) bool { return lose() })
}

// LoseNextReply loses the reply to the next statement that runs.
func (l *Link) LoseNextReply() {
	lost := false
	l.replies.loseIf(func(reply []byte) bool {
		if lost || l.dialect.OnlyPrepares(reply) {
			return false
		}
		lost = true
		return true
	})
}

// Harmed is how many pieces of data were held back or lost so far.
func (l *Link) Harmed() int64 { return l.requests.harmed.Load() + l.replies.harmed.Load() }

// Mend ends every fault.
func (l *Link) Mend() {
	l.t.Helper()
	l.requests.open()
	l.replies.open()
	l.Point(l.proxy.Upstream)
}

// Point sends the app to another server and drops its connections to the old
// one, as a router does after a failover.
func (l *Link) Point(address string) {
	l.t.Helper()
	require.NoError(l.t, l.proxy.Update(&toxiproxy.Proxy{Listen: l.proxy.Listen, Upstream: address, Enabled: true}))
}
