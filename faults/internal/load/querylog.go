package load

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/inkanstore/inkanstore/faults/internal/dialect"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// queryLog watches one app at its driver, and finds the commit or the read that
// served a call. To succeed, a call needs a statement that has its subject, such
// as its key, for an argument. So if there was only one candidate while it ran,
// that was it. Where there were more, the log concludes nothing.
type queryLog struct {
	batches *batches

	mu     sync.Mutex          // guards all below, and each trace, statement and stretch
	open   map[string][]*trace // by subject
	latest map[int64]*stretch  // by connection
}

// stretch is a connection's statements between two that have no arguments. If
// the second is a COMMIT, they were one transaction.
type stretch struct {
	batch
	committed bool
}

type statement struct {
	batch
	reads bool
	in    *stretch
}

// trace is a call, and the statements that named its subject meanwhile.
type trace struct {
	call
	log        *queryLog
	statements []*statement
}

func newQueryLog(b *batches) *queryLog {
	return &queryLog{batches: b, open: map[string][]*trace{}, latest: map[int64]*stretch{}}
}

// Texts returns a statement's arguments that are text, and the texts in its lists.
func Texts(d dialect.Dialect, st testdb.Statement) (texts []string) {
	for _, arg := range st.Args {
		switch arg := arg.(type) {
		case string:
			texts = append(texts, d.Elements(arg)...)
		case []byte:
			texts = append(texts, string(arg))
		}
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

func (q *queryLog) before(_ context.Context, st testdb.Statement) error {
	texts := Texts(q.batches.dialect, st)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.latest[st.Conn] == nil {
		q.latest[st.Conn] = new(stretch)
	}
	sent := &statement{batch: batch{oneStatement: true}, reads: strings.HasPrefix(st.SQL, "SELECT"), in: q.latest[st.Conn]}
	for _, text := range texts {
		for _, t := range q.open[text] {
			t.statements = append(t.statements, sent)
		}
	}
	return nil
}

func (q *queryLog) after(_ context.Context, st testdb.Statement) {
	if len(st.Args) > 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.latest[st.Conn].committed = st.SQL == "COMMIT" && st.Err == nil
	delete(q.latest, st.Conn)
}

// follow is for a call that is about to begin. The trace's end must follow.
func (q *queryLog) follow(kind op, subject string) *trace {
	t := &trace{call: call{kind, subject}, log: q}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.open[subject] = append(q.open[subject], t)
	return t
}

// end is for a call that has returned.
func (t *trace) end(served bool) {
	q := t.log
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.open[t.subject] = slices.DeleteFunc(q.open[t.subject], func(other *trace) bool { return other == t }); len(q.open[t.subject]) == 0 {
		delete(q.open, t.subject)
	}
	if b := t.only(); served && b != nil {
		q.batches.join(b, t.call)
	}
}

// only returns the one batch that can have served the call, or nil.
func (t *trace) only() (only *batch) {
	reads := t.kind == opGet || t.kind == opTTL
	for _, st := range t.statements {
		var candidate *batch
		switch {
		case st.in.committed && !reads:
			candidate = &st.in.batch
		case !st.in.committed && st.reads == reads:
			candidate = &st.batch
		default:
			continue
		}
		if only != nil && only != candidate {
			return nil
		}
		only = candidate
	}
	return only
}
