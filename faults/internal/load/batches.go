package load

import (
	"fmt"
	"slices"
	"sync"

	"github.com/inkanstore/inkanstore/faults/internal/dialect"
	"github.com/inkanstore/inkanstore/faults/internal/local"
)

// call is one that succeeded.
type call struct {
	kind    op
	subject string
}

// batch is the calls that one commit, or one read, is known to have served.
type batch struct {
	calls        []call
	oneStatement bool
}

// company is a way in which a call can share its batch with another.
type company struct {
	name string
	is   func(a, b call) bool
	// wanted is the kinds of call that must be seen in it.
	wanted []op
	// oneStatement leaves out the batches that took a transaction.
	oneStatement bool
}

var companies = []company{
	{name: "another call", is: func(call, call) bool { return true }, wanted: []op{opGet, opTTL, opPublish}},
	{name: "another for its key", is: func(a, b call) bool { return a.subject == b.subject }, wanted: []op{opHotKey}},
	{name: "another kind", is: func(a, b call) bool { return a.kind != b.kind }, wanted: []op{opLock, opUnlock}},
	{name: "another kind for its key", is: mixed, wanted: keyWrites},
	{name: "another kind for its key, in one statement", is: mixed, wanted: []op{opSet, opAdd, opReplace, opExpire, opIncrement, opDelete}, oneStatement: true},
}

// mixed calls are in one history, whose check covers how the batch ordered them.
func mixed(a, b call) bool { return a.kind != b.kind && a.subject == b.subject }

// batches counts the pairs of calls that shared a batch, in all apps.
type batches struct {
	dialect dialect.Dialect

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
			if company.is(c, other) && (b.oneStatement || !company.oneStatement) {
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
		if company.oneStatement && !bs.dialect.OneStatement {
			continue
		}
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
