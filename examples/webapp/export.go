package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/idempotency"
	"github.com/inkanstore/inkanstore/jobs"
)

const (
	maxRows = 5000
	// rowTime slows the export down, so that there is something to watch.
	rowTime     = 50 * time.Millisecond
	rowsPerSave = 20
	keepFor     = 24 * time.Hour
)

// exportArgs are the arguments of the job.
type exportArgs struct{ Rows int64 }

// draft is as much of an export as has been saved.
type draft struct {
	Rows int64
	CSV  string
}

// exportReply tells the page which job to follow. Its ID is empty if there is none.
type exportReply struct {
	ID    string `json:"id"`
	Ended bool   `json:"ended,omitempty"`
}

// startExport runs behind the idempotency middleware, so a retry gets the same job.
// It answers 202 for a new export, and 200 with the one that the user has running.
func (a *app) startExport(w http.ResponseWriter, r *http.Request) error {
	rows, err := strconv.ParseInt(r.PostFormValue("rows"), 10, 64)
	if err != nil || rows < 1 || rows > maxRows {
		fail(w, http.StatusBadRequest, fmt.Sprintf("Ask for 1 to %d rows.", maxRows))
		return nil
	}
	ctx, user := r.Context(), a.caller(r)
	newID := rand.Text() + ":" + ownerMark(user)
	var id string
	// One commit, so there is never a job that the user's tabs cannot find.
	err = a.db.WithContext(ctx).Transaction(func(tx *gorm.DB) (err error) {
		if id, err = a.exports.WithTx(tx).Enqueue(ctx, exportArgs{rows}, jobs.ID(newID), jobs.Unique(user)); err != nil {
			return err
		}
		return a.latest.WithTx(tx).Set(ctx, user, id, keepFor)
	})
	if err != nil {
		idempotency.Forget(ctx) // so that a retry may try again
		return err
	}
	status := http.StatusOK
	if id == newID {
		status = http.StatusAccepted
	}
	exportReply{ID: id}.send(w, status)
	return nil
}

// latestExport lets a new tab, or another device, find the user's export.
func (a *app) latestExport(w http.ResponseWriter, r *http.Request) error {
	var id string
	var job jobs.Status
	found, err := a.latest.Get(r.Context(), a.caller(r), &id)
	if found {
		job, err = a.jobs.Get(r.Context(), id)
	}
	if err != nil && !errors.Is(err, jobs.ErrNotFound) {
		return err
	}
	exportReply{ID: job.ID, Ended: job.State.Final()}.send(w, http.StatusOK)
	return nil
}

func (e exportReply) send(w http.ResponseWriter, status int) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(e) // fails only if the client has gone
}

// ownsJob reads the owner from the job's id, where startExport put it.
func (a *app) ownsJob(r *http.Request, id string) (bool, error) {
	user, err := a.user(r)
	_, owner, _ := strings.Cut(id, ":")
	return user != "" && owner == ownerMark(user), err
}

// ownerMark stands for the user in a job's id, which has no room for a long address.
func ownerMark(user string) string {
	sum := sha256.Sum256([]byte(user))
	return hex.EncodeToString(sum[:16])
}

// export makes a CSV file of squares. It saves a draft as it goes, so that if this
// worker dies, the next goes on from there. A large result belongs in a file store,
// with only its address in the job.
func (a *app) export(ctx context.Context, job *jobs.Job[exportArgs]) error {
	file := draft{CSV: "n,square\n"}
	if _, err := a.drafts.Get(ctx, job.ID, &file); err != nil {
		return err
	}
	where := fmt.Sprintf("worker %d", os.Getpid())
	if file.Rows > 0 {
		where += fmt.Sprintf(", resumed after row %d", file.Rows)
	}
	for file.Rows < job.Args.Rows {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(rowTime):
		}
		file.Rows++
		file.CSV += fmt.Sprintf("%d,%d\n", file.Rows, file.Rows*file.Rows)
		if file.Rows%rowsPerSave == 0 {
			if err := a.drafts.Set(ctx, job.ID, file, keepFor); err != nil {
				return err
			}
		}
		job.Report(jobs.Progress{Done: file.Rows, Total: job.Args.Rows, Message: where})
	}
	return job.SetResult(file.CSV)
}
