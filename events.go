package inkanstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/inkanstore/inkanstore/internal/codec"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/events"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Message is what a subscriber receives.
type Message struct{ body []byte }

// Decode decodes the message into dest, as [encoding/json.Unmarshal] would.
func (m Message) Decode(dest any) error { return codec.Decode(m.body, dest) }

// Subscription receives the messages of one channel.
type Subscription struct {
	messages chan Message
	reader   *events.Subscription
}

// Publish sends message, as JSON, to whoever subscribes to the channel in any
// process. In a transaction, it is sent if and when that commits. With no
// subscriber it is lost: this is a signal, not a queue.
func (s *Store) Publish(ctx context.Context, channel string, message any) error {
	_, err := s.do(ctx, "publish", core.EventsTable, func(c run.Conn) (_ bool, err error) {
		m := new(engine.Message)
		if m.Channel, err = s.view().Space.Encode("channel", channel); err != nil {
			return false, err
		}
		if m.Body, err = s.encode(c, message); err != nil {
			return false, err
		}
		return true, s.view().Core.Feed.Publish(ctx, c, m)
	})
	return err
}

// Subscribe returns a subscription that gets every message which commits after
// Subscribe has returned, exactly once, and none that had committed before it
// was called. It lasts until ctx ends or it is closed. If it may have missed a
// message, it ends with [ErrMessagesLost].
func (s *Store) Subscribe(ctx context.Context, channel string) (*Subscription, error) {
	sub := &Subscription{messages: make(chan Message)}
	_, err := s.do(ctx, "subscribe", core.EventsTable, func(c run.Conn) (bool, error) {
		stored, err := s.view().Space.Encode("channel", channel)
		switch {
		case err != nil:
			return false, err
		case c.InTx():
			return false, fmt.Errorf("%w: a subscription would outlive it; subscribe first", ErrInTransaction)
		}
		sub.reader, err = s.view().Core.Feed.Subscribe(ctx, stored, sub.send, func() { close(sub.messages) })
		return true, err
	})
	if err != nil {
		return nil, err
	}
	return sub, nil
}

func (s *Subscription) send(body []byte, stop <-chan struct{}) {
	select {
	case s.messages <- Message{body}:
	case <-stop:
	}
}

// Messages returns the channel of messages, which is closed when the
// subscription ends. A reader may fall 65,536 messages or 128 MiB behind.
func (s *Subscription) Messages() <-chan Message { return s.messages }

// Err returns why the subscription ended: the context's cause, [ErrClosed] or
// [ErrMessagesLost]. It is nil while it lasts, and if its own Close ended it.
func (s *Subscription) Err() error { return s.reader.Err() }

// Close ends the subscription. It may be called twice.
func (s *Subscription) Close() error {
	s.reader.Close()
	return nil
}

// Listen is Subscribe for keeping a cache fresh: it subscribes again by itself
// after a loss or an outage. It calls onMessage for each message, and onReset
// whenever messages may have been missed, so that the app drops everything: on
// each loss, and each time it has subscribed, the first included.
//
// Both run on the caller's goroutine, and either may be nil. Listen returns when ctx ends or the plugin
// closes, or at once if its first Subscribe fails.
func (s *Store) Listen(ctx context.Context, channel string, onMessage func(Message), onReset func()) error {
	if onMessage == nil {
		onMessage = func(Message) {}
	}
	if onReset == nil {
		onReset = func() {}
	}
	for first := true; ; first = false {
		sub, err := s.Subscribe(ctx, channel)
		if err == nil {
			err = sub.each(onMessage, onReset)
		} else if first {
			return err
		}
		if errors.Is(err, ErrClosed) {
			return err
		}
		if errors.Is(err, ErrMessagesLost) {
			onReset()
		}
		if !group.Sleep(ctx, min(s.view().Core.Config.Poll, time.Second), nil) {
			return ctx.Err()
		}
	}
}

func (s *Subscription) each(onMessage func(Message), onStart func()) error {
	defer s.reader.Close()
	onStart()
	for m := range s.messages {
		onMessage(m)
	}
	return s.Err()
}
