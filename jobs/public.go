package jobs

import (
	"cmp"
	"errors"
)

// privateText is what HTTP clients are told of a failure that is not public.
const privateText = "the job failed"

// Public returns an error whose message [Manager.Handler] may show. Cause, which
// may be nil, stays private, and so does any text that is wrapped around the error.
// Go callers get all of it, in [Status.Error].
func Public(message string, cause error) error { return &publicError{message, cause} }

type publicError struct {
	message string
	cause   error
}

func (e *publicError) Error() string {
	if e.cause == nil {
		return e.message
	}
	return e.message + ": " + e.cause.Error()
}

func (e *publicError) Unwrap() error { return e.cause }

// publicMessage returns what err marks as public, or "".
func publicMessage(err error) string {
	var public *publicError
	if errors.As(err, &public) {
		return public.message
	}
	return ""
}

// Public returns the status as [Manager.Handler] sends it. The Error of a job that
// failed is then its PublicError, or "the job failed" if it has none.
func (s Status) Public() Status {
	if s.State == Failed {
		s.Error = cmp.Or(s.PublicError, privateText)
	}
	return s
}
