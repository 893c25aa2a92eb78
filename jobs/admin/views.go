package admin

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/inkanstore/inkanstore/jobs"
)

const (
	pageSize = 50
	// glanceSize is how many failed and running jobs the overview shows.
	glanceSize = 5
)

var states = []jobs.State{jobs.Waiting, jobs.Scheduled, jobs.Running, jobs.Failed, jobs.Succeeded, jobs.Canceled}

// place is the part of a URL that chooses a view: one job, a list, or with neither the overview.
type place struct {
	Job                string
	State              jobs.State
	Queue, Kind, After string
}

func placeOf(query url.Values) place {
	return place{query.Get("job"), jobs.State(query.Get("state")), query.Get("queue"), query.Get("kind"), query.Get("after")}
}

// URL links to the place, changed by pairs of name and value.
func (p place) URL(pairs ...string) string {
	query := url.Values{}
	pairs = append([]string{"job", p.Job, "state", string(p.State), "queue", p.Queue, "kind", p.Kind, "after", p.After}, pairs...)
	for ; len(pairs) > 1; pairs = pairs[2:] {
		if query.Set(pairs[0], pairs[1]); pairs[1] == "" {
			query.Del(pairs[0])
		}
	}
	return "?" + query.Encode()
}

// frame is what every view has.
type frame struct {
	Here          place
	Title, Notice string
}

// States are the lists that the navigation offers.
func (frame) States() []jobs.State { return states }

// Tab links to the list of a state, and keeps the filter.
func (f frame) Tab(state jobs.State) string {
	return place{State: state, Queue: f.Here.Queue, Kind: f.Here.Kind}.URL()
}

type overview struct {
	frame
	Queues          []jobs.QueueStats
	Failed, Running list
}

type list struct {
	frame
	Jobs []job
	Next string
}

type job struct {
	jobs.Info
	Here place // the view that its buttons come back to
}

// CanRetry reports whether to offer Retry. A job from Start has no kind to run it.
func (j job) CanRetry() bool {
	return j.Kind != "" && (j.State == jobs.Failed || j.State == jobs.Canceled || j.State == jobs.Scheduled)
}

// LastError is why the job failed, or why it is being tried again.
func (j job) LastError() string {
	if j.Error != "" || j.State.Final() || len(j.Errors) == 0 {
		return j.Error
	}
	return j.Errors[len(j.Errors)-1].Error
}

func (h *handler) show(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	f := frame{Here: placeOf(query), Notice: notices[query.Get("done")]}
	name, view := "overview", h.overview
	switch {
	case f.Here.Job != "":
		name, view = "job", h.job
	case f.Here.State != "":
		name, view = "list", h.list
	}
	data, err := view(r.Context(), f)
	if err != nil {
		return err
	}
	return render(w, http.StatusOK, name, data)
}

func (h *handler) overview(ctx context.Context, f frame) (_ any, err error) {
	f.Title = "Queues"
	view := overview{frame: f}
	if view.Queues, err = h.manager.Stats(ctx); err != nil {
		return nil, err
	}
	if view.Failed, err = h.find(ctx, f, jobs.Filter{State: jobs.Failed, Limit: glanceSize}); err != nil {
		return nil, err
	}
	view.Running, err = h.find(ctx, f, jobs.Filter{State: jobs.Running, Limit: glanceSize})
	return view, err
}

func (h *handler) list(ctx context.Context, f frame) (any, error) {
	f.Title = capital(f.Here.State) + " jobs"
	f.Here.Queue, f.Here.Kind = strings.TrimSpace(f.Here.Queue), strings.TrimSpace(f.Here.Kind)
	return h.find(ctx, f, jobs.Filter{State: f.Here.State, Queue: f.Here.Queue, Kind: f.Here.Kind, After: f.Here.After, Limit: pageSize})
}

func (h *handler) find(ctx context.Context, f frame, filter jobs.Filter) (list, error) {
	found, next, err := h.manager.List(ctx, filter)
	view := list{frame: f, Next: next}
	for _, info := range found {
		view.Jobs = append(view.Jobs, job{info, f.Here})
	}
	return view, err
}

func (h *handler) job(ctx context.Context, f frame) (any, error) {
	info, err := h.manager.Inspect(ctx, f.Here.Job)
	if id := strings.TrimSpace(f.Here.Job); isUnknown(err) && id != f.Here.Job { // pasted with a space
		info, err = h.manager.Inspect(ctx, id)
	}
	f.Title = "Job " + info.ID
	return struct {
		frame
		Job job
	}{f, job{info, f.Here}}, err
}
