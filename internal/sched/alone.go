package sched

import (
	"context"
	"time"

	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Alone runs a write that shares no batch, on a connection for that use.
// While its rows are held it waits in the process, and tries again.
func Alone(ctx context.Context, c run.Conn, use run.Use, write func(context.Context, run.Conn) error) error {
	if c.InTx() {
		return write(ctx, c)
	}
	ctx, cancel := c.Bounded(ctx)
	defer cancel()
	if err := c.CheckNesting(true); err != nil {
		return err
	}
	try := func(rather, otherwise run.Use) (err error) {
		conn, ok := c.TryReserve(rather)
		if !ok {
			if conn, err = c.Reserve(ctx, otherwise); err != nil {
				return err
			}
		}
		defer conn.Release()
		return write(ctx, conn)
	}
	first, again, began := use, use, time.Now()
	if use == run.Solo {
		first, again = run.Direct, run.Again
	}
	err := try(first, use)
	for n := 0; mayRetry(c, err, began); n++ {
		if n > 0 && !group.Sleep(ctx, pause(time.Since(began)), nil) {
			return ctx.Err()
		}
		err = try(run.Patient, again)
	}
	return err
}
