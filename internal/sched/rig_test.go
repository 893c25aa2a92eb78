package sched_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/engine"
	mysqlengine "github.com/inkanstore/inkanstore/internal/engine/mysql"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/sched"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

var errPending = errors.New("the call has not returned")

// rig is a Queue whose statements wait until the test answers them. It runs on
// synctest's clock, which stands still unless the test sleeps.
type rig struct {
	t     *testing.T
	conn  run.Conn
	group *group.Group
	queue *sched.Queue[*call]

	mu   sync.Mutex
	sent []*statement // and not yet looked at
}

type call struct {
	engine.Outcome
	key    string
	cancel context.CancelFunc
	done   chan error
}

type statement struct {
	ctx   context.Context
	waits bool // in the server, for a held row
	calls []*call
	reply chan error
}

const (
	reads, writes = run.ReadBatch, run.WriteBatch
	maxKeys       = 64
	lockWait      = 50 * time.Second
	// moment is long enough for a batch that waits for more callers to go, and too
	// short for one to count as stalled.
	moment = 3 * time.Millisecond
)

func withRig(t *testing.T, use run.Use, test func(*testing.T, *rig)) {
	db, _ := testdb.Open(t, testdb.SQLite(t))
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, group: group.New(nil)}
		// Nothing is sent. It passes for MySQL, which runs several writes at once.
		router, err := run.NewRouter(db, mysqlengine.Engine{}, nil, r.group)
		require.NoError(t, err)
		r.conn, err = router.Table("t", func(context.Context, run.Conn) (run.Limits, error) {
			return run.Limits{MaxPacket: 64 << 20, LockWait: lockWait}, nil
		}).Primary(t.Context(), db.Config)
		require.NoError(t, err)
		r.queue = sched.New(r.group, sched.Config[*call]{Use: use, MaxKeys: maxKeys, Send: r.send, SQL: func(*call) string { return "SQL" }})
		t.Cleanup(r.group.Close)
		test(t, r)
	})
}

func (r *rig) send(ctx context.Context, conn run.Conn, calls []*call) error {
	st := &statement{ctx, conn.MayWait(), calls, make(chan error)}
	r.mu.Lock()
	r.sent = append(r.sent, st)
	r.mu.Unlock()
	select {
	case err := <-st.reply:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// do starts a call, and returns once it can get no further.
func (r *rig) do(key string, size int) *call {
	ctx, cancel := context.WithCancel(r.t.Context())
	c := &call{key: key, cancel: cancel, done: make(chan error, 1)}
	go func() { c.done <- r.queue.Do(ctx, r.conn, key, size, c) }()
	synctest.Wait()
	return c
}

func (r *rig) doAll(size int, keys ...string) (calls []*call) {
	for _, key := range keys {
		calls = append(calls, r.do(key, size))
	}
	return calls
}

// news returns the statements that were sent since it was last called.
func (r *rig) news() (sent []*statement) {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	sent, r.sent = r.sent, nil
	return sent
}

func (r *rig) only() *statement {
	r.t.Helper()
	sent := r.news()
	if len(sent) == 0 {
		time.Sleep(moment)
		sent = r.news()
	}
	require.Len(r.t, sent, 1)
	return sent[0]
}

// jam starts calls until one has to queue, and cancels that one. It returns the
// statements that are then on their way.
func (r *rig) jam() (running []*statement) {
	for i := range 1000 {
		c := r.do(fmt.Sprint("jam", i), 0)
		sent := r.news()
		if len(sent) == 0 {
			c.cancel()
			synctest.Wait()
			return running
		}
		running = append(running, sent...)
	}
	require.FailNow(r.t, "no call ever queued")
	return nil
}

// drain answers those statements and all that follow, and returns the latter.
func (r *rig) drain(running []*statement, answer func(*statement) error) (later []*statement) {
	for ; len(running) > 0; running = running[1:] {
		running[0].reply <- answer(running[0])
		sent := r.news()
		if len(sent) == 0 && len(running) == 1 {
			time.Sleep(moment)
			sent = r.news()
		}
		running, later = append(running, sent...), append(later, sent...)
	}
	return later
}

func succeed(*statement) error { return nil }

func (c *call) result() error {
	synctest.Wait()
	select {
	case err := <-c.done:
		return err
	default:
		return errPending
	}
}

func numbered(n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprintf("k%05d", i))
	}
	return keys
}
