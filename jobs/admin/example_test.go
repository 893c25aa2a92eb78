package admin_test

import (
	"context"
	"fmt"
	"net/http"

	"github.com/inkanstore/inkanstore/jobs"
	"github.com/inkanstore/inkanstore/jobs/admin"
)

var (
	manager     *jobs.Manager
	currentUser func(*http.Request) (struct{ Admin, Support bool }, error)
)

func ExampleHandler() {
	mux := http.NewServeMux()
	mux.Handle("/admin/jobs", admin.Handler(manager, func(r *http.Request) (bool, error) {
		user, err := currentUser(r)
		return user.Admin, err
	}))
}

// Only a POST changes a job, so support staff can be allowed to look.
func ExampleAuthorizer() {
	authorize := func(r *http.Request) (bool, error) {
		user, err := currentUser(r)
		return user.Admin || (user.Support && r.Method == http.MethodGet), err
	}
	http.Handle("/admin/jobs", admin.Handler(manager, authorize))
}

// The page's figures are also a call, for metrics.
func Example_figures() {
	ctx := context.Background()
	queues, err := manager.Stats(ctx)
	if err != nil {
		panic(err)
	}
	for _, queue := range queues {
		fmt.Println(queue.Queue, queue.Waiting, queue.OldestWait, queue.Scheduled, queue.Running, queue.Failed)
	}
}
