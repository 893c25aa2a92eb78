package idempotency

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
)

// recorder is the handler's ResponseWriter. It holds the reply back until close,
// unless the handler flushes or writes more than can be kept.
type recorder struct {
	client http.ResponseWriter
	limit  int64

	outer  http.Header // as outer middleware left it
	header http.Header // the handler's
	final  http.Header // the handler's when it set the status
	status int
	body   []byte

	sending  bool // the client has been given the status
	lost     bool // the reply cannot be kept
	hijacked bool
}

func newRecorder(client http.ResponseWriter, limit int64) *recorder {
	return &recorder{client: client, limit: limit, outer: client.Header().Clone(), header: client.Header().Clone()}
}

func (r *recorder) Header() http.Header { return r.header }

// WriteHeader drops informational replies, which are only hints.
func (r *recorder) WriteHeader(status int) {
	if !validStatus(status) {
		panic(fmt.Sprintf("invalid WriteHeader code %d", status)) // as net/http would, but before it is saved
	}
	if r.status == 0 && (status >= http.StatusOK || status == http.StatusSwitchingProtocols) {
		r.status, r.final = status, r.header.Clone()
	}
}

// Write hides that the client has gone, so that the handler finishes the reply
// which a retry will get.
func (r *recorder) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if r.lost || int64(len(r.body)+len(p)) > r.limit {
		r.send()
		r.lost, r.body = true, nil
		return r.client.Write(p)
	}
	r.body = append(r.body, p...)
	if r.sending {
		_, _ = r.client.Write(p)
	}
	return len(p), nil
}

// Flush implements [http.Flusher].
func (r *recorder) Flush() {
	if !r.hijacked {
		r.send()
		_ = http.NewResponseController(r.client).Flush() // as in Write
	}
}

// Hijack implements [http.Hijacker].
func (r *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if r.status != 0 {
		r.send()
	}
	conn, buffer, err := http.NewResponseController(r.client).Hijack()
	if err == nil {
		r.hijacked, r.sending, r.lost = true, true, true
	}
	return conn, buffer, err
}

// Unwrap lets [http.ResponseController] set deadlines.
func (r *recorder) Unwrap() http.ResponseWriter { return r.client }

// send gives the client what was held back.
func (r *recorder) send() {
	if r.sending {
		return
	}
	r.sending = true
	r.WriteHeader(http.StatusOK)
	apply(r.client.Header(), changes(r.outer, r.final))
	r.client.WriteHeader(r.status)
	if len(r.body) > 0 {
		_, _ = r.client.Write(r.body) // as in Write
	}
}

// silent reports whether the handler has given no answer.
func (r *recorder) silent() bool { return r.status == 0 && !r.hijacked }

// reply returns what to save, once the handler has returned.
func (r *recorder) reply() *reply {
	if r.lost {
		return &reply{Lost: true}
	}
	r.WriteHeader(http.StatusOK)
	return &reply{Status: r.status, Header: replayable(changes(r.outer, r.final), r.final["Connection"]), Body: r.body}
}

// close sends the reply. Headers that were set after the status may be trailers.
func (r *recorder) close() {
	if !r.hijacked {
		r.send()
		apply(r.client.Header(), changes(r.final, r.header))
	}
}
