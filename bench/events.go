package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"path"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// pollInterval is the plugin's default.
const pollInterval = 100 * time.Millisecond

// steadyDelivery publishes 50 messages a second, unevenly so that no poller can keep in step.
func steadyDelivery(engine string) experiment {
	return delivery(engine, "events/steady", pace{5, time.Second}, 1, func(length time.Duration) []time.Duration {
		const pause = 20 * time.Millisecond
		return list(1+int(length/pause), func(int) time.Duration { return pause/2 + rand.N(pause) })
	})
}

// firstDelivery gets many samples from one silence by having many subscribers.
var firstDelivery = delivery("", "events/after silence", pace{1, 5 * time.Second}, 20, func(length time.Duration) []time.Duration {
	return []time.Duration{length}
})

// delivery is an experiment that publishes after each pause, and times until each subscriber has the message.
func delivery(engine, name string, p pace, subscribers int, pauses func(length time.Duration) []time.Duration) experiment {
	return experiment{
		name: path.Join(engine, name), engine: engine, contenders: []string{byPlugin, byRedis}, compare: "ms", against: byRedis, pace: p,
		enter: func(ctx context.Context, l *lab, contender string, open *closers) (round, error) {
			clients, err := l.openWaiting(ctx, contender, engine, 1+l.scaled(subscribers), open)
			return func(ctx context.Context, length time.Duration) (figures, error) {
				return deliver(ctx, clients[0], clients[1:], pauses(length))
			}, err
		},
	}
}

func deliver(ctx context.Context, publisher client, subscribers []waitingClient, pauses []time.Duration) (figures, error) {
	took := make([][]time.Duration, len(subscribers))
	all, ctx := errgroup.WithContext(ctx) // its end closes the subscriptions
	for i, subscriber := range subscribers {
		time.Sleep(rand.N(pollInterval)) // so that they do not poll in step
		next, err := subscriber.subscribe(ctx, "timestamps")
		if err != nil {
			return nil, err
		}
		all.Go(func() error {
			for range pauses {
				var sent time.Time
				if err := next(&sent); err != nil {
					return err
				}
				took[i] = append(took[i], time.Since(sent))
			}
			return nil
		})
	}
	all.Go(func() (err error) {
		for i, due := 0, time.Now(); i < len(pauses) && err == nil; i++ {
			due = due.Add(pauses[i])
			time.Sleep(time.Until(due))
			err = publisher.Publish(ctx, "timestamps", time.Now())
		}
		return err
	})
	if err := all.Wait(); err != nil {
		return nil, err
	}
	samples := slices.Concat(took...)
	return figures{"ms": milliseconds(median(samples)), "slowest_ms": milliseconds(slices.Max(samples))}, nil
}

// idleLoad counts the statements of a plugin with 1,000 subscriptions and 1,000
// waiters, once nothing has changed for the length of a round.
var idleLoad = experiment{
	name: "events/idle", contenders: []string{byPlugin}, pace: pace{1, 5 * time.Second},
	enter: func(ctx context.Context, l *lab, contender string, open *closers) (round, error) {
		clients, err := l.openWaiting(ctx, contender, "", 2, open)
		return func(ctx context.Context, length time.Duration) (figures, error) {
			return l.idle(ctx, clients[0], clients[1], length)
		}, err
	},
}

func (l *lab) idle(ctx context.Context, holder, idler waitingClient, silence time.Duration) (figures, error) {
	held := map[string]unlock{}
	crowd, ctx := errgroup.WithContext(ctx)
	for _, name := range list(l.scaled(1000), func(i int) string { return numbered("idle:", i) }) {
		unlock, lockErr := holder.tryLock(ctx, name)
		next, err := idler.subscribe(ctx, name)
		if err := errors.Join(lockErr, err); err != nil {
			return nil, err
		}
		held[name] = unlock
		crowd.Go(func() error { return next(new(bool)) })
		crowd.Go(func() error {
			unlock, err := idler.waitLock(ctx, name)
			if err != nil {
				return err
			}
			return unlock(ctx)
		})
	}
	time.Sleep(silence)
	statements, err := l.count(ctx, statementsRun, func() error { time.Sleep(silence); return nil })
	// A crowd that had given up would be quiet too, so each must now get its message or its lock.
	for name, unlock := range held {
		crowd.Go(func() error { return errors.Join(holder.Publish(ctx, name, true), unlock(ctx)) })
	}
	return figures{"statements_a_second": statements / silence.Seconds()}, errors.Join(err, crowd.Wait())
}
