package jobs

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"

	"github.com/inkanstore/inkanstore"
)

// Authorizer says whether the request may see and cancel the job with that id.
// It is asked before the job is looked up.
//
// An open stream asks it again before each event, with a copy of the request whose
// context has no values, so that a session is read afresh. If it does not allow
// that copy, the response ends, and the client reconnects with a new request.
type Authorizer func(r *http.Request, id string) (allowed bool, err error)

type handler struct {
	*Manager
	authorize    Authorizer
	warnBuffered sync.Once
}

// Handler serves jobs under a path such as "/jobs":
//
//	GET  /jobs/{id}         the [Status.Public], as JSON
//	GET  /jobs/{id}/events  server-sent events: the same, now and after each change
//	POST /jobs/{id}/cancel  202; refused with 403 if a browser sends it from another origin
//
// A stream ends with its job, after 30 seconds, or when the server's Shutdown
// begins. A client reconnects until it gets a final state, as an EventSource does.
//
// A job that is unknown, or that authorize does not allow, is 404. An error from
// the store or from authorize is 503, except that an EventSource gets an empty
// stream, so that it tries again. Handler panics if authorize is nil.
func (m *Manager) Handler(path string, authorize Authorizer) http.Handler {
	if authorize == nil {
		panic("jobs: Handler needs an Authorizer")
	}
	h := &handler{Manager: m, authorize: authorize}
	job := strings.TrimSuffix("/"+strings.Trim(path, "/"), "/") + "/{id}"
	mux := http.NewServeMux()
	mux.Handle("GET "+job, h.guard(h.serveStatus, unavailable))
	mux.Handle("GET "+job+"/events", h.guard(h.serveEvents, eventsUnavailable))
	mux.Handle("POST "+job+"/cancel", m.origins.Handler(h.guard(h.serveCancel, unavailable)))
	return mux
}

// guard calls serve if the request is allowed. Serve returns an error only when it
// has written nothing.
func (h *handler) guard(serve func(http.ResponseWriter, *http.Request, string) error, fail http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		untilShutdown(serverOf(r)) // at once, since a hook that is added during Shutdown never runs
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		id := r.PathValue("id")
		allowed, err := h.authorize(r, id)
		switch {
		case err != nil:
		case allowed:
			err = serve(w, r, id)
		default:
			err = ErrNotFound
		}
		switch {
		case errors.Is(err, ErrNotFound), errors.Is(err, inkanstore.ErrInvalidKey):
			http.Error(w, "no such job", http.StatusNotFound)
		case err != nil:
			h.settings.LogFailure(r.Context(), "serve a request", err)
			fail(w, r)
		}
	}
}

func unavailable(w http.ResponseWriter, _ *http.Request) {
	http.Error(w, errUnavailable.Error(), http.StatusServiceUnavailable)
}

func eventsUnavailable(w http.ResponseWriter, r *http.Request) {
	if !isEventSource(r) {
		unavailable(w, r)
		return
	}
	setStreamHeaders(w)
	askToReconnect(w, errUnavailable)
}

func (h *handler) serveStatus(w http.ResponseWriter, r *http.Request, id string) error {
	status, err := h.Get(r.Context(), id)
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(status.Public()) // fails only if the client has gone
	}
	return err
}

func (h *handler) serveCancel(w http.ResponseWriter, r *http.Request, id string) error {
	err := h.Cancel(r.Context(), id)
	if err == nil {
		w.WriteHeader(http.StatusAccepted)
	}
	return err
}
