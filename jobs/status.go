package jobs

import (
	"encoding/json"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/queue"
)

// State is where a job stands.
type State string

// The states of a job.
const (
	// Scheduled is a queued job that is not due: it was delayed, has snoozed, or is to be retried.
	Scheduled State = "scheduled"
	// Waiting is a queued job that is due, and waits for a worker or for its [Limit].
	Waiting State = "waiting"
	// Running is a job whose function has not returned, even if it was asked to stop.
	Running State = "running"
	// Succeeded is a job that returned no error, even if it was asked to stop.
	Succeeded State = "succeeded"
	// Failed is a job that returned an error, panicked or lost its process, and is not retried.
	Failed State = "failed"
	// Canceled is a job that was asked to stop, and that had not begun or did not succeed.
	Canceled State = "canceled"
)

// Final reports whether a job in this state has finished.
func (s State) Final() bool { return s == Succeeded || s == Failed || s == Canceled }

// states has what is stored for each state.
var states = map[State]engine.JobState{
	Scheduled: engine.JobWaiting, Waiting: engine.JobWaiting, Running: engine.JobRunning,
	Succeeded: engine.JobSucceeded, Failed: engine.JobFailed, Canceled: engine.JobCanceled,
}

func stateOf(j *queue.Job) State {
	if j.State == engine.JobWaiting && j.Due > j.Now {
		return Scheduled
	}
	return []State{Waiting, Running, Succeeded, Failed, Canceled}[j.State-engine.JobWaiting]
}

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

func statusOf(j *queue.Job) Status {
	s := Status{ID: j.FullID(), State: stateOf(j), Progress: Progress(j.Noted.Progress), Result: j.Output}
	if failures := j.Noted.Failures; s.State == Failed && len(failures) > 0 {
		s.Error, s.PublicError = failures[len(failures)-1].Error, failures[len(failures)-1].Public
	}
	if s.State == Succeeded && s.Result == nil {
		s.Result = json.RawMessage("null")
	}
	return s
}

// Info is all that is known of a job. It is for the app's operators: arguments
// and errors may hold secrets.
type Info struct {
	Status
	// Kind and Queue are empty for a job from Start.
	Kind, Queue string
	Args        json.RawMessage
	Priority    int
	// Attempts is how many have begun. MaxAttempts is 0 while it is left to the
	// worker's [Define].
	Attempts, MaxAttempts int
	// UniqueKey and LimitKey are hashes if they were over 255 bytes long.
	UniqueKey, LimitKey string
	Limit               int
	// The times are on the database's clock, and zero if they have not come.
	// Started is that of the latest attempt.
	Enqueued, Due, Started, Finished time.Time
	// Canceling is set for a running job that has been asked to stop.
	Canceling bool
	// Errors has the last hundred attempts that failed, the oldest first.
	Errors []AttemptError
}

// AttemptError is an attempt that failed.
type AttemptError struct {
	Attempt int
	At      time.Time
	// Error is cut after 4 KiB.
	Error string
}

func infoOf(j *queue.Job) Info {
	info := Info{
		Status: statusOf(j), Kind: j.Kind, Queue: j.Queue, Args: j.Args, Priority: int(j.Priority),
		Attempts: int(j.Attempts), MaxAttempts: int(j.MaxAttempts), UniqueKey: j.UniqueKey, LimitKey: j.LimitKey, Limit: int(j.Limit),
		Enqueued: timeOf(j.Created), Due: timeOf(j.Due), Started: timeOf(j.Started), Finished: timeOf(j.Finished), Canceling: j.Canceling(),
	}
	if j.Kind == "" {
		info.Started = info.Enqueued
	}
	for _, f := range j.Noted.Failures {
		info.Errors = append(info.Errors, AttemptError{Attempt: int(f.Attempt), At: timeOf(f.At), Error: f.Error})
	}
	return info
}

func timeOf(millis int64) time.Time {
	if millis == 0 {
		return time.Time{}
	}
	return time.UnixMilli(millis).UTC()
}
