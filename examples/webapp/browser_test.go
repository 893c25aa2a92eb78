package main

import (
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/go-rod/rod/lib/proto"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const alice = "alice@example.com"

// startExport starts one that lasts longer than any test.
func (tab tab) startExport() {
	tab.MustElement("input[name=rows]").MustSelectAllText().MustInput(strconv.Itoa(maxRows))
	tab.click("Start export")
}

// waitForProgress returns once the tab has shown another event.
func (tab tab) waitForProgress() {
	tab.t.Helper()
	done := strings.Fields(tab.waitFor("#detail", "rows").MustText())[1]
	tab.waitFor("#detail", "^· (?!"+done+" )")
}

// latestExport returns the path of Alice's latest export.
func (c *chromium) latestExport() string {
	phone := newBrowser(c.t, c.site)
	phone.login(alice)
	return phone.latestExport()
}

func TestBrowserLogoutEverywhereSaysWhenItDidNothing(t *testing.T) {
	inChromium(t, func(c *chromium) {
		phone := newBrowser(t, c.site)
		phone.login(alice)
		stale := c.login(alice)
		other := c.open("/")
		other.click("Log out$")
		other.waitFor("button", "Get a login link")

		stale.MustActivate()
		stale.click("Log out everywhere")
		stale.waitFor("#problem", "nobody was logged out. Log in as alice")
		assert.True(t, phone.isLoggedIn())

		fresh := c.login(alice)
		fresh.click("Log out everywhere")
		fresh.waitFor("button", "Get a login link")
		assert.Empty(t, fresh.text("#problem"))
		assert.False(t, phone.isLoggedIn())
	})
}

func TestBrowserDoubleClickLogsIn(t *testing.T) {
	inChromium(t, func(c *chromium) {
		// The link is spent, and the answer is still on its way at the second click.
		spent, clicked := make(chan struct{}, 2), make(chan struct{})
		c.intercept("POST /login", func(w http.ResponseWriter, r *http.Request) {
			answer := httptest.NewRecorder()
			c.forward.ServeHTTP(answer, r)
			spent <- struct{}{}
			<-clicked
			maps.Copy(w.Header(), answer.Header())
			w.WriteHeader(answer.Code)
			_, _ = answer.Body.WriteTo(w)
		})
		tab := c.openLink(alice)
		tab.waitFor("button", "Log in as").MustHover()
		require.NoError(t, tab.Mouse.Click(proto.InputMouseButtonLeft, 1))
		<-spent
		err := tab.Mouse.Click(proto.InputMouseButtonLeft, 2)
		close(clicked)
		require.NoError(t, err)
		tab.waitFor("main", "Logged in as")
		assert.Empty(t, spent, "the form was sent twice")
	})
}

func TestBrowserFindsTheExportInANewTabAndAfterAReload(t *testing.T) {
	inChromium(t, func(c *chromium) {
		// The request to start arrives only after the reloaded page has found no export.
		sent, reloaded := make(chan struct{}), make(chan struct{})
		release := sync.OnceFunc(func() { close(reloaded) })
		defer release()
		c.intercept("POST /exports", func(w http.ResponseWriter, r *http.Request) {
			form, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(strings.NewReader(string(form)))
			close(sent)
			<-reloaded
			c.forward.ServeHTTP(w, r.WithContext(context.WithoutCancel(r.Context())))
		})
		first := c.login(alice)
		first.startExport()
		<-sent
		first.MustReload()
		first.waitFor("button:enabled", "Start export")
		release()
		first.waitFor("#state", "Running")

		second := c.open("/")
		second.waitFor("#state", "Running")
		second.waitFor("button:disabled", "Start export")
		second.click("Cancel")
		second.waitFor("#state", "Canceled")
		first.MustActivate()
		first.waitFor("#state", "Canceled")
	})
}

func TestBrowserStartsNoSecondExport(t *testing.T) {
	inChromium(t, func(c *chromium) {
		phone := newBrowser(t, c.site)
		phone.login(alice)
		// The tab has not yet heard of the export that the phone starts.
		restore := c.intercept("GET /exports/latest", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") })
		job, tab := phone.startExport("key", maxRows), c.login(alice)
		tab.startExport()
		tab.waitFor("#problem", "running already")
		restore()

		tab.click("Cancel")
		tab.waitFor("#state", "Canceled")
		assert.Equal(t, job, phone.latestExport())
		assert.Contains(t, phone.get(job).body, `"canceled"`)
	})
}

func TestBrowserKeepsTheMessageOfARefusedCancel(t *testing.T) {
	inChromium(t, func(c *chromium) {
		tab := c.login(alice)
		tab.startExport()
		tab.waitFor("#state", "Running")
		job, err := url.PathUnescape(c.latestExport())
		require.NoError(t, err)
		restore := c.intercept("POST "+job+"/cancel", func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "Too Many Requests", http.StatusTooManyRequests)
		})
		tab.click("Cancel")
		tab.waitFor("#problem", "not canceled")
		tab.waitForProgress()
		assert.Equal(t, "The export was not canceled. There were too many requests. Wait a minute.", tab.text("#problem"))

		restore()
		tab.click("Cancel")
		tab.waitFor("#state", "Canceled")
		assert.Empty(t, tab.text("#problem"))
	})
}

func TestBrowserShowsALostConnectionAndRecovers(t *testing.T) {
	inChromium(t, func(c *chromium) {
		tab := c.login(alice)
		tab.startExport()
		for _, outage := range []struct {
			message string
			answer  http.HandlerFunc
		}{
			{"connection to the site is lost", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }},
			{"connection to the site is lost", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }},
			{`could not answer \(error 502\)`, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }},
		} {
			tab.waitForProgress()
			restore := c.intercept("*", outage.answer)
			c.proxy.CloseClientConnections()
			tab.waitFor("#connection", outage.message)
			restore()
			tab.waitFor("#connection", "^$")
		}
		tab.waitForProgress()

		phone := newBrowser(t, c.site)
		phone.login(alice)
		phone.do(http.MethodPost, "/logout", url.Values{"everywhere": {alice}})
		tab.waitFor("#connection", "You have been logged out")
	})
}
