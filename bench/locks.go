package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"path"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"
)

// openWaiting opens clients that share nothing but their server, as processes would.
func (l *lab) openWaiting(ctx context.Context, contender, engine string, n int, open *closers) ([]waitingClient, error) {
	const connections = 8
	clients := make([]waitingClient, n)
	for i := range clients {
		c, err := openClient(ctx, contender, l.serverOf(contender, engine).address, connections, open)
		if err != nil {
			return nil, err
		}
		clients[i] = c.(waitingClient)
	}
	return clients, nil
}

// handOver holds a lock for 100 to 300 ms while another client waits, and times
// from the call of unlock until the other has it.
func handOver(engine string) experiment {
	return experiment{
		name: path.Join(engine, "lock/hand-over"), engine: engine, contenders: []string{byPlugin, byRedis}, compare: "ms", against: byRedis, pace: pace{41, 200 * time.Millisecond},
		enter: func(ctx context.Context, l *lab, contender string, open *closers) (round, error) {
			clients, err := l.openWaiting(ctx, contender, engine, 2, open)
			return func(ctx context.Context, length time.Duration) (figures, error) {
				unlock, err := clients[0].waitLock(ctx, "hand-over")
				if err != nil {
					return nil, err
				}
				var acquired time.Time
				var waiter errgroup.Group
				waiter.Go(func() error {
					unlock, err := clients[1].waitLock(ctx, "hand-over")
					if acquired = time.Now(); err != nil {
						return err
					}
					return unlock(ctx)
				})
				time.Sleep(length/2 + rand.N(length))
				released := time.Now()
				if err := errors.Join(unlock(ctx), waiter.Wait()); err != nil {
					return nil, err
				}
				if acquired.Before(released) {
					return nil, errors.New("two clients held the lock at once")
				}
				return figures{"ms": milliseconds(acquired.Sub(released))}, nil
			}, err
		},
	}
}

var rivals = map[string]int{"among_4": 4, "among_50": 50, "among_100": 100}

// contendedLock has plugins take turns at an empty LockedTransaction, with one caller each.
var contendedLock = experiment{
	name: "lock/contended", contenders: []string{"among_4", "among_50", "among_100"}, compare: "rate", against: "among_4", pace: pace{3, 3 * time.Second},
	enter: func(_ context.Context, l *lab, contender string, open *closers) (_ round, err error) {
		plugins := make([]*plugin, l.scaled(rivals[contender]))
		for i := range plugins {
			if plugins[i], err = openPlugin(l.mysql.address, 2, open); err != nil {
				return nil, err
			}
		}
		return func(ctx context.Context, length time.Duration) (figures, error) {
			var turns, rate float64
			reads, err := l.count(ctx, selectsRun, func() (err error) {
				turns, rate, err = takeTurns(ctx, plugins, length)
				return err
			})
			return figures{"rate": rate, "reads": reads / turns}, err
		}, nil
	},
}

// takeTurns ends with the first turn after length, and calls off those who still wait.
func takeTurns(ctx context.Context, plugins []*plugin, length time.Duration) (turns, rate float64, _ error) {
	// The name is new, because a waiter that was called off may keep its place for a moment.
	name, over := numbered("contended:", rand.Int()/2), errors.New("the round is over")
	var taken, took atomic.Int64
	all, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for _, p := range plugins {
		all.Go(func() error {
			for {
				if err := p.LockedTransaction(ctx, name, func(*gorm.DB) error { return nil }); err != nil {
					return err
				}
				taken.Add(1)
				if since := time.Since(start); since >= length {
					took.Store(int64(since))
					return over
				}
			}
		})
	}
	if err := all.Wait(); !errors.Is(err, over) {
		return 0, 0, err
	}
	turns = float64(taken.Load())
	return turns, turns / time.Duration(took.Load()).Seconds(), nil
}
