package load

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/faults/internal/local"
)

const (
	channel = "load"
	// lastMessage is sent after all others, whose ids count from 0.
	lastMessage = -1
)

// messages is crowds that publish on one channel, and a subscriber in each app.
type messages struct {
	readers []*reader

	mu   sync.Mutex
	sent []*message // by id
}

// publisher is somebody who sends one message after another.
type publisher struct {
	app  *App
	seat int
}

type message struct {
	from    publisher
	outcome outcome
}

type reader struct {
	done chan struct{} // guards the rest
	ids  []int64
	err  error
}

func (ms *messages) subscribe(t testing.TB, app *App) {
	sub, err := inkanstore.From(app.DB).Subscribe(t.Context(), channel)
	require.NoError(t, err)
	r := &reader{done: make(chan struct{})}
	ms.readers = append(ms.readers, r)
	go func() {
		defer close(r.done)
		for m := range sub.Messages() {
			var id int64
			if r.err = m.Decode(&id); r.err != nil || id == lastMessage {
				return
			}
			r.ids = append(r.ids, id)
		}
		r.err = fmt.Errorf("the subscription ended: %w", sub.Err())
	}()
}

func (ms *messages) turn(app *App, _ *rand.Rand) {
	together(func(seat int) {
		ms.send(publisher{app, seat}, func(id int64) error {
			return app.callOn(strconv.FormatInt(id, 10), opPublish, func(ctx context.Context) error { return app.Store.Publish(ctx, channel, id) })
		})
	})
}

// send gives publish the next id, and notes how it fared.
func (ms *messages) send(from publisher, publish func(id int64) error) {
	m := &message{from: from}
	ms.mu.Lock()
	id := int64(len(ms.sent))
	ms.sent = append(ms.sent, m)
	ms.mu.Unlock()
	m.outcome = outcomeOf(publish(id))
}

// check allows no loss at all, because no fault outlasts the retention.
func (ms *messages) check(t testing.TB, db *gorm.DB) error {
	require.NoError(t, inkanstore.From(db).Publish(t.Context(), channel, lastMessage))
	for i, r := range ms.readers {
		if err := r.check(ms.sent); err != nil {
			return fmt.Errorf("app %d: %w", i, err)
		}
	}
	return nil
}

func (r *reader) check(sent []*message) error {
	select {
	case <-r.done:
	case <-time.After(local.Patience):
		return fmt.Errorf("the last message did not come in %v", local.Patience)
	}
	if r.err != nil {
		return r.err
	}
	times, latest := make([]int, len(sent)), map[publisher]int64{}
	for _, id := range r.ids {
		times[id]++
		if m := sent[id]; m.outcome == applied {
			if id < latest[m.from] {
				return fmt.Errorf("message %d came after its publisher's later %d", id, latest[m.from])
			}
			latest[m.from] = id
		}
	}
	for id, m := range sent {
		if !m.outcome.allows(times[id]) {
			return fmt.Errorf("message %d was %s, and came %d times", id, m.outcome, times[id])
		}
	}
	return nil
}
