package idempotency

import (
	"errors"
	"net/http"
	"time"
)

var errUnreadable = errors.New("idempotency: the key's record cannot be read, so the request is not run")

// state is what became of an attempt that has left no reply.
type state string

const (
	// begun is an attempt that is running, or has died.
	begun state = ""
	// abandoned is one whose handler panicked, or gave up without a reply.
	abandoned state = "abandoned"
	// deferred is one whose handler asked for a retry.
	deferred state = "deferred"
)

// record is the stored form of a key. It is written without a reply before the
// handler runs, so that an attempt which leaves none is noticed.
type record struct {
	// Request is the request's fingerprint.
	Request string `json:"request"`
	// Owner is the attempt that wrote the record. The first format has none.
	Owner string `json:"owner,omitempty"`
	State state  `json:"state,omitempty"`
	Reply *reply `json:"reply,omitempty"`

	// FreeAt is set if the record is itself a claim, which lasts until the key has
	// this much of its TTL left. So the database's clock times it.
	FreeAt time.Duration `json:"free_at,omitempty"`
	// Token is -1 beside FreeAt. A process that knows only the first format would
	// overlook that claim. It expects an unsigned number here, so it answers 503.
	Token int64 `json:"attempt,omitempty"`
}

// check returns nil if the record is a sound one of this request.
func (r *record) check(request fingerprint) error {
	switch {
	case r.Request == "",
		r.State != begun && r.State != abandoned && r.State != deferred,
		r.Reply != nil && !r.Reply.Lost && !validStatus(r.Reply.Status):
		return errUnreadable
	case r.Owner == "" && r.Request == request.bytes:
		return nil
	case r.Request != request.content:
		return ErrMismatch
	case request.doubtful:
		return errBodyUnknown
	}
	return nil
}

// final returns the reply that a retry gets, or nil. The first format also kept
// replies that ask for a retry.
func (r *record) final() *reply {
	if r.Reply == nil || r.Owner != "" {
		return r.Reply
	}
	header := http.Header{}
	if apply(header, r.Reply.Header); asksForRetry(r.Reply.Status, header) {
		return nil
	}
	return r.Reply
}

// ended reports whether the attempt is known to be over.
func (r *record) ended() bool { return r.State != begun || r.Reply != nil }
