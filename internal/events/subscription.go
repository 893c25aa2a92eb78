package events

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/group"
)

// A reader may fall this far behind. Subscriptions to one channel share the
// messages' bytes.
const (
	maxBacklog      = 1 << 16
	maxBacklogBytes = 128 << 20
)

var (
	errUnsubscribed = errors.New("events: unsubscribed")
	errTooSlow      = fmt.Errorf("%w: the reader fell too far behind", fault.ErrMessagesLost)
)

// Subscription is one reader of a channel.
type Subscription struct {
	feed    *Feed
	channel string
	ctx     context.Context
	cancel  context.CancelCauseFunc
	joined  chan struct{}
	more    chan struct{}
	done    chan struct{}
	unsent  atomic.Int64 // messages in the backlog, or being sent

	mu      sync.Mutex // guards the next two
	backlog [][]byte
	bytes   int
}

// push never blocks, so that a slow reader holds up nobody else.
func (s *Subscription) push(body []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.backlog) >= maxBacklog || s.bytes+len(body) > maxBacklogBytes {
		s.cancel(errTooSlow)
	}
	if s.ctx.Err() == nil {
		s.unsent.Add(1)
		s.backlog, s.bytes = append(s.backlog, body), s.bytes+len(body)
		group.Nudge(s.more)
	}
}

func (s *Subscription) pop() (body []byte, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.backlog) == 0 {
		return nil, false
	}
	body, s.backlog[0] = s.backlog[0], nil
	s.backlog, s.bytes = s.backlog[1:], s.bytes-len(body)
	return body, true
}

func (s *Subscription) pump(send func([]byte, <-chan struct{}), closed func()) {
	defer close(s.done)
	defer closed()
	defer context.AfterFunc(s.feed.group.Context(), func() { s.cancel(fault.ErrClosed) })()
	stop := s.ctx.Done()
	for s.ctx.Err() == nil {
		if body, ok := s.pop(); ok {
			send(body, stop)
			s.unsent.Add(-1)
			continue
		}
		select {
		case <-s.more:
		case <-stop:
		}
	}
	s.feed.remove(s)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backlog = nil
}

// Through returns when the last good poll was sent. Send has returned for every
// message that had committed by then. It is false if that cannot be said just now.
func (s *Subscription) Through() (_ time.Time, ok bool) {
	polled := s.feed.polled.Load() // first, so that the checks cover that poll's messages
	return *polled, s.unsent.Load() == 0 && s.ctx.Err() == nil
}

// Err returns why the subscription ended, or nil if it has not or Close ended it.
func (s *Subscription) Err() error {
	cause := context.Cause(s.ctx)
	if errors.Is(cause, errUnsubscribed) {
		return nil
	}
	return cause
}

// Close ends the subscription, and returns once nothing more will be sent.
func (s *Subscription) Close() {
	s.cancel(errUnsubscribed)
	<-s.done
}
