package idempotency

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// acceptsGzip reports whether a request's Accept-Encoding allows gzip.
func acceptsGzip(header http.Header) (accepts bool) {
	for item := range strings.SplitSeq(strings.ToLower(strings.Join(header.Values("Accept-Encoding"), ",")), ",") {
		coding, weight, weighted := strings.Cut(strings.Join(strings.Fields(item), ""), ";q=")
		q, _ := strconv.ParseFloat(weight, 64) // 0 if malformed, and plain text is always safe
		switch coding {
		case "gzip":
			return !weighted || q > 0
		case "*":
			accepts = !weighted || q > 0
		}
	}
	return accepts
}

// offeringOnlyGzip returns the request's header for the handler. Gzip is the one
// encoding that a replay can undo, so a compressor in there must choose no other.
func offeringOnlyGzip(header http.Header) http.Header {
	offer := "identity"
	if acceptsGzip(header) {
		offer = "gzip"
	}
	if header.Get("Accept-Encoding") != "" {
		header = header.Clone()
		header.Set("Accept-Encoding", offer)
	}
	return header
}

// encodedFor returns the reply in a form that the request's client can read.
func (r *reply) encodedFor(request http.Header) ([]change, io.Reader) {
	i := slices.IndexFunc(r.Header, func(c change) bool {
		return strings.EqualFold(c.Name, "Content-Encoding") && len(c.Values) == 1 && strings.EqualFold(string(c.Values[0]), "gzip")
	})
	if i >= 0 && !acceptsGzip(request) {
		if plain, err := gzip.NewReader(bytes.NewReader(r.Body)); err == nil {
			return slices.Concat(r.Header[:i], r.Header[i+1:]), plain
		}
	}
	return r.Header, bytes.NewReader(r.Body)
}
