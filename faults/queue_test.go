package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/faults/internal/dialect"
	"github.com/inkanstore/inkanstore/faults/internal/link"
	"github.com/inkanstore/inkanstore/faults/internal/load"
	"github.com/inkanstore/inkanstore/faults/internal/queue"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/internal/testproc"
)

// worker is a process that works the queue. Given a line that names a place, the
// next job with a key to get there prints its number, and waits for another line.
func worker(args []string) error {
	connected, err := load.Connect(args[0], new(testdb.Wire))
	if err != nil {
		return err
	}
	app, err := queue.NewApp(connected.DB)
	if err != nil {
		return err
	}
	var wanted atomic.Value
	goOn := make(chan struct{})
	app.Pause = func(place string, job queue.Args) {
		if job.Key != "" && wanted.CompareAndSwap(place, "") {
			fmt.Println(job.Number)
			<-goOn
		}
	}
	go func() {
		for {
			wanted.Store(testproc.Next())
			testproc.Next()
			goOn <- struct{}{}
		}
	}()
	return app.Manager.Work(context.Background())
}

// queueRig is two apps that enqueue and two processes that work. One of each,
// the victim, is behind a link.
type queueRig struct {
	*queue.Load
	t      *testing.T
	link   *link.Link
	victim *testproc.Child
}

// underQueueLoad is underLoad for the queue. In the end the victim must work again.
func underQueueLoad(t *testing.T, dsn string, fault func(*queueRig)) {
	t.Helper()
	l := link.New(t, dsn)
	r := &queueRig{Load: queue.New(t, dsn, l.DSN, dsn), t: t, link: l}
	r.victim = testproc.Start(t, "worker", l.DSN)
	testproc.Start(t, "worker", dsn)
	r.Start(seed)
	t.Cleanup(l.Mend)
	r.AwaitProgress(50)
	fault(r)
	r.pause(queue.BeforeComplete)
	r.victim.Send("go on")
	require.NoError(t, r.Check())
}

// pause returns a job of the victim's that waits at a place.
func (r *queueRig) pause(place string) (job int) {
	r.victim.Send(place)
	job, err := strconv.Atoi(r.victim.Line())
	require.NoError(r.t, err)
	return job
}

func TestQueueWorkerFaults(t *testing.T) {
	onEngines(t, func(t *testing.T, d dialect.Dialect) {
		underQueueLoad(t, d.Database(t), func(r *queueRig) {
			thaw := func() {
				r.victim.Send("go on")
				r.victim.Signal(syscall.SIGCONT)
			}

			t.Log("Killed with its row and its success written: another runs the job.")
			job := r.pause(queue.AfterComplete)
			r.victim.Kill()
			r.AwaitEffect(job)
			r.victim = testproc.Start(t, "worker", r.link.DSN)

			t.Log("Stopped past its lease: another runs the job, and it cannot commit too.")
			job = r.pause(queue.BeforeComplete)
			r.victim.Signal(syscall.SIGSTOP)
			r.AwaitEffect(job)
			thaw()

			t.Log("Stopped past its lease just before COMMIT: the queue goes on, and one outcome stands.")
			r.pause(queue.AfterComplete)
			r.victim.Signal(syscall.SIGSTOP)
			time.Sleep(queue.Lease * 3 / 2)
			r.AwaitProgress(20)
			thaw()
		})
	})
}

func TestQueueLinkFaults(t *testing.T) {
	onDrivers(t, func(t *testing.T, d dialect.Dialect) {
		underQueueLoad(t, d.Database(t), func(r *queueRig) {
			for name, sever := range severings {
				t.Log("Severed", name, "in the middle of a job: another runs it.")
				job := r.pause(queue.BeforeComplete)
				sever(r.link)
				r.victim.Send("go on")
				r.AwaitEffect(job)
				r.link.Mend()
			}

			t.Log("Replies are lost.")
			random := rand.New(rand.NewPCG(seed, 0))
			r.link.LoseReplies(func() bool { return random.IntN(20) == 0 })
			r.AwaitError(isCutOffWrite)
			r.AwaitProgress(200)
			r.link.Mend()
		})
	})
}

// crashUnderQueueLoad is a case of TestServerFaults.
func crashUnderQueueLoad(t *testing.T, server dialect.Server) {
	underQueueLoad(t, server.Database(t), func(r *queueRig) {
		r.pause(queue.AfterComplete)
		server.Kill()
		r.victim.Send("go on")
		r.AwaitError(func(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) })
		server.Restart(t)
	})
}
