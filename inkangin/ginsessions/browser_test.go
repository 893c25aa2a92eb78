package ginsessions_test

import (
	"crypto/rand"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"strings"
)

// browser keeps one visitor's cookies. It panics, since an Example uses it too.
type browser struct {
	site   string
	client http.Client
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newBrowser(site *httptest.Server) *browser {
	return &browser{site.URL, http.Client{Transport: site.Client().Transport, Jar: must(cookiejar.New(nil))}}
}

type reply struct {
	StatusCode int
	cookies    []*http.Cookie
}

func (b *browser) post(path, form string) reply {
	r := must(http.NewRequest(http.MethodPost, b.site+path, strings.NewReader(form)))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	r.Header.Set("Idempotency-Key", rand.Text())
	response := must(b.client.Do(r)) //nolint:bodyclose // It is, on the next line.
	defer response.Body.Close()
	return reply{response.StatusCode, response.Cookies()}
}

func (b *browser) get(path string) string {
	response := must(b.client.Get(b.site + path)) //nolint:bodyclose // It is, on the next line.
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}
