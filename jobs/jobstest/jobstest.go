// Package jobstest helps to test code that enqueues jobs.
//
// Make the Manager on inkanstoretest.NewSQLite. [Enqueued] shows what the code has
// enqueued, [RunDue] runs it, and inkanstoretest.Advance passes the time until a
// delayed job or a retry is due.
package jobstest

import (
	"slices"
	"testing"

	"github.com/inkanstore/inkanstore/internal/codec"
	"github.com/inkanstore/inkanstore/jobs"
)

// Enqueued returns the arguments of a kind's jobs that have yet to run: those that
// are due in the order in which they would run, and then the others, soonest first.
func Enqueued[T any](t testing.TB, m *jobs.Manager, kind *jobs.Kind[T]) (all []T) {
	t.Helper()
	var seen []string // a job may come due between the two lists
	for _, state := range []jobs.State{jobs.Scheduled, jobs.Waiting} {
		var some []T
		for filter, more := (jobs.Filter{State: state, Kind: kind.Name()}), true; more; more = filter.After != "" {
			page, next, err := m.List(t.Context(), filter)
			must(t, "Enqueued", err)
			for _, job := range page {
				if slices.Contains(seen, job.ID) {
					continue
				}
				var args T
				job, err = m.Inspect(t.Context(), job.ID)
				must(t, "Enqueued", err)
				must(t, "Enqueued", codec.Decode(job.Args, &args))
				some, seen = append(some, args), append(seen, job.ID)
			}
			filter.After = next
		}
		all = append(some, all...)
	}
	return all
}

// RunDue runs jobs until none is due, and returns the number of attempts. A job
// that fails does not fail the test: see its state, with the Manager's Get.
func RunDue(t testing.TB, m *jobs.Manager) int {
	t.Helper()
	attempts, err := m.RunDue(t.Context())
	must(t, "RunDue", err)
	return attempts
}

func must(t testing.TB, doing string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("jobstest: %s: %v", doing, err)
	}
}
