package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/inkanstore/inkanstore/idempotency"
	"github.com/inkanstore/inkanstore/jobs"
)

const (
	maxRows = 5000
	// rowTime slows the export down, so that there is something to watch.
	rowTime = 50 * time.Millisecond
)

// startExport runs behind the idempotency middleware, so a retry gets the same job.
func (a *app) startExport(w http.ResponseWriter, r *http.Request) error {
	rows, err := strconv.ParseInt(r.PostFormValue("rows"), 10, 64)
	if err != nil || rows < 1 || rows > maxRows {
		http.Error(w, fmt.Sprintf("Ask for 1 to %d rows.", maxRows), http.StatusBadRequest)
		return nil
	}
	id := rand.Text() + ":" + a.caller(r)
	if err := a.jobs.Start(r.Context(), id, export(rows)); err != nil {
		idempotency.Forget(r.Context()) // nothing was started, so a retry may try again
		return err
	}
	if err := a.latest.Set(r.Context(), a.caller(r), id, time.Hour); err != nil {
		return err
	}
	sendID(w, http.StatusAccepted, id)
	return nil
}

// latestExport answers with the id of the user's latest export, which is empty if there is none.
func (a *app) latestExport(w http.ResponseWriter, r *http.Request) error {
	var id string
	if _, err := a.latest.Get(r.Context(), a.caller(r), &id); err != nil {
		return err
	}
	sendID(w, http.StatusOK, id)
	return nil
}

func sendID(w http.ResponseWriter, status int, id string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]string{"id": id}) // fails only if the client has gone
}

// ownsJob reads the owner from the job's id, where startExport put it.
func (a *app) ownsJob(r *http.Request, id string) (bool, error) {
	user, err := a.user(r)
	_, owner, _ := strings.Cut(id, ":")
	return user != "" && owner == user, err
}

// export makes a CSV file of squares. A large result belongs in a file store,
// with only its address in the job.
func export(rows int64) jobs.Func {
	return func(ctx context.Context, report func(jobs.Progress)) (any, error) {
		where := fmt.Sprintf("worker %d", os.Getpid())
		csv := []byte("n,square\n")
		for n := int64(1); n <= rows; n++ {
			select {
			case <-ctx.Done():
				return nil, ctx.Err()
			case <-time.After(rowTime):
			}
			csv = fmt.Appendf(csv, "%d,%d\n", n, n*n)
			report(jobs.Progress{Done: n, Total: rows, Message: where})
		}
		return string(csv), nil
	}
}
