package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// experiment is what yields one row of the results.
type experiment struct {
	name       string
	contenders []string
	engine     string
	// Ratios are of each contender's figure called compare, to that of the contender called against.
	compare, against string
	pace
	// enter gets a contender ready. What it opens lasts until the row is done.
	enter func(ctx context.Context, l *lab, contender string, open *closers) (round, error)
}

// round has one contender work for a while, and returns what it measured.
type round func(ctx context.Context, length time.Duration) (figures, error)

// pace is each contender's rounds. A length of 0 is for a round that ends when its work is done.
type pace struct {
	rounds int
	length time.Duration
}

var (
	headlinePace = pace{15, 500 * time.Millisecond}
	usualPace    = pace{7, 200 * time.Millisecond}
)

func (p pace) String() string {
	return fmt.Sprintf("%d rounds of %d ms", p.rounds, p.length.Milliseconds())
}

// experiments lists every row, and ends with those that leave the server busy for a while.
func experiments() (all []experiment) {
	add := func(group string, p pace, s setting, contenders ...string) {
		all = append(all, throughput(group+"/"+s.label(), p, s, contenders))
	}
	singleCalls := []string{"Get", "Set", "Add", "Take", "Increment", "Increment, one hot key", "Lock + Unlock", "Publish"}
	everybody := []string{byPlugin, byRecipe, byInkan, byRedis}
	for _, callers := range []int{1, 8, 16, 20, 64} {
		add("blend", headlinePace, usual("blend", callers, 1), everybody...)
	}
	add("blend", headlinePace, usual("blend", 16, 4), everybody...)
	add("shared counters", headlinePace, usual("shared counters", 32, 4), byPlugin, byUpsert)

	for _, name := range singleCalls {
		contenders := []string{byPlugin, byRecipe, byRedis}
		if calls[name].inkanDiffers {
			contenders = everybody
		}
		for _, callers := range []int{1, 8, 64} {
			add("call/"+name, usualPace, usual(name, callers, 1), contenders...)
		}
	}
	for _, name := range []string{"Get", "Set", "Add", "Take", "Increment", "Publish"} {
		s := usual(name, 8, 1)
		s.InTransaction = true
		add("transaction/"+name, usualPace, s, byPlugin, byRecipe)
	}
	// There are fewer large values, so that they too fit in MySQL's buffer pool.
	for _, large := range []contents{{Values: 2000, Size: 10 << 10}, {Values: 64, Size: 1 << 20}} {
		for _, name := range []string{"Get", "Set"} {
			s := usual(name, 8, 1)
			s.Contents = large
			add("large/"+name+", "+size(large.Size), usualPace, s, byPlugin, byRecipe)
		}
	}
	for _, callers := range []int{1, 8, 64} {
		s := usual("blend", callers, 1)
		s.Engine = onSQLite
		add("sqlite/blend", usualPace, s, byPlugin, byRecipe)
	}
	onPG := func(group string, p pace, call string, callers, processes int) {
		s := usual(call, callers, processes)
		s.Engine = onPostgres
		add("postgres/"+group, p, s, byPlugin, byRecipe)
	}
	for _, callers := range []int{1, 8, 20, 64} {
		onPG("blend", headlinePace, "blend", callers, 1)
	}
	onPG("blend", headlinePace, "blend", 16, 4)
	for _, name := range singleCalls {
		for _, callers := range []int{1, 64} {
			onPG("call/"+name, usualPace, name, callers, 1)
		}
	}
	for _, r := range requests {
		for _, callers := range []int{1, 64} {
			add("package/"+r.name, usualPace, usual(r.name, callers, 1), byPlugin)
		}
	}
	all = append(all, cacheExperiments()...)
	all = append(all, handOver(""), handOver(onPostgres), steadyDelivery(""), steadyDelivery(onPostgres))
	return append(all, contendedLock, firstDelivery, idleLoad, preparedMemory, sweepRate, sweepUnderSnapshot)
}

// choose returns the experiments that the command line asks for, changed as it says.
func (o *options) choose(all []experiment) (chosen []experiment, _ error) {
	against := o.against == ""
	for _, e := range all {
		e.contenders = slices.DeleteFunc(slices.Clone(e.contenders), func(name string) bool {
			return !o.contenders.MatchString(name) || (name == byRedis || name == byRueidis) && o.redisServer == ""
		})
		if !o.rows.MatchString(e.name) || len(e.contenders) == 0 || e.engine == onPostgres && o.postgresServer == "" {
			continue
		}
		if slices.Contains(e.contenders, o.against) {
			e.against, against = o.against, true
		}
		if o.rounds > 0 {
			e.rounds = int(o.rounds)
		}
		if o.length > 0 && e.length > 0 {
			e.length = o.length
		}
		chosen = append(chosen, e)
	}
	if len(chosen) == 0 {
		return nil, errors.New("nothing matches -rows and -contenders; " + resultsFile + " has their names")
	}
	if !against {
		return nil, fmt.Errorf("-against: none of these rows has a contender called %q", o.against)
	}
	return chosen, nil
}
