package main

import (
	"bytes"
	"cmp"
	"embed"
	"html/template"
	"io"
	"net/http"
	"strings"
)

//go:embed page.html static
var files embed.FS

var pageTemplate = template.Must(template.ParseFS(files, "page.html"))

// page is the site's one page. With no field set, it asks for an address.
type page struct {
	User    string // who is logged in
	SentTo  string // who was just sent a link
	Confirm string // whose link was opened
	Token   string
	Problem string
	Failed  bool // there is only the Problem to show
}

// Admin reports whether to link to the page of everybody's jobs.
func (p page) Admin() bool { return p.User == adminUser }

// fail answers with a page that says what went wrong.
func fail(w http.ResponseWriter, status int, problem string) {
	if err := (page{Failed: true, Problem: problem}).render(w, status); err != nil {
		http.Error(w, problem, status)
	}
}

func (p page) render(w http.ResponseWriter, status int) error {
	var html bytes.Buffer
	if err := pageTemplate.Execute(&html, p); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = html.WriteTo(w) // fails only if the client has gone
	return nil
}

var reasons = map[int]string{
	http.StatusForbidden:        "That form came from another site, so it was refused.",
	http.StatusNotFound:         "There is no such page.",
	http.StatusMethodNotAllowed: "That address cannot be opened as a page.",
	http.StatusTooManyRequests:  "There were too many requests. Wait a minute.",
}

// explain puts a page in place of an error in plain text, if a person will see it.
// The router and the middleware answer so, and this is the one place that all pass.
func explain(response *http.Response) error {
	if response.StatusCode < 400 || !strings.HasPrefix(response.Header.Get("Content-Type"), "text/plain") ||
		!strings.Contains(response.Request.Header.Get("Accept"), "text/html") {
		return nil
	}
	var html bytes.Buffer
	if err := pageTemplate.Execute(&html, page{Failed: true, Problem: cmp.Or(reasons[response.StatusCode], unavailable)}); err != nil {
		return err
	}
	defer response.Body.Close()
	response.Body, response.ContentLength = io.NopCloser(&html), int64(html.Len())
	response.Header.Del("Content-Length")
	response.Header.Set("Content-Type", "text/html; charset=utf-8")
	return nil
}
