package main

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/launcher"
	"github.com/stretchr/testify/require"
)

// chromium is a real browser, which reaches the site through a proxy of the test's.
type chromium struct {
	t       *testing.T
	browser *rod.Browser
	site    string // the site itself
	proxy   *httptest.Server
	forward http.Handler
	rules   sync.Map // an http.HandlerFunc for a request such as "POST /login", or for "*"
}

// inChromium runs a test with a site and a browser of its own.
func inChromium(t *testing.T, test func(*chromium)) {
	program := os.Getenv("INKAN_TEST_BROWSER")
	if program == "" {
		t.Skip("no browser: set INKAN_TEST_BROWSER to the path of Chromium, as make test-all does")
	}
	site, stop := startSite(t)
	defer stop()
	c := &chromium{t: t, site: site}
	target, err := url.Parse(c.site)
	require.NoError(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	c.forward = forward
	c.proxy = httptest.NewServer(c)
	defer c.proxy.Close()

	process := launcher.New().Bin(program).Leakless(false).NoSandbox(os.Geteuid() == 0).
		Set("disable-gpu").Set("disable-quic").Set("disable-component-update").
		Set("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	address, err := process.Launch()
	require.NoError(t, err)
	defer process.Cleanup()
	defer process.Kill()
	c.browser = rod.New().ControlURL(address).Timeout(2 * time.Minute).WithPanic(func(err any) {
		require.FailNow(t, "the browser failed", "%v", err)
	}).MustConnect()
	test(c)
}

func (c *chromium) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for _, request := range []string{r.Method + " " + r.URL.Path, "*"} {
		if rule, ok := c.rules.Load(request); ok {
			rule.(http.HandlerFunc)(w, r)
			return
		}
	}
	c.forward.ServeHTTP(w, r)
}

// intercept answers such requests in place of the site, until restore is called.
func (c *chromium) intercept(request string, rule http.HandlerFunc) (restore func()) {
	c.rules.Store(request, rule)
	return func() { c.rules.Delete(request) }
}

type tab struct {
	*rod.Page
	t *testing.T
}

func (c *chromium) open(path string) tab {
	return tab{c.browser.MustPage(c.proxy.URL + path).MustWaitLoad(), c.t}
}

// openLink returns a tab that shows "Log in as".
func (c *chromium) openLink(email string) tab {
	tab := c.open("/")
	tab.MustElement("input[name=email]").MustInput(email)
	tab.click("Get a login link")
	tab.click("Open the login link")
	tab.waitFor("button", "Log in as")
	return tab
}

func (c *chromium) login(email string) tab {
	tab := c.openLink(email)
	tab.click("Log in as")
	tab.waitFor("main", "Logged in as")
	return tab
}

// waitFor returns an element that matches the selector, once its text matches the pattern.
func (tab tab) waitFor(selector, pattern string) *rod.Element {
	tab.t.Helper()
	element, err := tab.Timeout(30*time.Second).ElementR(selector, pattern)
	if err != nil {
		require.FailNow(tab.t, "no "+selector+" says "+pattern, "%v, and the page says:\n%s", err, tab.text("body"))
	}
	return element.CancelTimeout()
}

func (tab tab) click(label string) {
	tab.t.Helper()
	tab.waitFor("a, button:enabled", "^"+label).MustClick()
}

func (tab tab) text(selector string) string { return tab.MustElement(selector).MustText() }
