package engine

import (
	"context"
	"time"

	"github.com/inkanstore/inkanstore/internal/run"
)

// JobsVersion is the number of the last migration of the jobs' tables.
const JobsVersion int64 = 1

// JobState is a job's state as it is stored.
type JobState = int64

// The states. The last three are final, and are also the numbers of their lines.
const (
	JobWaiting JobState = iota - 1
	JobRunning
	JobSucceeded
	JobFailed
	JobCanceled
)

// Each job stands in one line, and has a turn there. One index on those two
// serves every search, and none has to pass over the jobs of another line.
const (
	// LineReleasing has finished jobs whose concurrency key is yet to be passed on.
	LineReleasing int64 = iota + JobCanceled + 1
	// LineTimed has jobs that are not due, or that have yet to ask for their
	// concurrency key. Their turn is when they are due.
	LineTimed
	// LineBlocked has jobs that wait for their concurrency key.
	LineBlocked
	// From LineReady up, each kind has a line for the jobs that can run now.
	LineReady int64 = 8
	// From LineWorkers up, each process has a line for the jobs that it runs. Their
	// turn is the number of their claim, negated once they are asked to stop.
	LineWorkers int64 = 1 << 62
)

// Job is a row of the jobs table. Times are Unix milliseconds on the database's clock.
type Job struct {
	// Seq is in the order of enqueueing. Scope, which is even, stands for a prefix and a namespace.
	Seq, Scope int64
	State      JobState
	Line, Turn int64
	// Gate is the even number of the concurrency key while the job has a place
	// under its limit, one more while it waits for one, and else 0.
	Gate                                 int64
	ID, Queue, Kind, UniqueKey, LimitKey string
	Limit, Priority                      int64
	Attempts, MaxAttempts                int64
	Created, Due, Started, Finished      int64
	// Retention is how long the row lasts after Finished.
	Retention int64
	// Notes, Output (the result) and Args are JSON, or nil. Save leaves those that are nil as they are.
	Notes, Output, Args []byte
	// Now is when the row was read.
	Now int64
}

// Detail is how much of a job to read.
type Detail int

// From Bare to WithArgs, each has one more of a job's JSON columns than the last.
const (
	Bare Detail = iota
	WithNotes
	WithResult
	WithArgs
	// ToRun is only what an attempt needs: Seq, Line, Turn, ID, the two keys, the
	// two numbers of attempts, Notes and Args.
	ToRun
)

// NewJob is a job to insert.
type NewJob struct {
	Outcome
	Job
	// DueFromNow and TurnFromNow are 1 if the database's time is to be added to
	// that column, and else 0.
	DueFromNow, TurnFromNow int64
	// Chosen is set if the app chose the id, so that another job may have had it.
	Chosen bool
}

// Place is where a job stands.
type Place struct{ Line, Turn, Seq int64 }

// Share asks for the first Count jobs of a line, from a turn on.
type Share struct{ Line, From, Count int64 }

// Search asks for jobs by their place.
type Search struct {
	// The lines from First to Last are searched, up to MaxTurn.
	First, Last, MaxTurn int64
	// After, unless it is zero, is the place to go on from.
	After      Place
	Descending bool
	// Scope, unless it is 0, narrows the search, and brings in State and Filter.
	Scope  int64
	State  JobState
	Filter JobFilter
	Limit  int64
	Detail Detail
}

// JobFilter picks jobs by queue and kind, where those are not empty, and waiting
// ones by whether they are due.
type JobFilter struct {
	Queue, Kind string
	Early       bool
}

// JobCount is the jobs of one queue in one state. Early ones are not due.
type JobCount struct {
	Queue                  string
	State                  JobState
	All, Early, OldestWait int64
}

// Mark is a row of the jobs' second table: a unique key, a schedule's last tick,
// or the like.
type Mark struct {
	Name, JobID string
	Number      int64
	// Ahead is by how much Age has moved the clock on since the mark was made.
	Ahead int64
	Now   int64
}

// Jobs is the two tables of the job queue. Outside the caller's transaction, an
// operation on jobs passes over the rows that another transaction holds.
type Jobs interface {
	// InsertSQL is what logs and traces show for an insert.
	InsertSQL() string
	// Insert adds jobs whose ids are new.
	Insert(ctx context.Context, c run.Conn, jobs []*NewJob) error
	// Add adds a job and returns its Seq, or 0 if its id is taken.
	Add(ctx context.Context, c run.Conn, job *NewJob) (seq int64, err error)
	// Peek returns the places at the head of some lines, in no order, and the time.
	Peek(ctx context.Context, c run.Conn, shares []Share) (heads []Place, now int64, err error)
	// Claim moves jobs to a worker's line and a turn there, and counts an attempt for
	// each. It returns them as they were, as [ToRun] says.
	Claim(ctx context.Context, c run.Conn, shares []Share, worker, turn int64) ([]Job, error)
	// Succeed finishes the jobs that are still at those places, and returns their
	// Seqs. They all get the Retention of like, and its Notes and Output unless nil.
	Succeed(ctx context.Context, c run.Conn, places []Place, like *Job) ([]int64, error)

	// Find returns the job with an id, or none.
	Find(ctx context.Context, c run.Conn, scope int64, id string, detail Detail) ([]Job, error)
	// Read returns up to MaxList jobs, bare.
	Read(ctx context.Context, c run.Conn, seqs []int64) ([]Job, error)
	// Search returns jobs in the order of their places.
	Search(ctx context.Context, c run.Conn, s Search) ([]Job, error)
	// Workers returns the lines that have running jobs.
	Workers(ctx context.Context, c run.Conn) ([]int64, error)
	// AtGates is Peek for concurrency keys: those who have a place, and then those
	// who wait. A share's Line is the key's number, and a place's Line the job's Gate.
	AtGates(ctx context.Context, c run.Conn, shares []Share) ([]Place, error)
	// Count counts a scope's jobs that are failed or not finished.
	Count(ctx context.Context, c run.Conn, scope int64) ([]JobCount, error)
	// ReadMark returns a mark's JobID and Number, which are zero if there is no such mark.
	ReadMark(ctx context.Context, c run.Conn, name string) (Mark, error)
	// Rival returns the id of the unfinished job that has a new job's unique key, which is
	// that mark. It locks nothing, and returns "" where it could only read an old snapshot.
	Rival(ctx context.Context, c run.Conn, job *Job, mark string) (id string, err error)
	// Age moves every time back by d.
	Age(ctx context.Context, c run.Conn, d time.Duration) error

	// Tx runs fn in a transaction, in which it reads only what has committed. The
	// operations below need one.
	Tx(ctx context.Context, c run.Conn, fn func(context.Context, run.Conn) error) error
	// Lock locks and reads up to MaxList jobs.
	Lock(ctx context.Context, c run.Conn, seqs []int64, detail Detail) ([]Job, error)
	// Save writes what can change of locked jobs.
	Save(ctx context.Context, c run.Conn, jobs []Job) error
	// Remove deletes locked jobs.
	Remove(ctx context.Context, c run.Conn, seqs []int64) error
	// Unname frees a locked job's id, and ends its retention.
	Unname(ctx context.Context, c run.Conn, seq int64) error
	// TakeMark adds a mark unless its name is taken, and locks and returns the one that is there.
	TakeMark(ctx context.Context, c run.Conn, mark Mark) (Mark, error)
	// TryMark is TakeMark for a mark that the app's transactions may hold. It waits for one only if c may.
	TryMark(ctx context.Context, c run.Conn, mark Mark) (Mark, error)
	// SetMark changes a locked mark's number.
	SetMark(ctx context.Context, c run.Conn, name string, number int64) error
	// DropMarks deletes the marks that have those names and JobIDs. It returns the
	// names of those that it left, because another transaction holds them.
	DropMarks(ctx context.Context, c run.Conn, marks []Mark) (held []string, err error)
}
