// Package admin is a web page for the people who run a job queue. It shows each
// queue and each job, and lets them retry, cancel and delete jobs.
package admin

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"html/template"
	"log/slog"
	"net/http"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/jobs"
)

//go:embed page.html style.css
var files embed.FS

var templates = template.Must(template.New("").Funcs(formats).ParseFS(files, "page.html"))

// Authorizer says whether a request may use the page. Whoever may GET it reads
// every job's arguments, result and errors. Only a POST changes a job.
type Authorizer func(r *http.Request) (allowed bool, err error)

// Option configures [Handler].
type Option func(*handler)

// WithLogger sets where failures of the database and of the [Authorizer] are
// logged. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(h *handler) { h.logger = logger } }

type handler struct {
	manager   *jobs.Manager
	authorize Authorizer
	logger    *slog.Logger
	origins   http.CrossOriginProtection
}

// Handler serves the page. Its links change only the URL's query, so it works at
// any one path, for GET and POST, also behind a proxy that rewrites paths.
//
// A request that authorize does not allow is 403, and so is a POST that a browser
// sends from another origin. Handler panics if manager or authorize is nil.
func Handler(manager *jobs.Manager, authorize Authorizer, opts ...Option) http.Handler {
	if manager == nil || authorize == nil {
		panic("admin: Handler needs a Manager and an Authorizer")
	}
	h := &handler{manager: manager, authorize: authorize}
	for _, opt := range opts {
		opt(h)
	}
	return h
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'")
	header.Set("Referrer-Policy", "same-origin") // under no-referrer, a form's own Origin is "null"
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	if err := h.serve(w, r); err != nil {
		h.fail(w, r, err)
	}
}

// serve returns an error only when it has written nothing.
func (h *handler) serve(w http.ResponseWriter, r *http.Request) error {
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	if reads && r.URL.RawQuery == "style.css" { // for anybody, since a refusal needs it too
		style, err := files.ReadFile("style.css")
		if err == nil {
			send(w, http.StatusOK, "text/css", style)
		}
		return err
	}
	switch allowed, err := h.authorize(r); {
	case err != nil:
		return err
	case !allowed:
		return refusal{http.StatusForbidden, "You are not allowed to do that. You may have to log in first."}
	case reads:
		return h.show(w, r)
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", "GET, HEAD, POST")
		return refusal{http.StatusMethodNotAllowed, "This page takes only GET and POST requests."}
	case h.origins.Check(r) != nil:
		return refusal{http.StatusForbidden, "The form came from another site, or a proxy changed its Host header. Nothing was changed."}
	}
	return h.act(w, r)
}

// refusal is an error that is meant for the reader.
type refusal struct {
	status int
	text   string
}

func (r refusal) Error() string { return r.text }

func (h *handler) fail(w http.ResponseWriter, r *http.Request, err error) {
	var why refusal
	switch {
	case errors.As(err, &why):
	case isUnknown(err):
		why = refusal{http.StatusNotFound, "There is no job with that id. It may have expired or been deleted."}
	case errors.Is(err, jobs.ErrInvalid):
		why = refusal{http.StatusBadRequest, "The address has a state, a name or a page that is not valid."}
	default:
		why = refusal{http.StatusServiceUnavailable, "Jobs are unavailable. The server's log has the cause."}
		if r.Context().Err() == nil {
			cmp.Or(h.logger, slog.Default()).ErrorContext(r.Context(), "jobs: the page failed", "error", err)
		}
	}
	if render(w, why.status, "problem", frame{Title: http.StatusText(why.status), Notice: why.text}) != nil {
		http.Error(w, why.text, why.status)
	}
}

func isUnknown(err error) bool {
	return errors.Is(err, jobs.ErrNotFound) || errors.Is(err, inkanstore.ErrInvalidKey)
}

func render(w http.ResponseWriter, status int, name string, data any) error {
	var html bytes.Buffer
	if err := templates.ExecuteTemplate(&html, name, data); err != nil {
		return err
	}
	send(w, status, "text/html", html.Bytes())
	return nil
}

func send(w http.ResponseWriter, status int, mediaType string, body []byte) {
	w.Header().Set("Content-Type", mediaType+"; charset=utf-8")
	w.WriteHeader(status)
	_, _ = w.Write(body) // fails only if the client has gone
}
