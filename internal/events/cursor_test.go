package events

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/engine"
)

const period, keep = 2 * time.Second, time.Minute

// insert is the life of one id in the model.
type insert struct {
	written   time.Time // from then on a dirty read sees it
	ends      time.Time
	rollsBack bool
	stalled   bool // between getting its id and writing its row
}

// model is a messages table, and a poller that follows it with a cursor.
type model struct {
	t       *testing.T
	now     time.Time
	cursor  cursor
	inserts map[int64]insert
	ids     []int64        // all that were handed out, in order
	owed    map[int64]bool // those that commit, and have not been delivered
}

func newModel(t *testing.T) *model {
	return &model{t: t, now: time.Unix(1e9, 0), inserts: map[int64]insert{}, owed: map[int64]bool{}}
}

func (m *model) begin(step int64, in insert) {
	id := step
	if len(m.ids) > 0 {
		id += m.ids[len(m.ids)-1]
	}
	if m.ids, m.inserts[id] = append(m.ids, id), in; !in.rollsBack {
		m.owed[id] = true
	}
}

// read returns the ids in spans that a committed read sees, or else a dirty one.
func (m *model) read(spans []engine.Span, dirty bool) (found []int64) {
	require.LessOrEqual(m.t, len(spans), maxAudit)
	for _, span := range spans {
		at, _ := slices.BinarySearch(m.ids, span.Lo)
		for ; at < len(m.ids) && m.ids[at] <= span.Hi; at++ {
			in := m.inserts[m.ids[at]]
			if open := m.now.Before(in.ends); (!open && !in.rollsBack) || (open && dirty && !m.now.Before(in.written)) {
				found = append(found, m.ids[at])
			}
		}
	}
	require.True(m.t, slices.IsSorted(found))
	return found
}

// poll lets time pass, then does what the poller does.
func (m *model) poll(after time.Duration) {
	m.now = m.now.Add(after)
	spans, seen := m.cursor.spans()
	seen++
	for _, id := range m.read(append(spans, engine.Span{Lo: m.cursor.high, Hi: math.MaxInt64}), false) {
		if !m.cursor.unseen(id) {
			seen--
			continue
		}
		require.True(m.t, m.owed[id], "%d arrived twice", id)
		delete(m.owed, id)
		m.cursor.see(id, 0, m.now)
	}
	require.GreaterOrEqual(m.t, seen, int64(0), "rows that were seen before could fill a poll's limit")
	for id := range m.owed {
		due := m.inserts[id].ends
		if m.inserts[id].stalled { // its hole may have gone quiet, until the next audit
			due = due.Add(3 * period)
		}
		if !m.now.Before(due) {
			require.FailNow(m.t, "a poll missed a row that had committed", "id %d", id)
		}
	}
	if spans := m.cursor.auditable(m.now, period); len(spans) > 0 {
		dirty := slices.DeleteFunc(m.read(spans, true), func(id int64) bool { return !m.cursor.unseen(id) })
		m.cursor.audited(dirty, m.now, period, keep)
	}
}

// settle polls until every transaction has ended and every hole has had its time.
func (m *model) settle(longest time.Duration) {
	for range (longest + 3*keep) / time.Second {
		m.poll(time.Second)
	}
	require.Empty(m.t, slices.Sorted(maps.Keys(m.owed)), "never delivered")
	require.Empty(m.t, m.cursor.holes, "never forgotten")
}

func TestRandomHistoriesDeliverEachCommitOnce(t *testing.T) {
	lengths := []time.Duration{0, 0, 0, 10 * time.Millisecond, time.Second, 10 * time.Second, 3 * keep}
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			m, random := newModel(t), rand.New(rand.NewPCG(seed, 0))
			upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d) + 1)) }
			for range 200 {
				for range random.IntN(4) {
					in := insert{written: m.now, rollsBack: random.IntN(5) == 0, stalled: random.IntN(20) == 0}
					if in.stalled {
						in.written = m.now.Add(upTo(keep / 2))
					}
					in.ends = in.written.Add(upTo(lengths[random.IntN(len(lengths))]))
					m.begin([]int64{1, 7}[seed%2], in)
				}
				m.poll(upTo([]time.Duration{10 * time.Millisecond, time.Second}[seed/2%2]))
			}
			m.settle(4 * keep)
		})
	}
}

// With auto_increment_increment=7 every message leaves a hole.
func TestUnusedIDsCostBoundedMemory(t *testing.T) {
	m := newModel(t)
	m.begin(7, insert{written: m.now, ends: m.now.Add(2 * keep)}) // must outlast the crowd
	for range maxQuiet/page + 4 {
		for range page {
			m.begin(7, insert{})
		}
		m.poll(time.Millisecond)
		require.LessOrEqual(t, len(m.cursor.holes), maxQuiet+page)
	}
	m.poll(keep)
	require.Len(t, m.cursor.holes, 1, "only the open transaction's is left")
	m.settle(2 * keep)
}

func TestMergeClosesTheNarrowestGaps(t *testing.T) {
	span := func(lo, hi int64) engine.Span { return engine.Span{Lo: lo, Hi: hi} }
	merged, extra := merge([]engine.Span{span(1, 2), span(4, 4), span(100, 101), span(105, 106), span(900, 900)}, 3)
	require.Equal(t, []engine.Span{span(1, 4), span(100, 106), span(900, 900)}, merged)
	require.EqualValues(t, 4, extra)
}
