package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// setting is a call, and the conditions that it is timed under.
type setting struct {
	Call string
	// Callers is in each process.
	Callers, Processes int
	Contents           contents
	InTransaction      bool
	Engine             string
}

func usual(call string, callers, processes int) setting {
	return setting{Call: call, Callers: callers, Processes: processes, Contents: contents{Values: 50_000, Size: 200, Counts: 10_000}}
}

func (s setting) label() string {
	switch {
	case s.Processes > 1:
		return fmt.Sprintf("%d processes of %d", s.Processes, s.Callers)
	case s.Callers > 1:
		return fmt.Sprint(s.Callers, " callers")
	}
	return "1 caller"
}

// throughput is an experiment in which callers make one call after another.
// Its ratios are to the second contender.
func throughput(name string, p pace, s setting, contenders []string) experiment {
	e := experiment{name: name, contenders: contenders, compare: "rate", pace: p, engine: s.Engine}
	if len(contenders) > 1 {
		e.against = contenders[1]
	}
	e.enter = func(ctx context.Context, l *lab, contender string, open *closers) (round, error) {
		t := team{lab: l, setting: s, server: l.serverOf(contender, s.Engine)}
		t.Contents.Values, t.Contents.Counts = l.scaled(s.Contents.Values), l.scaled(s.Contents.Counts)
		if err := t.server.load(ctx, t.Contents); err != nil {
			return nil, err
		}
		if calls[s.Call].grows {
			open.onClose(func() error { t.server.loaded = nil; return nil })
		}
		for i := range s.Processes {
			start := startPeer
			if s.Processes == 1 {
				start = startCrew
			}
			p, err := start(ctx, assignment{t.setting, contender, t.server.address, i}, open)
			if err != nil {
				return nil, err
			}
			t.processes = append(t.processes, p)
		}
		return t.round, nil
	}
	return e
}

// team is one contender's processes.
type team struct {
	setting
	lab       *lab
	server    *server
	processes []process
}

func (t team) round(ctx context.Context, length time.Duration) (figures, error) {
	work, consumes := shift{First: rand.N(t.Contents.Values), Limit: math.MaxInt32, Length: length}, calls[t.Call].consumes
	if consumes {
		work.Limit = t.Contents.Values / 2
	}
	samples := make([]sample, len(t.processes))
	statements, err := t.lab.count(ctx, statementsRun, func() error {
		var all errgroup.Group
		for i, p := range t.processes {
			all.Go(func() (err error) {
				samples[i], err = p(ctx, work)
				return err
			})
		}
		return all.Wait()
	})
	if err != nil {
		return nil, err
	}
	var latencies []time.Duration
	for _, s := range samples {
		latencies = append(latencies, s.Latencies...)
	}
	slices.Sort(latencies)
	start := slices.MinFunc(samples, func(a, b sample) int { return cmp.Compare(a.Start, b.Start) }).Start
	end := slices.MaxFunc(samples, func(a, b sample) int { return cmp.Compare(a.End, b.End) }).End
	made := len(latencies)
	f := figures{
		"rate":   float64(made) / time.Duration(end-start).Seconds(),
		"p50_ms": milliseconds(latencies[made/2]), "p99_ms": milliseconds(latencies[made*99/100]),
	}
	if t.server == t.lab.mysql {
		f["statements"] = statements / float64(made)
	}
	if consumes {
		taken := list(made, func(i int) string { return t.Contents.keyInTurn(work.First + i) })
		err = t.server.put(ctx, taken, t.Contents.stored(), ttl)
	}
	return f, err
}
