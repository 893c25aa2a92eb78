package main

import (
	"bytes"
	"embed"
	"html/template"
	"net/http"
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
