package jobs

import (
	"encoding/json"
	"strings"
)

// State is where a job stands. Every state but Running is final.
type State string

// The states of a job.
const (
	Running State = "running"
	// Succeeded is a job that returned no error, even if it was asked to stop.
	Succeeded State = "succeeded"
	// Failed is a job that returned an error, panicked, or lost its process.
	Failed State = "failed"
	// Canceled is a job that returned an error after it was asked to stop.
	Canceled State = "canceled"
)

// Progress is how far a job says it has come.
type Progress struct {
	// Done and Total are in a unit of the job's choice. A Total of 0 is unknown.
	Done  int64 `json:"done"`
	Total int64 `json:"total"`
	// Message is cut after 4 KiB.
	Message string `json:"message,omitempty"`
}

// Status describes a job. Its Error may hold secrets, so send users [Status.Public].
type Status struct {
	ID       string   `json:"id"`
	State    State    `json:"state"`
	Progress Progress `json:"progress"`
	// Result is the JSON of what a job that succeeded returned.
	Result json.RawMessage `json:"result,omitempty"`
	// Error says why a job failed, and is cut after 4 KiB.
	Error string `json:"error,omitempty"`
	// PublicError is the message that the job gave to [Public], if any.
	PublicError string `json:"-"`
}

const maxText = 4 << 10

// clip makes text fit to store and to send on many times: short, and valid UTF-8.
// An error may quote any bytes, and the job's end must be recorded all the same.
func clip(text string) string {
	if text = strings.ToValidUTF8(text, "\uFFFD"); len(text) <= maxText {
		return text
	}
	return strings.ToValidUTF8(text[:maxText], "") + "…"
}
