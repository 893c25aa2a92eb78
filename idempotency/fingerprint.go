package idempotency

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"
)

var (
	errBodyTooLarge = errors.New("idempotency: the request's body is too large")
	errBodyUnread   = errors.New("idempotency: the request's body could not be read")
	errBodyGone     = errors.New("idempotency: middleware in front has read the request's body, so a retry cannot be told " +
		"from another request; have it put the body back in r.Body, or put it behind this middleware")
	errBodyUnknown = errors.New("idempotency: this key has been used, and the body cannot be compared: it is empty, " +
		"or middleware in front has read it; send an empty body with Content-Length: 0")
)

// fingerprint tells a retry from another request with the same key.
type fingerprint struct {
	// content covers what the request says, however its form is encoded.
	content string
	// bytes covers what was left to read of the body. It is what the first format stored.
	bytes string
	// doubtful is set if the body may be empty only because it has been read: it has
	// a type, and no length to check.
	doubtful bool
}

// readBody returns what is left of a request's body.
func (k *Keys) readBody(w http.ResponseWriter, r *http.Request) (body []byte, err error) {
	if r.ContentLength > k.maxBody {
		err = &http.MaxBytesError{Limit: k.maxBody}
	} else if r.Body != nil {
		body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, k.maxBody))
	}
	var tooLarge *http.MaxBytesError
	switch {
	case errors.As(err, &tooLarge):
		return nil, fmt.Errorf("%w: the limit is %d bytes", errBodyTooLarge, tooLarge.Limit)
	case err != nil && !errors.Is(err, http.ErrBodyReadAfterClose): // a closed body has been read
		return nil, errBodyUnread
	}
	return body, nil
}

func fingerprintOf(r *http.Request, body []byte) (fingerprint, error) {
	method, path := []byte(r.Method), []byte(target(r))
	raw := digest(method, path, body)
	fields, err := formOf(r, body)
	if err != nil || len(fields) == 0 {
		doubtful := len(bytes.TrimSpace(body)) == 0 && r.ContentLength < 0 && r.Header.Get("Content-Type") != ""
		return fingerprint{content: raw, bytes: raw, doubtful: doubtful}, err
	}
	return fingerprint{content: digest(method, path, []byte("form"), fields.sum()), bytes: raw}, nil
}

// formOf returns the fields of a request, or none if its body is no form and so
// stands for itself.
func formOf(r *http.Request, body []byte) (form, error) {
	kind, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	// White space that is not the whole body is what a JSON decoder in front leaves.
	drained := len(bytes.TrimSpace(body)) == 0 && (len(body) == 0 || int64(len(body)) != r.ContentLength)
	switch {
	case r.MultipartForm != nil && len(r.MultipartForm.Value)+len(r.MultipartForm.File) > 0:
		return parsedUpload(r.MultipartForm)
	case drained && len(r.PostForm) > 0:
		return formValues(r.PostForm), nil
	case drained && r.ContentLength > 0:
		return nil, errBodyGone
	case strings.HasPrefix(kind, "multipart/"):
		return rawUpload(body, params["boundary"]), nil
	case kind == "application/x-www-form-urlencoded" && !json.Valid(body): // curl -d gives JSON this type
		if values, err := url.ParseQuery(string(body)); err == nil {
			return formValues(values), nil
		}
	}
	return form{}, nil
}

// target is the path and query that the client sent, before any StripPrefix.
func target(r *http.Request) string {
	if sent, err := url.ParseRequestURI(r.RequestURI); err == nil {
		return sent.RequestURI()
	}
	return r.URL.RequestURI()
}
