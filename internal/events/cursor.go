package events

import (
	"slices"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
)

const (
	// maxSpans is the most spans in a statement. Beyond that the closest are merged,
	// and the rows between them are read again.
	maxSpans = 1024
	// maxAudit is the most spans in an audit, which may take several statements.
	maxAudit = 8 * maxSpans
	// pollHoles is how many holes a poll covers at least, quiet or not.
	pollHoles = 15
	// maxFresh is how many holes may appear between audits.
	// auto_increment_increment makes one for each message.
	maxFresh = 1024
	// maxQuiet bounds the holes that are kept although they were found empty.
	maxQuiet = 1 << 16
)

// cursor knows which ids have been seen committed: all up to high, but for the
// holes. An id is handed out before its row commits, so a hole may yet fill.
type cursor struct {
	high   int64
	latest int64     // the latest insert time of a row that was seen
	holes  []hole    // in order
	looked time.Time // when the last audit was
	fresh  int       // holes since then
}

// hole is a span of ids that no poll has seen.
type hole struct {
	engine.Span
	found time.Time
	// quiet is set while the last audit saw no row there, committed or not. An
	// insert can stall between getting its id and writing its row, so the hole is
	// not dropped at once.
	quiet bool
}

// spans returns what to poll, and how many ids that were seen before it covers.
// It covers every hole that is not quiet, and quiet ones up to pollHoles.
func (c *cursor) spans() (spans []engine.Span, seen int64) {
	room := pollHoles
	for _, h := range c.holes {
		if !h.quiet {
			room--
		}
	}
	for _, h := range slices.Backward(c.holes) {
		if h.quiet {
			if room--; room < 0 {
				continue
			}
		}
		spans = append(spans, h.Span)
	}
	slices.Reverse(spans)
	return merge(spans, maxSpans)
}

// merge joins the closest of the ordered spans until at most n are left, and
// returns how many ids it took in by that.
func merge(spans []engine.Span, n int) (merged []engine.Span, extra int64) {
	if len(spans) <= n {
		return spans, 0
	}
	gaps := make([]int64, len(spans)-1)
	for i := range gaps {
		gaps[i] = spans[i+1].Lo - spans[i].Hi - 1
	}
	widest := slices.Sorted(slices.Values(gaps))[len(gaps)-n] // that is closed
	merged = []engine.Span{spans[0]}
	for i, gap := range gaps {
		if gap <= widest {
			merged[len(merged)-1].Hi, extra = spans[i+1].Hi, extra+gap
		} else {
			merged = append(merged, spans[i+1])
		}
	}
	return merged, extra
}

func (c *cursor) find(id int64) (int, bool) {
	return slices.BinarySearchFunc(c.holes, id, func(h hole, id int64) int {
		switch {
		case h.Hi < id:
			return -1
		case h.Lo > id:
			return 1
		}
		return 0
	})
}

// unseen reports whether id is yet to be seen.
func (c *cursor) unseen(id int64) bool {
	if id > c.high {
		return true
	}
	_, ok := c.find(id)
	return ok
}

// see records that id has committed.
func (c *cursor) see(id, stamp int64, now time.Time) {
	c.latest = max(c.latest, stamp)
	if id > c.high {
		if id > c.high+1 {
			if len(c.holes) == 0 {
				c.looked = now
			}
			c.holes = append(c.holes, hole{Span: engine.Span{Lo: c.high + 1, Hi: id - 1}, found: now})
			c.fresh++
		}
		c.high = id
		return
	}
	i, ok := c.find(id)
	if !ok {
		return
	}
	before, after := c.holes[i], c.holes[i]
	before.Hi, after.Lo = id-1, id+1
	rest := slices.DeleteFunc([]hole{before, after}, func(h hole) bool { return h.Lo > h.Hi })
	c.holes = slices.Replace(c.holes, i, i+1, rest...)
}

// auditable returns spans that cover every hole, if an audit is due: each
// period, and sooner when there are many new holes.
func (c *cursor) auditable(now time.Time, period time.Duration) []engine.Span {
	if len(c.holes) == 0 || (now.Sub(c.looked) < period && c.fresh <= maxFresh) {
		return nil
	}
	spans := make([]engine.Span, len(c.holes))
	for i, h := range c.holes {
		spans[i] = h.Span
	}
	spans, _ = merge(spans, maxAudit)
	return spans
}

// audited takes the ordered ids that a dirty read found in the holes. A hole
// with a row stays for as long as its transaction does. One without goes quiet
// at the age of a period, and is dropped at the age of keep.
func (c *cursor) audited(ids []int64, now time.Time, period, keep time.Duration) {
	empties := 0
	for i := len(c.holes) - 1; i >= 0; i-- { // newest first, so that the oldest go
		h := &c.holes[i]
		age := now.Sub(h.found)
		at, _ := slices.BinarySearch(ids, h.Lo)
		empty := at == len(ids) || ids[at] > h.Hi
		if h.quiet = empty && (h.quiet || age >= period); !empty {
			continue
		}
		if empties++; empties > maxQuiet || age >= keep {
			h.Hi = 0
		}
	}
	c.holes = slices.DeleteFunc(c.holes, func(h hole) bool { return h.Hi == 0 })
	c.looked, c.fresh = now, 0
}
