package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// assignment tells a process what its callers do.
type assignment struct {
	Setting            setting
	Contender, Address string
	Process            int
}

// shift is a process's part in a round. Its calls are numbered from First, and
// it ends after Length, or after Limit calls.
type shift struct {
	First, Limit int
	Length       time.Duration
}

// sample is what a process measured in a shift.
type sample struct {
	// Start and End are in Unix nanoseconds, which all processes share.
	Start, End int64
	Latencies  []time.Duration
}

// process works a shift, here or in a peer.
type process func(context.Context, shift) (sample, error)

// startCrew opens a client and its callers in this process.
func startCrew(ctx context.Context, a assignment, open *closers) (process, error) {
	s := a.Setting
	shared, err := openClient(ctx, a.Contender, a.Address, s.Callers, open)
	if err != nil {
		return nil, err
	}
	callers := list(s.Callers, func(i int) *caller {
		return &caller{client: shared, contents: s.Contents, name: fmt.Sprintf("caller-%d-%d", a.Process, i)}
	})
	do := calls[s.Call].do
	if i := slices.IndexFunc(requests, func(r request) bool { return r.name == s.Call }); i >= 0 {
		if do, err = requests[i].prepare(ctx, shared.(*plugin).Store, callers); err != nil {
			return nil, err
		}
	}
	if s.InTransaction {
		do = inTransaction(do)
	}
	return func(ctx context.Context, work shift) (sample, error) { return work.run(ctx, callers, do) }, nil
}

// inTransaction gives each call a transaction of its own, and times that too.
func inTransaction(do operation) operation {
	return func(ctx context.Context, c *caller) error {
		outside := c.client.(sqlClient)
		defer func() { c.client = outside }()
		return outside.transaction(ctx, func(inside client) error {
			c.client = inside
			return do(ctx, c)
		})
	}
}

// run has each caller make one call after another, and at least one.
func (s shift) run(ctx context.Context, callers []*caller, do operation) (sample, error) {
	latencies := make([][]time.Duration, len(callers))
	var made atomic.Int64
	runtime.GC() // of the round before, which was somebody else's

	all, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for i, c := range callers {
		all.Go(func() error {
			// As with requests, each caller has a context of its own that can end.
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			for n := int(made.Add(1)); n <= s.Limit; n = int(made.Add(1)) {
				c.number = s.First + n - 1
				began := time.Since(start)
				if err := do(ctx, c); err != nil {
					return err
				}
				ended := time.Since(start)
				if latencies[i] = append(latencies[i], ended-began); ended >= s.Length {
					break
				}
			}
			return nil
		})
	}
	err := all.Wait()
	end := time.Now()
	return sample{start.UnixNano(), end.UnixNano(), slices.Concat(latencies...)}, err
}
