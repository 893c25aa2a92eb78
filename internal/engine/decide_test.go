package engine

import (
	"maps"
	"math"
	"math/big"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/fault"
)

func row(value string, left time.Duration) Entry {
	return Entry{Exists: true, Value: []byte(value), Left: left}
}

// write makes changes to rows, as an engine does.
func write(t *testing.T, rows map[string]Entry, changes []Change) {
	for _, change := range changes {
		entry := rows[change.Key]
		require.Equal(t, !entry.Exists, change.New)
		if change.Value != nil {
			entry.Value = change.Value
		}
		if !change.KeepTTL {
			entry.Left = change.TTL
		}
		entry.Left += change.Extend
		entry.Exists = true
		if rows[change.Key] = entry; change.Remove {
			delete(rows, change.Key)
		}
	}
}

func TestEachKindOnEachRow(t *testing.T) {
	const ttl = time.Minute
	live, expired, claim, none := row("7", time.Hour), row("7", -1), row("7", ClaimTTL), Entry{}
	written := row("1", ttl)
	type result struct {
		done bool
		row  Entry
	}
	for _, c := range []struct {
		kind Kind
		old  string
		// On a live row, an expired one, a claim, and no row:
		want [4]result
	}{
		{Set, "", [4]result{{true, written}, {true, written}, {true, written}, {true, written}}},
		{Add, "", [4]result{{false, live}, {true, written}, {true, written}, {true, written}}},
		{Replace, "", [4]result{{true, written}, {false, expired}, {false, none}, {false, none}}},
		{Expire, "", [4]result{{true, row("7", ttl)}, {false, expired}, {false, none}, {false, none}}},
		{Increment, "", [4]result{{true, row("8", time.Hour)}, {true, written}, {true, written}, {true, written}}},
		{Delete, "", [4]result{{true, none}, {true, none}, {true, none}, {true, none}}},
		{DeleteIf, "7", [4]result{{true, none}, {false, expired}, {false, claim}, {false, none}}},
		{DeleteIf, "8", [4]result{{false, live}, {false, expired}, {false, claim}, {false, none}}},
		{Fill, "7", [4]result{{false, live}, {false, expired}, {true, written}, {false, none}}},
		{Fill, "8", [4]result{{false, live}, {false, expired}, {false, claim}, {false, none}}},
		{IncrementIf, "", [4]result{{false, live}, {false, expired}, {false, none}, {false, none}}},
		{Void, "", [4]result{{false, live}, {false, expired}, {false, none}, {false, none}}},
	} {
		for i, before := range []Entry{live, expired, claim, none} {
			op := &Op{Kind: c.kind, Key: "k", Value: []byte("1"), Old: []byte(c.old), By: 1, TTL: ttl}
			rows := map[string]Entry{"k": before}
			write(t, rows, Decide([]*Op{op}, rows))
			assert.Equal(t, c.want[i], result{op.Done, rows["k"]}, "kind %d with %q on row %d", c.kind, c.old, i)
		}
	}
}

func TestABatchIsItsOpsOneAfterAnother(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	values, ttls := []string{"1", "2", `"text"`, "9223372036854775807"}, []time.Duration{0, time.Hour, ClaimTTL, Expired}
	value := func() string { return values[random.IntN(len(values))] }
	for range 1000 {
		rows := map[string]Entry{"a": row(value(), ttls[random.IntN(len(ttls))])}
		oneByOne := maps.Clone(rows)
		var batch, want []*Op
		for range 1 + random.IntN(20) {
			op := Op{
				Kind: Kind(random.IntN(int(Meter) + 1)), Key: []string{"a", "b"}[random.IntN(2)],
				Value: []byte(value()), Old: []byte(value()), TTL: ttls[random.IntN(len(ttls))], By: random.Int64N(3) - 1,
			}
			op.Bounds = Bounds{Floor: random.Int64N(3) - 1, Ceiling: 1 + random.Int64N(3), MustExist: random.IntN(2) == 0}
			if op.Kind == Meter {
				op.By, op.Drain, op.Tick, op.TTL = 1, 1, time.Hour, time.Duration(1+random.IntN(3))*time.Hour
			}
			alone := op
			write(t, oneByOne, Decide([]*Op{&alone}, oneByOne))
			batch, want = append(batch, &op), append(want, &alone)
		}
		write(t, rows, Decide(batch, rows))
		require.Equal(t, want, batch)
		require.Equal(t, oneByOne, rows)
	}
}

func TestIncrementsAreExactAtTheEdges(t *testing.T) {
	edges := []int64{math.MinInt64, math.MinInt64 + 1, -2, -1, 0, 1, 2, math.MaxInt64 - 1, math.MaxInt64}
	for _, before := range edges {
		for _, by := range edges {
			op := &Op{Kind: Increment, Key: "k", By: by}
			changes := Decide([]*Op{op}, map[string]Entry{"k": row(strconv.FormatInt(before, 10), 0)})
			if sum := new(big.Int).Add(big.NewInt(before), big.NewInt(by)); sum.IsInt64() {
				require.Equal(t, sum.Int64(), op.Count)
				require.Equal(t, []Change{{Key: "k", Value: []byte(sum.String()), KeepTTL: true}}, changes)
			} else {
				require.ErrorIs(t, op.Refusal, fault.ErrOverflow, "%d + %d", before, by)
				require.Empty(t, changes)
			}
		}
	}
}

func TestIncrementReadsAnyWholeNumber(t *testing.T) {
	lessOne := func(entry Entry) *Op {
		op := &Op{Kind: Increment, Key: "k", By: -1}
		Decide([]*Op{op}, map[string]Entry{"k": entry})
		return op
	}
	for text, want := range map[string]int64{"42.0": 41, "4.2e1": 41, "9223372036854775808": math.MaxInt64} {
		assert.Equal(t, want, lessOne(row(text, 0)).Count, text)
	}
	// The last is a value that the engine left out for its length.
	for _, entry := range []Entry{row(`"12"`, 0), row("1.5", 0), row("null", 0), row("1."+strings.Repeat("0", maxCount), 0), {Exists: true}} {
		assert.ErrorIs(t, lessOne(entry).Refusal, fault.ErrNotInteger, "%.20s", entry.Value)
	}
}

func TestDecidePassesOverFailedOpsAndSortsItsChanges(t *testing.T) {
	ops := []*Op{
		{Key: "c", Value: []byte("1")}, {Key: "held", Value: []byte("1"), Outcome: Outcome{Err: assert.AnError}}, {Key: "a", Value: []byte("2")},
		{Key: "came and went", Value: []byte("3")}, {Kind: Delete, Key: "came and went"},
	}
	require.Equal(t, []Change{{Key: "a", Value: []byte("2"), New: true}, {Key: "c", Value: []byte("1"), New: true}}, Decide(ops, nil))
	require.Equal(t, "c", ops[0].Key, "the caller's order stays")
	require.False(t, ops[1].Done)
}
