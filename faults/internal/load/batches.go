package load

import (
	"fmt"
	"slices"
	"sync"

	"github.com/inkanstore/inkanstore/faults/internal/local"
)

// call is one that succeeded.
type call struct {
	kind    op
	subject string
}

// batch is the calls that one commit, or one read, is known to have served.
type batch struct{ calls []call }

// company is a way in which a call can share its batch with another.
type company struct {
	name string
	is   func(a, b call) bool
	// wanted is the kinds of call that must be seen in it.
	wanted []op
}

var companies = []company{
	{"another call", func(call, call) bool { return true }, []op{opGet, opTTL, opPublish}},
	{"another for its key", func(a, b call) bool { return a.subject == b.subject }, []op{opHotKey}},
	{"another kind", func(a, b call) bool { return a.kind != b.kind }, []op{opLock, opUnlock}},
	// Both calls are then in one history, whose check covers how the batch ordered them.
	{"another kind for its key", func(a, b call) bool { return a.kind != b.kind && a.subject == b.subject }, keyWrites},
}

// batches counts the pairs of calls that shared a batch, in all apps.
type batches struct {
	mu    sync.Mutex
	pairs map[sighting]int
}

type sighting struct {
	kind    op
	company string
}

// join adds a call to a batch.
func (bs *batches) join(b *batch, c call) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	if bs.pairs == nil {
		bs.pairs = map[sighting]int{}
	}
	for _, other := range b.calls {
		for _, company := range companies {
			if company.is(c, other) {
				bs.pairs[sighting{c.kind, company.name}]++
				bs.pairs[sighting{other.kind, company.name}]++
			}
		}
	}
	b.calls = append(b.calls, c)
}

// wanted returns the counts that must not be 0, and the same in words.
func (bs *batches) wanted() (counts []int, text []byte) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	for _, company := range companies {
		text = fmt.Appendf(text, "\nbatched with %s:", company.name)
		for _, kind := range company.wanted {
			n := bs.pairs[sighting{kind, company.name}]
			counts, text = append(counts, n), fmt.Appendf(text, " %s %d;", kind, n)
		}
	}
	return counts, text
}

// AwaitBatches returns once each call that can be batched has been, and each
// kind of write has shared a commit with another kind for the same key.
func (l *Load) AwaitBatches() {
	l.t.Helper()
	local.Await(l.t, "batches", func() error {
		if counts, text := l.batches.wanted(); slices.Contains(counts, 0) {
			return fmt.Errorf("some have not been seen:%s", text)
		}
		return nil
	})
}
