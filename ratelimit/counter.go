package ratelimit

import (
	"math/rand/v2"
	"strconv"
)

// counter is the stored number. Its low bits are what has been used. The rest
// are 0 in a window that a request opened and random in one that replaced
// another, which is how other processes learn that the end they know is out of date.
type counter int64

const (
	usedBits = 40 // holds MaxLimit
	marks    = 1 << 22
	// unreadable stands for a stored value that is no counter.
	unreadable counter = -1
)

func freshCounter() counter {
	return (1 + rand.N[counter](marks)) << usedBits // it only has to differ from the last
}

// counterOf returns a stored number as a counter, if it can be one.
func counterOf(n int64) counter {
	if n < 0 || counter(n).mark() > marks {
		return unreadable
	}
	return counter(n)
}

// UnmarshalJSON accepts any value, so that one of another type can be replaced.
func (c *counter) UnmarshalJSON(text []byte) error {
	*c = unreadable
	if n, err := strconv.ParseInt(string(text), 10, 64); err == nil {
		*c = counterOf(n)
	}
	return nil
}

func (c counter) used() int64 { return int64(c) & (1<<usedBits - 1) }

func (c counter) mark() int64 { return int64(c) >> usedBits }

func (c counter) remaining(limit int64) int64 { return max(limit-c.used(), 0) }
