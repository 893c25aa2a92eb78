// Package queue is the job queue behind package jobs: how a job moves from line
// to line, and who moves it. docs/architecture.md has the whole picture.
package queue

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/sched"
)

// The sentinels, which package jobs exports and documents.
var (
	ErrExists     = errors.New("jobs: a job has this id already")
	ErrNotFound   = errors.New("jobs: no such job")
	ErrCanceled   = errors.New("jobs: the job was canceled")
	ErrWrongState = errors.New("jobs: the job's state does not allow that")
	ErrDuplicate  = errors.New("jobs: another job with the same unique key has not finished")
	ErrStopped    = errors.New("jobs: the worker is stopping")
)

// Table is one plugin's use of a jobs table. All Managers on it share it.
type Table struct {
	core  *core.Core
	name  string
	route *run.Table
	rows  engine.Jobs
	ready atomic.Bool

	inserts  *sched.Queue[*engine.NewJob]
	edits    *sched.Queue[*edit]
	watching watching

	joining chan struct{} // held while a crew's lease is being acquired
	mu      sync.Mutex    // guards crews and each one's users
	crews   map[time.Duration]*crew
	workers sync.Map // the set of *worker
	// Adopted is the set of scopes that have no record left to bring over from the store.
	Adopted sync.Map
}

// Of returns a plugin's table of that name. It sends no statement.
func Of(c *core.Core, name string) *Table {
	return core.Attach(c, "jobs "+name, func() *Table {
		t := &Table{core: c, name: name, rows: c.Engine.Jobs(name, name+marksSuffix), crews: map[time.Duration]*crew{}}
		t.joining = signal()
		t.route = c.Router.Table(name, t.setUp)
		insertSQL := t.rows.InsertSQL()
		t.inserts = sched.New(c.Group, sched.Config[*engine.NewJob]{
			Use: run.WriteBatch, MaxKeys: 128, Send: t.rows.Insert, SQL: func(*engine.NewJob) string { return insertSQL },
		})
		// Only the background batches edits, so no log shows their SQL.
		t.edits = sched.New(c.Group, sched.Config[*edit]{
			Use: run.WriteBatch, MaxKeys: editPage, MaxPerKey: 1, Send: t.sendEdits, SQL: func(*edit) string { return "" },
		})
		return t
	})
}

// Conn checks that a view is usable, and finds where its statements go. The first call sets the tables up.
func (t *Table) Conn(ctx context.Context, v *core.View) (run.Conn, error) {
	if err := v.Check(); err != nil {
		return run.Conn{}, err
	}
	c, err := t.route.Conn(ctx, v.DB)
	if err == nil && !t.Ready() {
		err = t.resolve(ctx)
		t.ready.Store(err == nil)
	}
	return c, err
}

// resolve has the background follow the plugin's own tables, which dbresolver may
// have moved since their last use. On the wrong database, every lease would look dead.
func (t *Table) resolve(ctx context.Context) error {
	_, err := t.core.Tables[core.LocksTable].Primary(ctx, nil)
	if err == nil {
		_, err = t.core.Tables[core.StoreTable].Primary(ctx, nil)
	}
	return err
}

// Ready implements [core.Part].
func (t *Table) Ready() bool { return t.ready.Load() }

// Route implements [core.Part].
func (t *Table) Route() *run.Table { return t.route }

// Age implements [core.Part]. The leases that have outlasted d are renewed, as they would have been.
func (t *Table) Age(ctx context.Context, d time.Duration) error {
	t.mu.Lock()
	crews := maps.Clone(t.crews)
	t.mu.Unlock()
	for lease, c := range crews {
		_ = c.lease.Extend(ctx, leaseTTL(lease)) // if that fails, the lease is lost or soon will be
	}
	defer t.eachWorker(func(w *worker) { w.stir(); group.Nudge(w.aged) })
	return t.transact(ctx, t.route.Background(), func(ctx context.Context, c run.Conn) error { return t.rows.Age(ctx, c, d) })
}

// Count counts a scope's jobs that are failed or not finished.
func (t *Table) Count(ctx context.Context, c run.Conn, scope int64) ([]engine.JobCount, error) {
	return t.rows.Count(ctx, c, scope)
}

func (t *Table) eachWorker(fn func(*worker)) {
	t.workers.Range(func(w, _ any) bool {
		fn(w.(*worker)) //nolint:forcetypeassert // Nothing else is stored.
		return true
	})
}

// transact runs fn in the caller's transaction, or else in one of its own.
func (t *Table) transact(ctx context.Context, c run.Conn, fn func(context.Context, run.Conn) error) error {
	return sched.Alone(ctx, c, run.Solo, func(ctx context.Context, c run.Conn) error { return t.rows.Tx(ctx, c, fn) })
}

// AppTx runs fn in a transaction of the app's, once the pool has room for another
// [run.Guest]. On a database with one writer, the process's jobs take turns, and each has
// the write lock from the start. They would otherwise fail each other's transactions.
func (t *Table) AppTx(ctx context.Context, v *core.View, fn func(*gorm.DB) error) error {
	guest, err := t.route.Primary(ctx, nil)
	if err == nil {
		guest, err = guest.Reserve(ctx, run.Guest)
	}
	if err != nil {
		return err
	}
	defer guest.Release()
	return t.core.Router.AppTx(ctx, v.DB, func(tx *gorm.DB) error {
		c, err := t.route.Conn(ctx, tx)
		if err != nil {
			return err
		}
		return t.Writing(ctx, c, func() error { return fn(tx) })
	})
}

func digest(parts ...string) [sha256.Size]byte {
	return sha256.Sum256([]byte(strings.Join(parts, "\x00")))
}

// Number returns an even number for a name, which lies among those of the ready lines.
func Number(parts ...string) int64 {
	sum := digest(parts...)
	return max(int64(binary.BigEndian.Uint64(sum[:])>>3)<<1, engine.LineReady)
}

// random returns 61 random bits.
func random() int64 {
	var b [8]byte
	rand.Read(b[:]) // never fails
	return int64(binary.BigEndian.Uint64(b[:]) >> 3)
}

// millis rounds up, so that nothing comes early.
func millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

// pollPause is the pause between polls for something that last happened at a
// given time. It grows with the time since: 6 ms after 100 ms.
func (t *Table) pollPause(last time.Time) time.Duration {
	return min(max(time.Since(last)/16, 3*time.Millisecond), t.core.Config.Poll)
}
