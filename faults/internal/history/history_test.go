package history

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

type timed[S comparable] struct {
	call     Call[S]
	from, to Time
}

func judge[S comparable](t *testing.T, want error, histories map[string][]timed[S]) {
	t.Helper()
	for name, calls := range histories {
		var h History[S]
		for _, c := range calls {
			h.Add("x", c.call, c.from, c.to)
		}
		assert.ErrorIs(t, h.Check(), want, name)
	}
}

func TestKeys(t *testing.T) {
	one, two := Value{true, 1}, Value{true, 2}
	judge(t, nil, map[string][]timed[Key]{
		"a read overlaps a write":       {{Set{N: 1}, 1, 4}, {Get{}, 2, 3}},
		"an unknown write lands late":   {{Set{N: 1}, 1, Never}, {Get{}, 2, 3}, {Get{one}, 4, 5}},
		"an unknown write never lands":  {{Increment{By: 1, Unknown: true}, 1, Never}, {Get{}, 2, 3}},
		"an unknown add finds a value":  {{Set{N: 1}, 1, 2}, {Add{Set: Set{N: 2}, Unknown: true}, 3, Never}, {Get{one}, 4, 5}},
		"a count keeps its TTL":         {{Set{1, 2}, 1, 2}, {Increment{By: 1, Sum: 2, Hours: 3}, 3, 4}, {TTL{true, 2}, 5, 6}},
		"an expire keeps the value":     {{Set{1, 2}, 1, 2}, {Expire{Hours: 3, Found: true}, 3, 4}, {TTL{true, 3}, 5, 6}, {Get{one}, 5, 6}},
		"an unknown take gets the last": {{Set{N: 1}, 1, 2}, {Take{Unknown: true}, 3, Never}, {Get{}, 4, 5}},
	})
	judge(t, ErrIllegal, map[string][]timed[Key]{
		"a write is lost":               {{Set{N: 1}, 1, 2}, {Get{}, 3, 4}},
		"a deleted key comes back":      {{Set{N: 1}, 1, 2}, {Delete{}, 3, 4}, {Get{one}, 5, 6}},
		"two adds win":                  {{Add{Set: Set{N: 1}, Added: true}, 1, 2}, {Add{Set: Set{N: 2}, Added: true}, 1, 2}},
		"no add wins":                   {{Add{Set: Set{N: 1}}, 1, 2}},
		"a replace creates":             {{Replace{Set: Set{N: 1}, Replaced: true}, 1, 2}},
		"a refused replace shows":       {{Replace{Set: Set{N: 1}}, 1, 2}, {Get{one}, 3, 4}},
		"an expire is lost":             {{Set{1, 2}, 1, 2}, {Expire{Hours: 3, Found: true}, 3, 4}, {TTL{true, 2}, 5, 6}},
		"an expire finds a deleted key": {{Set{1, 2}, 1, 2}, {Delete{}, 3, 4}, {Expire{Found: true}, 5, 6}},
		"two takes win":                 {{Set{N: 1}, 1, 2}, {Take{Got: one}, 3, 4}, {Take{Got: one}, 3, 4}},
		"two increments share a sum":    {{Increment{By: 1, Sum: 1}, 1, 2}, {Increment{By: 1, Sum: 1}, 1, 2}},
		"an unknown counts twice":       {{Increment{By: 1, Unknown: true}, 1, Never}, {Get{two}, 2, 3}},
		"an unknown write is undone":    {{Set{N: 1}, 1, Never}, {Get{one}, 2, 3}, {Get{}, 4, 5}},
	})
}

func TestLocks(t *testing.T) {
	judge(t, nil, map[string][]timed[Lock]{
		"a lease expires":            {{Acquired{1}, 1, 2}, {Ended{1}, 3, Never}, {Refused{}, 4, 5}, {Acquired{2}, 6, 7}},
		"an unanswered call has won": {{Unanswered{}, 1, 2}, {Refused{}, 3, 4}},
	})
	judge(t, ErrIllegal, map[string][]timed[Lock]{
		"the holder knows second": {{Acquired{1}, 1, 2}, {Acquired{2}, 3, 4}, {Ended{1}, 5, Never}},
		"a token falls":           {{Acquired{2}, 1, 2}, {Ended{2}, 3, 4}, {Acquired{1}, 5, 6}},
		"a token repeats":         {{Acquired{1}, 1, 2}, {Ended{1}, 3, 4}, {Acquired{1}, 5, 6}},
		"a free lock is refused":  {{Acquired{1}, 1, 2}, {Ended{1}, 3, 4}, {Refused{}, 5, 6}},
	})
}
