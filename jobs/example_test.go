package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/jobs"
)

func ExampleManager_Start() {
	db, stop := mockApp()
	defer stop()
	ctx := context.Background()

	manager, err := jobs.New(inkanstore.From(db))
	if err != nil {
		panic(err)
	}
	err = manager.Start(ctx, "export-1", func(ctx context.Context, report func(jobs.Progress)) (any, error) {
		for row := range int64(1000) {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			report(jobs.Progress{Done: row + 1, Total: 1000})
		}
		return "export-1.csv", nil
	})
	if err != nil {
		panic(err)
	}

	// In any process:
	for status, err := range manager.Watch(ctx, "export-1") {
		if err != nil {
			panic(err)
		}
		if status.State.Final() {
			fmt.Println(status.State, status.Progress.Done, string(status.Result))
		}
	}
	// Output: succeeded 1000 "export-1.csv"
}

func ExamplePublic() {
	db, stop := mockApp()
	defer stop()
	manager, err := jobs.New(inkanstore.From(db))
	if err != nil {
		panic(err)
	}
	fetchRates := func(context.Context) error { return errors.New("GET /rates?key=K3Y: 500") }

	job := func(ctx context.Context, _ func(jobs.Progress)) (any, error) {
		if err := fetchRates(ctx); err != nil {
			return nil, jobs.Public("The exchange rates are unavailable", err)
		}
		return "rates.csv", nil
	}

	if err := manager.Start(context.Background(), "rates", job); err != nil {
		panic(err)
	}
	for status, err := range manager.Watch(context.Background(), "rates") {
		if err != nil {
			panic(err)
		}
		if status.State == jobs.Failed {
			fmt.Println(status.Error)
			fmt.Println(status.Public().Error)
		}
	}
	// Output:
	// The exchange rates are unavailable: GET /rates?key=K3Y: 500
	// The exchange rates are unavailable
}

func ExampleManager_Handler() {
	db, stop := mockApp()
	defer stop()
	manager, err := jobs.New(inkanstore.From(db))
	if err != nil {
		panic(err)
	}
	err = manager.Start(context.Background(), "X7Q2:alice", func(ctx context.Context, _ func(jobs.Progress)) (any, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	})
	if err != nil {
		panic(err)
	}
	currentUser := func(*http.Request) (string, error) { return "alice", nil } // from the app's session

	mux := http.NewServeMux()
	mux.Handle("/jobs/", manager.Handler("/jobs", func(r *http.Request, id string) (bool, error) {
		user, err := currentUser(r)
		_, owner, _ := strings.Cut(id, ":") // the app makes ids as rand.Text() + ":" + user
		return user != "" && owner == user, err
	}))

	cancel, events := httptest.NewRecorder(), httptest.NewRecorder()
	mux.ServeHTTP(cancel, httptest.NewRequest(http.MethodPost, "/jobs/X7Q2:alice/cancel", nil))
	mux.ServeHTTP(events, httptest.NewRequest(http.MethodGet, "/jobs/X7Q2:alice/events", nil))
	_, last, _ := strings.Cut(events.Body.String(), "id: end\n")
	fmt.Println(cancel.Code, last)
	// Output: 202 data: {"id":"X7Q2:alice","state":"canceled","progress":{"done":0,"total":0}}
}
