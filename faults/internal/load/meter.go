package load

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/inkanstore/inkanstore"
)

const (
	// Deadline is that of every call.
	Deadline = time.Second
	// Slack is how late a call may return. Unlock may take a second of it, and
	// the rest is for a busy machine.
	Slack = 6 * time.Second
)

// op is a kind of call.
type op string

const (
	opGet       op = "get"
	opTTL       op = "ttl"
	opSet       op = "set"
	opAdd       op = "add"
	opReplace   op = "replace"
	opExpire    op = "expire"
	opUpdate    op = "update"
	opTake      op = "take"
	opIncrement op = "increment"
	opDelete    op = "delete"
	opHotKey    op = "increment on one key"
	opPublish   op = "publish"
	opLock      op = "lock"
	opWaitLock  op = "wait for a lock"
	opExtend    op = "extend"
	opUnlock    op = "unlock"
	opGuarded   op = "guarded transaction"
)

var ops = append([]op{opHotKey, opPublish, opLock, opWaitLock, opExtend, opUnlock, opGuarded}, keyOps...)

// outcome is what a call's error promises about its write.
type outcome string

const (
	applied outcome = "acknowledged"
	failed  outcome = "failed"
	unknown outcome = "of unknown outcome"
)

func outcomeOf(err error) outcome {
	switch {
	case err == nil:
		return applied
	case errors.Is(err, inkanstore.ErrOutcomeUnknown):
		return unknown
	}
	return failed
}

// allows reports whether a write with this outcome may have happened n times.
func (o outcome) allows(n int) bool { return n == 0 && o != applied || n == 1 && o != failed }

// meter makes an app's calls, and keeps count of how they ended.
type meter struct {
	mu        sync.Mutex
	successes map[op]int
	errs      []error
	overrun   error
}

func (m *meter) call(kind op, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), Deadline)
	defer cancel()
	began := time.Now()
	err := fn(ctx)
	took := time.Since(began)

	m.mu.Lock()
	defer m.mu.Unlock()
	if took > Deadline+Slack {
		m.overrun = fmt.Errorf("%s had %v, took %v and returned %v", kind, Deadline, took, err) //nolint:errorlint // It may be nil.
	}
	if m.successes == nil {
		m.successes = map[op]int{}
	}
	if err == nil {
		m.successes[kind]++
	} else if !errors.Is(err, inkanstore.ErrLockTaken) {
		m.errs = append(m.errs, fmt.Errorf("%s: %w", kind, err))
	}
	return err
}

// Errors returns those that the app's calls returned, in order, but for ErrLockTaken.
func (m *meter) Errors() []error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.errs[:len(m.errs):len(m.errs)]
}

// succeedsAgain returns a check that passes once each op has succeeded since now.
func (m *meter) succeedsAgain() func() error {
	m.mu.Lock()
	before := maps.Clone(m.successes)
	m.mu.Unlock()
	return func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		for _, kind := range ops {
			if m.successes[kind] == before[kind] {
				return fmt.Errorf("no %s has succeeded; the latest errors: %v", kind, m.errs[max(len(m.errs)-5, 0):])
			}
		}
		return nil
	}
}

func (l *Load) late() (err error) {
	for _, app := range l.Apps {
		err = errors.Join(err, app.overrun)
	}
	return err
}

// successes counts those of one op in all apps.
func (l *Load) successes(kind op) (n int) {
	for _, app := range l.Apps {
		app.mu.Lock()
		n += app.successes[kind]
		app.mu.Unlock()
	}
	return n
}

func (l *Load) summary() string {
	calls := map[outcome]int{}
	for _, kind := range ops {
		calls[applied] += l.successes(kind)
	}
	for _, app := range l.Apps {
		for _, err := range app.Errors() {
			calls[outcomeOf(err)]++
		}
	}
	_, batches := l.batches.wanted()
	return fmt.Sprintf("calls: %v%s", calls, batches)
}
