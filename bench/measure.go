package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// patience is how long a round may hang before that fails the run.
const patience = 2 * time.Minute

// measure gives the contenders a round each, again and again, so that whatever
// slows the machine for a while slows them all.
func (l *lab) measure(ctx context.Context, e experiment) (_ row, err error) {
	var open closers
	defer open.closeInto(&err)
	rounds := make([]round, len(e.contenders))
	for i, contender := range e.contenders {
		if rounds[i], err = e.enter(ctx, l, contender, &open); err != nil {
			return row{}, fmt.Errorf("%s: %w", contender, err)
		}
	}
	warmUps := 0
	if e.length > 0 && e.rounds > 1 {
		warmUps = 1
	}
	played := map[string][]figures{}
	for n := range warmUps + e.rounds {
		for _, i := range order(n, len(rounds)) {
			contender := e.contenders[i]
			ctx, cancel := context.WithTimeout(ctx, 2*e.length+patience)
			f, err := rounds[i](ctx, e.length)
			if cancel(); err != nil {
				return row{}, fmt.Errorf("%s: %w", contender, err)
			}
			if n >= warmUps {
				played[contender] = append(played[contender], f)
			}
		}
	}
	return e.summarize(played), nil
}

// order is the order of n contenders in a round. It turns round as well as
// rotates, so that none always comes after the same other, and into its clean-up.
func order(round, n int) []int {
	turns := make([]int, n)
	for i := range turns {
		turns[i] = (round/2 + i) % n
	}
	if round%2 == 1 {
		slices.Reverse(turns)
	}
	return turns
}

// summarize takes the median of each figure. Ratios are taken round by round.
func (e experiment) summarize(played map[string][]figures) row {
	r := row{name: e.name}
	for _, contender := range e.contenders {
		rounds, summary := played[contender], figures{}
		for name := range rounds[0] {
			summary[name] = median(list(len(rounds), func(i int) float64 { return rounds[i][name] }))
		}
		if base := played[e.against]; base != nil && contender != e.against {
			ratios := list(len(rounds), func(i int) float64 { return rounds[i][e.compare] / base[i][e.compare] })
			summary["ratio"], summary["low"], summary["high"] = median(ratios), slices.Min(ratios), slices.Max(ratios)
		}
		r.scores = append(r.scores, score{contender, summary})
	}
	return r
}

func list[T any](n int, item func(i int) T) []T {
	items := make([]T, n)
	for i := range items {
		items[i] = item(i)
	}
	return items
}

func median[T ~int64 | ~float64](samples []T) T {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
