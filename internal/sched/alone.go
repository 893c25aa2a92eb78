package sched

import (
	"context"
	"errors"
	"time"

	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Alone runs a write that shares no batch, as a [run.Solo], [run.Hold] or
// [run.Nested]. While its rows are held it waits in the process, and tries again.
func Alone(ctx context.Context, c run.Conn, use run.Use, write func(context.Context, run.Conn) error) error {
	if c.InTx() {
		return write(ctx, c)
	}
	ctx, cancel := c.Bounded(ctx)
	defer cancel()
	if err := c.CheckNesting(true); err != nil {
		return err
	}
	try := func(rather run.Use) error {
		conn, err := reserve(ctx, c, rather, use)
		if err != nil {
			return err
		}
		defer conn.Release()
		return write(ctx, conn)
	}
	first, began := use, time.Now()
	if use == run.Solo {
		first = run.Direct
	}
	err := try(first)
	for n := 0; mayRetry(c, err, began); n++ {
		if n > 0 && !group.Sleep(ctx, pause(time.Since(began)), nil) {
			return ctx.Err()
		}
		err = try(run.Patient)
	}
	return err
}

// reserve takes a connection for rather if one is free, and else waits for one for use.
func reserve(ctx context.Context, c run.Conn, rather, use run.Use) (run.Conn, error) {
	for {
		if conn, ok := c.TryReserve(rather); ok {
			return conn, nil
		}
		if use != run.Hold {
			return c.Reserve(ctx, use)
		}
		// The functions that hold all the places may be waiting for this call, which
		// one of them has handed to another goroutine. So now and then it looks elsewhere.
		brief, cancel := context.WithTimeout(ctx, time.Second)
		conn, err := c.Reserve(brief, use)
		if cancel(); ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return conn, err
		}
		rather = run.Patient
	}
}
