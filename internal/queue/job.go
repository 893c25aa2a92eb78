package queue

import (
	"encoding/hex"
	"encoding/json"
	"math"
	"strconv"
	"time"

	"github.com/inkanstore/inkanstore/internal/codec"
	"github.com/inkanstore/inkanstore/internal/engine"
)

const (
	// MaxPriority is the highest priority, and its negative the lowest.
	MaxPriority = 100
	// timeBits is how much of a ready job's turn is the time. Its priority is above that.
	timeBits = 48
	// maxFailures is how many attempts' errors a job keeps.
	maxFailures = 100
	// DiedText is the error of an attempt whose process lost its lease.
	DiedText = "the job's process stopped, or lost the database"
)

// Progress is how far a job says it has come.
type Progress struct {
	Done    int64  `json:"done"`
	Total   int64  `json:"total"`
	Message string `json:"message,omitempty"`
}

// Failure is an attempt that failed.
type Failure struct {
	Attempt int64  `json:"attempt"`
	At      int64  `json:"at"`
	Error   string `json:"error"`
	Public  string `json:"public,omitempty"`
}

// Notes is what a job has that no statement searches by.
type Notes struct {
	// LongID is an id that the row has only as its hash.
	LongID   string    `json:"id,omitempty"`
	Tick     int64     `json:"tick,omitempty"`
	Progress Progress  `json:"progress,omitzero"`
	Failures []Failure `json:"failures,omitempty"`
	Deaths   int64     `json:"deaths,omitempty"`
	// Suspect is set for a job that may be what kills its workers.
	Suspect bool `json:"suspect,omitempty"`
}

// Encode returns the notes as JSON that a column of any charset can hold.
func (n *Notes) Encode() []byte {
	raw, _ := json.Marshal(n)                // it has only numbers and strings
	raw, _ = codec.ToASCII(raw, math.MaxInt) // there is no limit to pass
	return raw
}

// Job is a row with its notes decoded.
type Job struct {
	engine.Job
	Noted Notes
}

func decode(row engine.Job) *Job {
	j := &Job{Job: row}
	if row.Notes != nil {
		_ = json.Unmarshal(row.Notes, &j.Noted) // notes that were spoilt by hand must not stop the job
	}
	return j
}

// FullID returns the id as the app knows it.
func (j *Job) FullID() string {
	if j.Noted.LongID != "" {
		return j.Noted.LongID
	}
	return j.ID
}

// Final reports whether the job has finished.
func (j *Job) Final() bool { return j.State > engine.JobRunning }

// Canceling reports whether the job runs, and has been asked to stop.
func (j *Job) Canceling() bool { return j.State == engine.JobRunning && j.Turn < 0 }

func (j *Job) expired() bool { return j.Final() && j.Finished+j.Retention <= j.Now }

// queued tells a job of the queue's from one that ran where it was started.
func (j *Job) queued() bool { return j.Kind != "" }

// claim is the place of the attempt that is running, whether or not it was asked to stop.
func (j *Job) claim() engine.Place {
	return engine.Place{Line: j.Line, Turn: max(j.Turn, -j.Turn), Seq: j.Seq}
}

// lineOf is the ready line of a kind. The next line has the kind's suspects.
func lineOf(scope int64, kind string) int64 { return Number(strconv.FormatInt(scope, 10), kind) }

func (j *Job) gate() int64 { return Number(strconv.FormatInt(j.Scope, 10), j.LimitKey) }

// admitted reports whether the job has a place under its key's limit.
func (j *Job) admitted() bool { return j.Gate > 0 && j.Gate%2 == 0 }

func markName(use string, scope int64, kind, key string) string {
	sum := digest(strconv.FormatInt(scope, 10), kind, key)
	return use + ":" + hex.EncodeToString(sum[:])
}

// makeReady puts the job where workers claim it.
func (j *Job) makeReady() {
	j.Line, j.Turn = lineOf(j.Scope, j.Kind), (MaxPriority-j.Priority)<<timeBits+j.Due
	if j.Noted.Suspect {
		j.Line++
	}
}

// wait has the job run after a pause. It keeps its place under a limit, if it has one.
func (j *Job) wait(pause time.Duration) {
	j.State, j.Due, j.Finished = engine.JobWaiting, j.Now+millis(max(pause, 0)), 0
	j.requeue()
}

func (j *Job) requeue() {
	if j.Line, j.Turn = engine.LineTimed, j.Due; j.Due <= j.Now && (j.LimitKey == "" || j.admitted()) {
		j.makeReady()
	}
}

// finish ends the job. If it has a concurrency key, the dispatcher passes that on.
func (j *Job) finish(state engine.JobState, retention int64) {
	j.State, j.Finished, j.Retention = state, j.Now, retention
	if j.LimitKey == "" {
		j.file()
		return
	}
	if j.Line, j.Turn = engine.LineReleasing, 0; !j.admitted() {
		j.Gate = 0
	}
}

// file puts a finished job in its last line, where its turn is when it expires.
func (j *Job) file() { j.Line, j.Turn, j.Gate = j.State, j.Finished+j.Retention, 0 }

func (j *Job) noteFailure(text, public string) {
	failures := append(j.Noted.Failures, Failure{Attempt: j.Attempts, At: j.Now, Error: text, Public: public}) //nolint:gocritic // It replaces them.
	j.Noted.Failures = failures[max(0, len(failures)-maxFailures):]
}

// spent reports whether the job is known to have no attempt left.
func (j *Job) spent() bool { return j.MaxAttempts > 0 && j.Attempts >= j.MaxAttempts }

// Ending is a way for an attempt to end.
type Ending int

// The endings.
const (
	Success Ending = iota
	// Mishap is a failure after which the job runs again, if it has attempts left.
	Mishap
	// Fatal is a failure for good.
	Fatal
	// Snooze and HandBack spend no attempt. A job that is handed back keeps its turn.
	Snooze
	HandBack
	// Death is the loss of the process's lease.
	Death
	// Overdrawn is a claim of a job whose attempts had all been spent on deaths.
	Overdrawn
)

// Verdict is how an attempt ended.
type Verdict struct {
	Ending        Ending
	Error, Public string
	// Pause is the time until the next attempt.
	Pause  time.Duration
	Result []byte
}

// settle applies a verdict to a running job. The retentions are in milliseconds.
func (j *Job) settle(v Verdict, retention, failedRetention int64) {
	canceled := j.Canceling()
	if !j.queued() && v.Ending == HandBack {
		v.Ending = Death
	}
	switch v.Ending {
	case Success:
		j.Output = v.Result
		j.finish(engine.JobSucceeded, retention)
		return
	case Snooze, HandBack, Overdrawn:
		j.Attempts--
	case Death:
		j.noteFailure(DiedText, "")
		j.Noted.Deaths++
		canceled = canceled && j.queued()
	case Mishap, Fatal:
		if !canceled {
			j.noteFailure(v.Error, v.Public)
		}
	}
	switch {
	case canceled:
		j.finish(engine.JobCanceled, retention)
	case v.Ending == Fatal || j.spent():
		j.finish(engine.JobFailed, failedRetention)
	case v.Ending == HandBack || v.Ending == Death:
		j.State = engine.JobWaiting
		j.requeue()
	default:
		j.wait(v.Pause)
	}
}
