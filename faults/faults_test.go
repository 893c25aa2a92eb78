package faults

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/faults/internal/dialect"
	"github.com/inkanstore/inkanstore/faults/internal/link"
	"github.com/inkanstore/inkanstore/faults/internal/load"
	"github.com/inkanstore/inkanstore/faults/internal/local"
)

// A fault of the app's side strikes two apps, so that the third can take over
// their locks and publish what they must catch up on.
const victims = 2

func TestNoFault(t *testing.T) {
	onEngines(t, func(t *testing.T, d dialect.Dialect) {
		underLoad(t, d.Database(t), func(r rig) {
			r.AwaitTurns()
			r.AwaitTurns()
			for _, app := range r.Apps {
				for _, err := range app.Errors() {
					require.True(t, isSlowness(err), "%v", err)
				}
			}
		})
	})
}

func TestCutLink(t *testing.T) {
	onDrivers(t, func(t *testing.T, d dialect.Dialect) {
		underLoad(t, d.Database(t), func(r rig) {
			for _, l := range r.links[:victims] {
				l.Cut()
			}
			r.AwaitTurns()
			r.AwaitEveryLock()
			awaitError(t, r.Apps[:victims], func(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) })
			r.eachLink((*link.Link).Mend)
		})
	})
}

func TestSilentStall(t *testing.T) {
	onDrivers(t, func(t *testing.T, d dialect.Dialect) {
		underLoad(t, d.Database(t), func(r rig) {
			for _, l := range r.links[:victims] {
				l.Stall()
			}
			r.AwaitTurns()
			r.AwaitEveryLock()
			for _, l := range r.links[:victims] {
				require.Positive(t, l.Harmed())
				l.Mend()
			}
		})
	})
}

func TestLostReplies(t *testing.T) {
	onDrivers(t, func(t *testing.T, d dialect.Dialect) {
		underLoad(t, d.Database(t), func(r rig) {
			for i, l := range r.links[:victims] {
				random := rand.New(rand.NewPCG(seed, uint64(i)))
				l.LoseReplies(func() bool { return random.IntN(20) == 0 })
			}
			r.AwaitTurns()
			r.AwaitTurns()
			awaitError(t, r.Apps[:victims], isCutOffWrite)
			r.eachLink((*link.Link).Mend)
		})
	})
}

func TestExhaustedPool(t *testing.T) {
	onEngines(t, func(t *testing.T, d dialect.Dialect) {
		underLoad(t, d.Database(t), func(r rig) {
			for _, app := range r.Apps[:victims] {
				for range load.PoolSize {
					conn, err := app.Pool.Conn(t.Context())
					require.NoError(t, err)
					defer conn.Close()
				}
			}
			waits := r.Apps[0].Pool.Stats().WaitCount
			r.AwaitTurns()
			r.AwaitEveryLock()
			require.Greater(t, r.Apps[0].Pool.Stats().WaitCount, waits)
		})
	})
}

func TestServerFaults(t *testing.T) {
	onEngines(t, func(t *testing.T, d dialect.Dialect) {
		server := d.Start(t)

		t.Run("killed connections", func(t *testing.T) {
			underLoad(t, server.Database(t), func(r rig) {
				cutOffAWrite(t, r.Apps, 8, func() {
					server.KillConnections(t)
					time.Sleep(load.TTL / 3)
				})
			})
		})

		t.Run("read-only", func(t *testing.T) {
			underLoad(t, server.Database(t), func(r rig) {
				server.ReadOnly(t, true)
				defer server.ReadOnly(t, false)
				r.AwaitTurns()
				awaitError(t, r.Apps, d.IsReadOnly)
			})
		})

		t.Run("kill -9 and restart", func(t *testing.T) {
			underLoad(t, server.Database(t), func(r rig) {
				cutOffAWrite(t, r.Apps, 2, func() {
					server.Kill()
					r.AwaitTurns()
					server.Restart(t)
					r.AwaitHealthy()
				})
				awaitError(t, r.Apps, isBrokenLink)
			})
		})

		t.Run("kill -9 under a queue load", func(t *testing.T) { crashUnderQueueLoad(t, server) })
	})
}

func TestCloseDuringSilentStall(t *testing.T) {
	onDrivers(t, func(t *testing.T, d dialect.Dialect) {
		r := startRig(t, d.Database(t))
		r.eachLink((*link.Link).Stall)
		closed := make(chan error, len(r.Apps))
		// The first closes with its calls in flight, the others as those time out and retry.
		for i, app := range r.Apps {
			time.AfterFunc(time.Duration(i)*load.Deadline+load.Deadline/5, func() { closed <- app.Plugin.Close() })
		}
		for range r.Apps {
			require.NoError(t, receive(t, closed, "Close to return"))
		}
		r.AwaitTurns()
		awaitError(t, r.Apps, func(err error) bool { return errors.Is(err, inkanstore.ErrClosed) })
		r.eachLink(func(l *link.Link) { assert.Positive(t, l.Harmed()) })
	})
}

// isSlowness reports whether a busy machine is enough to explain err.
func isSlowness(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) ||
		errors.Is(err, inkanstore.ErrLockLost) || errors.Is(err, sql.ErrTxDone)
}

func isCutOffWrite(err error) bool {
	return errors.Is(err, inkanstore.ErrOutcomeUnknown) && !isSlowness(err)
}

func isBrokenLink(err error) bool {
	return slices.ContainsFunc([]error{mysql.ErrInvalidConn, driver.ErrBadConn, io.ErrUnexpectedEOF, syscall.ECONNRESET}, func(cut error) bool { return errors.Is(err, cut) })
}

// cutOffAWrite strikes that many times, and then until some write's outcome is
// unknown. For a batch that takes a strike during its COMMIT.
func cutOffAWrite(t *testing.T, apps []*load.App, times int, strike func()) {
	t.Helper()
	for range times - 1 {
		strike()
	}
	local.Await(t, "a write to be cut off", func() error {
		strike()
		if !slices.ContainsFunc(apps, func(app *load.App) bool { return slices.ContainsFunc(app.Errors(), isCutOffWrite) }) {
			return errors.New("every call knew its outcome")
		}
		return nil
	})
}

// awaitError shows that a fault has struck: each app got an error that comes of it.
func awaitError(t *testing.T, apps []*load.App, ofTheFault func(error) bool) {
	t.Helper()
	for i, app := range apps {
		local.Await(t, "the fault to strike", func() error {
			if errs := app.Errors(); !slices.ContainsFunc(errs, ofTheFault) {
				return fmt.Errorf("none of the errors of app %d comes of it; the first are %v", i, errs[:min(len(errs), 10)])
			}
			return nil
		})
	}
}

func receive[T any](t *testing.T, from <-chan T, what string) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(local.Patience):
		require.FailNow(t, "waited in vain for "+what)
	}
	return value
}
