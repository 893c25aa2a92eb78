package load

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/faults/internal/history"
	"github.com/inkanstore/inkanstore/faults/internal/local"
)

// leases is locks that are raced for, and one that is waited for and renewed.
type leases struct {
	history.History[history.Lock]
	granted sync.Map // by name, when the latest call that acquired it began
}

// raced is how many names are raced for.
const raced = 4 * crowd

// grab tries a crowd of names at once, and frees them at once. Half of the
// callers try another just then, so that locking and unlocking meet.
func (ls *leases) grab(app *App, random *rand.Rand) {
	names := random.Perm(raced)
	var unlocks [crowd]func()
	try := func(i int) (unlock func()) {
		_, unlock = ls.acquire(app, opLock, "lock "+strconv.Itoa(names[i]), app.Store.Lock)
		return unlock
	}
	together(func(i int) { unlocks[i] = try(i) })
	together(func(i int) {
		if i%2 == 0 {
			defer try(crowd + i)()
		}
		unlocks[i]()
	})
}

// hold keeps a lease for a moment, or, if its app is in trouble, for as long as
// the lease says that it may.
func (ls *leases) hold(app *App, random *rand.Rand) {
	lease, unlock := ls.acquire(app, opWaitLock, "waited for", app.Store.WaitLock, inkanstore.LockRenew())
	defer unlock()
	for pause := time.Duration(random.Int64N(int64(TTL / 4))); lease != nil && lease.Context().Err() == nil; {
		time.Sleep(pause)
		if app.call(opExtend, func(ctx context.Context) error { return lease.Extend(ctx, TTL) }) == nil {
			return
		}
	}
}

type lockFunc func(context.Context, string, ...inkanstore.LockOption) (*inkanstore.Lease, error)

// acquire records an attempt, and returns the function that records its end.
func (ls *leases) acquire(app *App, kind op, name string, lock lockFunc, opts ...inkanstore.LockOption) (lease *inkanstore.Lease, unlock func()) {
	began := history.Now()
	err := app.callOn(stored(name), kind, func(ctx context.Context) (err error) {
		lease, err = lock(ctx, name, append(opts, inkanstore.LockTTL(TTL))...)
		return err
	})
	switch {
	case errors.Is(err, inkanstore.ErrLockTaken):
		ls.Add(name, history.Refused{}, began, history.Now())
	case outcomeOf(err) == unknown:
		ls.Add(name, history.Unanswered{}, began, began)
	}
	if err != nil {
		return nil, func() {}
	}
	ls.Add(name, history.Acquired{Token: lease.Token()}, began, history.Now())
	ls.granted.Store(name, began)
	alive := make(chan history.Time, 1)
	go func() { alive <- LastAlive(lease.Context(), began) }()
	return lease, func() {
		ended := history.Never
		if app.callOn(stored(name), opUnlock, lease.Unlock) == nil {
			ended = history.Now()
		}
		ls.Add(name, history.Ended{Token: lease.Token()}, <-alive, ended)
	}
}

// AwaitEveryLock returns once each name has been acquired anew, which shows
// that an app in trouble keeps no lock for long.
func (l *Load) AwaitEveryLock() {
	l.t.Helper()
	since := history.Now()
	local.Await(l.t, "every lock to change hands", func() error {
		for name, began := range l.leases.granted.Range {
			if began.(history.Time) < since {
				return fmt.Errorf("%q has not", name)
			}
		}
		return nil
	})
}

// LastAlive waits for ctx to end, and returns the last time when it surely had
// not, or else since. A slow machine can only make that earlier.
func LastAlive(ctx context.Context, since history.Time) history.Time {
	for now := history.Now(); ctx.Err() == nil; now = history.Now() {
		since = now
		time.Sleep(2 * time.Millisecond)
	}
	return since
}
