package admin

import (
	"context"
	"errors"
	"net/http"

	"github.com/inkanstore/inkanstore/jobs"
)

// notices say what an action did. The URL holds only the key, so that no link can
// put words of its own on the page.
var notices = map[string]string{
	"queued":   "The job was queued to run now.",
	"canceled": "The job was canceled.",
	"stopping": "The job was asked to stop. It runs until its function returns.",
	"ended":    "The job had already ended, so it was not canceled.",
	"deleted":  "The job was deleted.",
}

// act does what a button asks, and sends the browser back to the view that it was on.
// The button is in the query, so middleware that has read the body does no harm.
func (h *handler) act(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	var action func(context.Context, string) (notice string, err error)
	switch query.Get("action") {
	case "retry":
		action = h.retry
	case "cancel":
		action = h.cancel
	case "delete":
		action = h.delete
		query.Del("job") // its own view has gone
	default:
		return refusal{http.StatusBadRequest, "The action must be retry, cancel or delete."}
	}
	notice, err := action(r.Context(), query.Get("id"))
	if err != nil {
		return err
	}
	// Not http.Redirect, which would add the path as this process sees it.
	w.Header().Set("Location", placeOf(query).URL("done", notice))
	w.WriteHeader(http.StatusSeeOther)
	return nil
}

func (h *handler) retry(ctx context.Context, id string) (string, error) {
	switch err := h.manager.Retry(ctx, id); {
	case errors.Is(err, jobs.ErrWrongState):
		return "", refusal{http.StatusConflict, "The job was not retried. It is running, has succeeded, or was never queued."}
	case errors.Is(err, jobs.ErrDuplicate):
		return "", refusal{http.StatusConflict, "The job was not retried, because another with the same unique key has not ended."}
	default:
		return "queued", err
	}
}

func (h *handler) cancel(ctx context.Context, id string) (string, error) {
	if err := h.manager.Cancel(ctx, id); err != nil {
		return "", err
	}
	switch status, err := h.manager.Get(ctx, id); {
	case status.State == jobs.Canceled:
		return "canceled", err
	case status.State.Final():
		return "ended", err
	default:
		return "stopping", err
	}
}

func (h *handler) delete(ctx context.Context, id string) (string, error) {
	switch err := h.manager.Delete(ctx, id); {
	case errors.Is(err, jobs.ErrWrongState):
		return "", refusal{http.StatusConflict, "The job was not deleted, because it has not ended. Cancel it first."}
	case errors.Is(err, jobs.ErrNotFound): // as at the second of a double click
		return "deleted", nil
	default:
		return "deleted", err
	}
}
