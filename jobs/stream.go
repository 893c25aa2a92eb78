package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

const (
	// finalEvent is the id of a job's last event. A browser reconnects with it.
	finalEvent = "end"
	// defaultStreamLife is the longest that one response lasts. The client then
	// reconnects, and so passes the checks of the app's middleware again.
	defaultStreamLife = 30 * time.Second
	// writeGrace is how long a slow client has to read a stream's last event.
	writeGrace = time.Minute
	// reconnectPause is also how often a client polls where no stream is possible.
	reconnectPause = 2 * time.Second
)

// Why a stream ends before its job does. The client is told, in a comment.
var (
	errUnavailable = errors.New("jobs are unavailable")
	errNotAllowed  = errors.New("the Authorizer did not allow the request again, without its context's values")
	errBuffered    = errors.New("a middleware's ResponseWriter has no Flush, so each response has one event")
	errTimeUp      = errors.New("this stream's time is up")
)

// stream is one response of server-sent events.
type stream struct {
	*handler
	w     http.ResponseWriter
	r     *http.Request
	id    string
	begun bool
}

func (h *handler) serveEvents(w http.ResponseWriter, r *http.Request, id string) error {
	if r.Header.Get("Last-Event-ID") == finalEvent {
		w.WriteHeader(http.StatusNoContent) // tells an EventSource to stop reconnecting
		return nil
	}
	s := &stream{handler: h, w: w, r: r, id: id}
	ctx, cancel := context.WithTimeout(r.Context(), s.life())
	defer cancel()
	defer context.AfterFunc(untilShutdown(serverOf(r)), cancel)()

	var cut error
	err := h.follow(ctx, id, func(status Status, changed bool) bool {
		cut = s.send(ctx, status, changed)
		return cut == nil && r.Method != http.MethodHead
	})
	switch {
	case !s.begun:
		return err
	case err == nil && cut == nil:
		return nil
	case ctx.Err() != nil:
		cut = errTimeUp
	case err != nil:
		h.settings.LogFailure(ctx, "follow a job", err)
		cut = errUnavailable
	case errors.Is(cut, errBuffered):
		h.warnBuffered.Do(func() { h.settings.LogFailure(ctx, "stream events", cut) })
	}
	askToReconnect(w, cut)
	return nil
}

// life lifts the server's WriteTimeout, and returns how long the stream may last.
// Where a middleware's writer does not allow that, the stream ends in good time.
func (s *stream) life() time.Duration {
	err := http.NewResponseController(s.w).SetWriteDeadline(time.Now().Add(s.streamLife + writeGrace))
	if server := serverOf(s.r); err != nil && server != nil && server.WriteTimeout > 0 {
		return min(s.streamLife, server.WriteTimeout/2)
	}
	return s.streamLife
}

// send writes an event, or with no change a comment, to keep proxies waiting. Its
// error is fit for the client to read.
func (s *stream) send(ctx context.Context, status Status, changed bool) error {
	if !s.begun {
		s.begun = true
		setStreamHeaders(s.w)
	} else if !s.stillAllowed(ctx) {
		return errNotAllowed
	}
	event := ":\n\n"
	if changed {
		// One line of JSON, so no text in it can start a field or an event.
		data, err := json.Marshal(status.Public())
		if err != nil {
			return errUnavailable
		}
		if event = "data: " + string(data) + "\n\n"; status.State.Final() {
			event = "id: " + finalEvent + "\n" + event
		}
	}
	if _, err := io.WriteString(s.w, event); err != nil {
		return errUnavailable
	}
	if status.State.Final() {
		return nil // the end of the response delivers it
	}
	return flush(s.w)
}

// stillAllowed asks the Authorizer again. The context's values are left out, since
// a session or a user that is kept there dates from when the stream opened.
//
// An Authorizer that needs those values says no, fails or panics. That only ends
// this response: the client reconnects, and the middleware makes them afresh.
func (s *stream) stillAllowed(ctx context.Context) bool {
	defer func() { _ = recover() }()
	allowed, err := s.authorize(s.r.Clone(withoutValues{ctx}), s.id)
	return allowed && err == nil
}

type withoutValues struct{ context.Context }

func (withoutValues) Value(any) any { return nil }

// flush returns errBuffered if what was written cannot reach the client before the
// response ends.
func flush(w http.ResponseWriter) error {
	switch w.(type) {
	case http.Flusher, interface{ FlushError() error }:
	default:
		if w.Header().Get("Content-Encoding") != "" {
			return errBuffered // a Flush found through Unwrap might miss the compressor
		}
	}
	switch err := http.NewResponseController(w).Flush(); {
	case errors.Is(err, http.ErrNotSupported):
		return errBuffered
	case err != nil:
		return errUnavailable
	}
	return nil
}

func setStreamHeaders(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no") // or nginx holds events back
}

// askToReconnect writes the last lines of a stream whose job may go on.
func askToReconnect(w http.ResponseWriter, why error) {
	_, _ = fmt.Fprintf(w, ": reconnect: %v\nretry: %d\n\n", why, reconnectPause.Milliseconds()) // fails only if the client has gone
}

// isEventSource reports whether r is from a client that reconnects when a stream
// ends, but gives up for good at any status other than 200.
func isEventSource(r *http.Request) bool {
	accepts := strings.ToLower(strings.Join(r.Header.Values("Accept"), ","))
	return strings.Contains(accepts, "text/event-stream") || r.Header.Get("Last-Event-ID") != ""
}
