package queue

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/group"
)

// stopPatience is how long a job has to return once a worker that is stopping has ended its context.
const stopPatience = time.Second

// Plan is what a Manager has a process work on. Its kinds and schedules may grow meanwhile.
type Plan struct {
	*Settings
	// Workers returns how many jobs of a queue may run at once.
	Workers func(queue string) int

	mu        sync.Mutex // orders the writers of the next two, who copy them
	kinds     atomic.Pointer[map[int64]*Kind]
	schedules atomic.Pointer[[]*Schedule]
}

// AddKind has the process run a kind of job.
func (p *Plan) AddKind(scope int64, kind *Kind) {
	p.mu.Lock()
	defer p.mu.Unlock()
	kinds := map[int64]*Kind{lineOf(scope, kind.Name): kind}
	maps.Copy(kinds, p.Kinds())
	p.kinds.Store(&kinds)
}

// Kinds returns the kinds by their ready lines.
func (p *Plan) Kinds() map[int64]*Kind { return load(&p.kinds) }

// AddSchedule has the process enqueue a schedule's ticks.
func (p *Plan) AddSchedule(s *Schedule) {
	p.mu.Lock()
	defer p.mu.Unlock()
	schedules := append(slices.Clip(load(&p.schedules)), s)
	p.schedules.Store(&schedules)
}

func load[T any](p *atomic.Pointer[T]) (value T) {
	if stored := p.Load(); stored != nil {
		value = *stored
	}
	return value
}

// worker is one call of Work or RunDue.
type worker struct {
	*Table
	plan *Plan
	// wake is for the claimer, due for the dispatcher, aged for the rescuer and the
	// schedules, and allReturned for recordSuccesses.
	wake, due, aged, allReturned chan struct{}
	// stirred is when there was last a sign of work.
	stirred atomic.Pointer[time.Time]
	pending sync.WaitGroup // the attempts that have not been recorded

	mu       sync.Mutex // guards all below
	attempts map[*Attempt]struct{}
	// By queue: the jobs whose functions are running, and those that have not been recorded.
	running, unrecorded map[string]int
	suspects            int64
	// succeeded is for recordSuccesses, and recording is set while that runs.
	succeeded []*Attempt
	recording bool
}

func (t *Table) newClaimer(plan *Plan) *claimer {
	return &claimer{passed: map[int64]bool{}, worker: &worker{
		Table: t, plan: plan, wake: signal(), due: signal(), aged: signal(), allReturned: signal(),
		attempts: map[*Attempt]struct{}{}, running: map[string]int{}, unrecorded: map[string]int{},
	}}
}

func signal() chan struct{} { return make(chan struct{}, 1) }

// stir has the worker look for jobs now, and often for a while: what stirred it may have yet to commit.
func (w *worker) stir() {
	now := time.Now()
	w.stirred.Store(&now)
	group.Nudge(w.wake)
}

// room returns how many jobs of each queue may be claimed, and how many suspects.
// Those run one at a time, so that a job that kills its process spends only its own attempts.
func (w *worker) room(kinds map[int64]*Kind) (free map[string]int64, suspects int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	free = map[string]int64{}
	for _, kind := range kinds {
		// A worker is free before its last job has been recorded, but not before the one before.
		n := w.plan.Workers(kind.Queue)
		free[kind.Queue] = int64(min(n-w.running[kind.Queue], 2*n-w.unrecorded[kind.Queue], engine.MaxList))
	}
	return free, 1 - w.suspects
}

func (w *worker) started(a *Attempt) {
	w.pending.Add(1)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.attempts[a] = struct{}{}
	w.running[a.kind.Queue]++
	w.unrecorded[a.kind.Queue]++
	if a.Noted.Suspect {
		w.suspects++
	}
}

// returned frees an attempt's worker. If it is a plain success, the worker sees to recording that.
func (w *worker) returned(a *Attempt, plainSuccess bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running[a.kind.Queue]--; w.running[a.kind.Queue] == 0 {
		group.Nudge(w.allReturned)
	}
	if plainSuccess {
		if w.succeeded = append(w.succeeded, a); !w.recording {
			w.recording = true
			go w.recordSuccesses()
		}
	}
	group.Nudge(w.wake)
}

// setAside keeps an attempt whose end waits for an open transaction from holding up its queue.
func (w *worker) setAside(a *Attempt) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !a.aside {
		a.aside = true
		w.unrecorded[a.kind.Queue]--
		group.Nudge(w.wake)
	}
}

// recorded forgets an attempt. More says that its end may have made a job due.
func (w *worker) recorded(a *Attempt, more bool) {
	defer w.pending.Done()
	w.mu.Lock()
	delete(w.attempts, a)
	more = more || a.Noted.Suspect || w.unrecorded[a.kind.Queue] >= 2*w.plan.Workers(a.kind.Queue)
	if !a.aside {
		w.unrecorded[a.kind.Queue]--
	}
	if a.Noted.Suspect {
		w.suspects--
	}
	w.mu.Unlock()
	if a.LimitKey != "" {
		group.Nudge(w.due)
	}
	if more {
		group.Nudge(w.wake)
	}
}

func (w *worker) busy() (n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, running := range w.running {
		n += running
	}
	return n
}

// stop lets the running jobs finish for the grace period, and hands back the rest.
func (w *worker) stop() {
	done := make(chan struct{})
	go func() {
		w.pending.Wait()
		close(done)
	}()
	each := func(fn func(*Attempt)) {
		w.mu.Lock()
		defer w.mu.Unlock()
		for a := range w.attempts {
			fn(a)
		}
	}
	group.Sleep(w.core.Group.Context(), w.plan.Grace, done)
	each(func(a *Attempt) { a.cancel(ErrStopped) })
	group.Sleep(context.Background(), stopPatience, done)
	each(func(a *Attempt) { go a.end(Verdict{Ending: HandBack}) })
	// An open transaction can keep an end from being recorded for any time. That goes on in the background.
	group.Sleep(context.Background(), w.plan.Lease, done)
}
