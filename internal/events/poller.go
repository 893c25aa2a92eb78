package events

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/group"
)

const (
	// The poller pauses for this share of the time since the last message.
	pauseShare = 16
	minPause   = 4 * time.Millisecond
	// page is the most new rows in one poll.
	page = 4096
)

var (
	errOutage = fmt.Errorf("%w: no poll succeeded for as long as messages are kept", fault.ErrMessagesLost)
	errGone   = fmt.Errorf("%w: a message was deleted before it was read", fault.ErrMessagesLost)
	errReset  = fmt.Errorf("%w: the table's ids went back, after a TRUNCATE or a failover", fault.ErrMessagesLost)
)

// poller follows the table for a Feed. Its cursor outlives its goroutine, so
// that a process which subscribes now and then does not read the table anew.
type poller struct {
	*Feed
	cursor   cursor
	busy     time.Time // when a message last arrived
	complete time.Time // when the last poll that reached the end began
	checked  time.Time // when the table was last checked for a reset
}

func (p *poller) loop() {
	ctx := p.group.Context()
	p.complete = time.Now()
	for failing := false; ; {
		p.mu.Lock()
		joining := p.joining
		p.joining = nil
		p.polling = len(joining)+len(p.channels) > 0
		needed := p.polling
		p.mu.Unlock()
		if !needed {
			return
		}
		if len(joining) > 0 {
			p.checked = time.Time{}
		}

		began := time.Now()
		err := p.catchUp(ctx)
		if err == nil {
			p.admit(joining, nil)
		} else if ctx.Err() == nil {
			p.admit(joining, err)
		}
		if !failing { // once an outage, not once a poll
			p.group.Report("poll", err)
		}

		pause := min(max(time.Since(p.busy)/pauseShare, minPause), p.poll)
		if failing = err != nil; failing {
			pause = p.poll
		}
		if !group.Sleep(ctx, pause-min(time.Since(began), pause/2), p.wake) {
			return
		}
		if time.Since(began) < pause {
			p.busy = time.Now() // woken: a transaction here may be about to commit
		}
	}
}

// catchUp delivers all that had committed when it was called.
func (p *poller) catchUp(ctx context.Context) error {
	for {
		began := time.Now()
		heads, full, err := p.readHeads(ctx)
		// A sweep may have deleted whatever committed after the last whole poll.
		if time.Since(p.complete) >= p.retention {
			p.endAll(errOutage)
		}
		if err == nil {
			err = p.deliver(ctx, heads, began)
		}
		if err == nil {
			err = p.audit(ctx)
		}
		if err != nil {
			return err
		}
		if !full {
			p.complete = began
			p.polled.Store(&began)
			return nil
		}
	}
}

// readHeads returns the rows that are new. It is one statement, and so one
// snapshot: it cannot see a message without those that committed before it.
func (p *poller) readHeads(ctx context.Context) (heads []engine.Head, full bool, err error) {
	c := p.table.Background()
	spans, seen := p.cursor.spans()
	anchored, reset := p.cursor.high == 0, false
	// A stalled poll is given up while there is time for another.
	ctx, cancel := context.WithTimeout(ctx, min(max(p.retention/4, time.Second), 5*time.Second))
	defer cancel()
	// From high itself, to notice a table that was reset.
	heads, err = p.rows.Heads(ctx, c, spans, p.cursor.high, seen+1+page)
	full = int64(len(heads)) == seen+1+page
	heads = slices.DeleteFunc(heads, func(h engine.Head) bool {
		if h.ID == p.cursor.high {
			anchored, reset = true, h.Stamp > p.cursor.latest
		}
		return !p.cursor.unseen(h.ID)
	})
	if err == nil && !anchored && !full && time.Since(p.checked) >= time.Second {
		// Usually the row was swept. But a row that is newer than all that were
		// seen, under an id that was seen, is a reset.
		var newest []engine.Head
		newest, err = p.rows.Newest(ctx, c, p.cursor.latest)
		reset, p.checked = len(newest) > 0 && !p.cursor.unseen(newest[0].ID) && newest[0].Stamp > p.cursor.latest, time.Now()
	}
	if err == nil && reset {
		p.endAll(errReset)
		p.cursor = cursor{}
		return nil, true, nil
	}
	return heads, full, err
}

// deliver fetches the messages that somebody here wants, and moves the cursor
// with each, so that a failure on the way repeats and skips nothing.
func (p *poller) deliver(ctx context.Context, heads []engine.Head, now time.Time) error {
	var wanted []int64
	for _, h := range heads {
		if p.wanted(h.Channel) {
			wanted = append(wanted, h.ID)
		}
	}
	// pass moves the cursor up to id. A wanted message that it skips is gone.
	pass := func(id int64) {
		for ; len(heads) > 0 && heads[0].ID <= id; heads = heads[1:] {
			h := heads[0]
			if _, missed := slices.BinarySearch(wanted, h.ID); missed && h.ID != id {
				p.each(h.Channel, func(s *Subscription) { s.cancel(errGone) })
			}
			p.cursor.see(h.ID, h.Stamp, now)
		}
	}
	for ids := range slices.Chunk(wanted, engine.MaxList) {
		p.busy = now
		err := p.rows.Bodies(ctx, p.table.Background(), ids, func(id int64, body []byte) {
			channel := heads[slices.IndexFunc(heads, func(h engine.Head) bool { return h.ID == id })].Channel
			pass(id)
			p.each(channel, func(s *Subscription) { s.push(body) })
		})
		if err != nil {
			return err
		}
	}
	if len(heads) > 0 {
		pass(heads[len(heads)-1].ID + 1)
	}
	return nil
}

// audit tells the holes of open transactions from those of ids that were
// rolled back or never used. A dirty read sees the former, and takes no lock.
func (p *poller) audit(ctx context.Context) error {
	// Often enough to find a row in a quiet hole before it can be swept.
	now, period := time.Now(), min(p.retention/4, 2*time.Second)
	spans := p.cursor.auditable(now, period)
	if len(spans) == 0 {
		return nil
	}
	var ids []int64
	for some := range slices.Chunk(spans, maxSpans) {
		found, err := p.rows.Pending(ctx, p.table.Background(), some)
		if err != nil {
			return err
		}
		ids = append(ids, slices.DeleteFunc(found, func(id int64) bool { return !p.cursor.unseen(id) })...)
	}
	if !p.anyWanted() {
		period = 0 // there is no order to keep yet, so no young hole to go on polling
	}
	p.cursor.audited(ids, now, period, max(p.retention, time.Minute))
	return nil
}
