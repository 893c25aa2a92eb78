package ratelimit

import "net/http"

// refusal is a reply whose status is 429, where it would be 200, unless one is written.
type refusal struct {
	http.ResponseWriter
	begun bool
}

func (r *refusal) WriteHeader(status int) {
	r.begun = true
	r.ResponseWriter.WriteHeader(status)
}

func (r *refusal) Write(body []byte) (int, error) {
	r.begin()
	return r.ResponseWriter.Write(body)
}

func (r *refusal) begin() {
	if !r.begun {
		r.WriteHeader(http.StatusTooManyRequests)
	}
}
