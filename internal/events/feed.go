// Package events is publish and subscribe on encoded channels: one poller that
// follows the messages table, late commits included, and its sweep.
package events

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/sched"
)

// Feed is one messages table.
type Feed struct {
	rows      engine.Events
	table     *run.Table
	group     *group.Group
	poll      time.Duration
	retention time.Duration
	publishes *sched.Queue[*engine.Message]
	wake      chan struct{}
	poller    poller // used by one goroutine at a time
	sweeper   sweeper
	polled    atomic.Pointer[time.Time] // when the last poll that reached the end began

	mu       sync.Mutex // guards all below
	channels map[string]map[*Subscription]struct{}
	joining  []*Subscription
	polling  bool
}

// New returns a Feed that polls at least every poll, and keeps messages for retention.
func New(g *group.Group, rows engine.Events, table *run.Table, poll, retention time.Duration) *Feed {
	f := &Feed{
		rows: rows, table: table, group: g,
		// A little early, so that a message is delivered within the interval, not just found.
		poll: min(poll-poll/16, retention/4), retention: retention,
		wake: make(chan struct{}, 1), channels: map[string]map[*Subscription]struct{}{},
	}
	f.poller.Feed = f
	f.sweeper.turn = make(chan struct{}, 1)
	f.publishes = sched.New(g, sched.Config[*engine.Message]{
		Use: run.WriteBatch, MaxKeys: 64, MaxPerKey: 64, Send: rows.Append, SQL: func(*engine.Message) string { return rows.AppendSQL() },
	})
	return f
}

// Publish appends a message.
func (f *Feed) Publish(ctx context.Context, c run.Conn, m *engine.Message) error {
	// All have one key, because all want the same place: the end of the table.
	err := f.publishes.Do(ctx, c, "", len(m.Body), m)
	if err == nil && f.wanted(m.Channel) {
		group.Nudge(f.wake)
	}
	return err
}

// Subscribe returns once the poller has passed all that had committed before.
// The subscription calls send for each message, in a goroutine of its own; send
// must return when stop is closed. After the last message it calls closed.
func (f *Feed) Subscribe(ctx context.Context, channel string, send func(body []byte, stop <-chan struct{}), closed func()) (*Subscription, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s := &Subscription{
		feed: f, channel: channel, joined: make(chan struct{}), more: make(chan struct{}, 1), done: make(chan struct{}),
	}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	if !f.group.Go(func() { s.pump(send, closed) }) {
		s.cancel(nil)
		return nil, fault.ErrClosed
	}

	f.mu.Lock()
	f.joining = append(f.joining, s)
	if !f.polling {
		f.polling = f.group.Go(f.poller.loop)
	}
	f.mu.Unlock()
	group.Nudge(f.wake)

	select {
	case <-s.joined:
		return s, nil
	case <-s.done:
		return nil, s.Err()
	}
}

func (f *Feed) wanted(channel string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.channels[channel] != nil
}

func (f *Feed) anyWanted() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.channels) > 0
}

// admit starts subscriptions, or fails them with err.
func (f *Feed) admit(joining []*Subscription, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range joining {
		if err != nil {
			s.cancel(err)
		}
		if s.ctx.Err() != nil {
			continue
		}
		if f.channels[s.channel] == nil {
			f.channels[s.channel] = map[*Subscription]struct{}{}
		}
		f.channels[s.channel][s] = struct{}{}
		close(s.joined)
	}
}

func (f *Feed) remove(s *Subscription) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if delete(f.channels[s.channel], s); len(f.channels[s.channel]) == 0 {
		delete(f.channels, s.channel)
	}
}

// each calls fn, which must not block, for the subscriptions to a channel.
func (f *Feed) each(channel string, fn func(*Subscription)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for s := range f.channels[channel] {
		fn(s)
	}
}

// endAll ends every subscription that has started.
func (f *Feed) endAll(cause error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, subscriptions := range f.channels {
		for s := range subscriptions {
			s.cancel(cause)
		}
	}
}
