package logins

import (
	"encoding/json"
	"time"
)

const (
	// maxSpellings bounds a tally's size. Attempts under further spellings count,
	// but no success takes them off.
	maxSpellings = 100
	// bareCountMask selects the attempts from a tally that is only a number.
	bareCountMask = 1<<40 - 1
)

// tally is what is stored of one window's attempts at look-alike names. It is
// one value, so that the total and its parts change and expire together.
type tally struct {
	// Window is the length that the window was opened with.
	Window time.Duration `json:"window"`
	Total  int64         `json:"total"`
	// Spellings has the part of Total that was made under each name, by its digest.
	Spellings map[string]int64 `json:"spellings,omitempty"`
}

func (t *tally) add(spelling string) {
	t.Total++
	if t.Spellings == nil {
		t.Spellings = map[string]int64{}
	}
	if t.Spellings[spelling] > 0 || len(t.Spellings) < maxSpellings {
		t.Spellings[spelling]++
	}
}

func (t *tally) takeOff(spelling string) {
	t.Total -= t.Spellings[spelling]
	delete(t.Spellings, spelling)
}

// UnmarshalJSON also reads a bare count, as the first version stored it. Any
// other value is an empty tally, so that it locks nobody out.
func (t *tally) UnmarshalJSON(text []byte) error {
	type fields tally
	var whole fields
	var count int64
	*t = tally{}
	if json.Unmarshal(text, &whole) == nil && whole.Total >= 0 {
		*t = tally(whole)
	} else if json.Unmarshal(text, &count) == nil && count > 0 {
		t.Total = count & bareCountMask
	}
	return nil
}
