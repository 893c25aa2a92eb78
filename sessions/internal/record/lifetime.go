package record

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

const defaultLifetime = 30 * 24 * time.Hour

// ErrEnded means that a session was logged out or replaced, or has expired.
var ErrEnded = errors.New("sessions: the session has ended")

// Began is when a session's lifetime began, in Unix milliseconds. It is 0 in
// what releases without a lifetime stored.
type Began int64

// Now is when a new session begins.
func Now() Began { return Began(time.Now().UnixMilli()) }

// OrNow starts the lifetime of a session that has had none.
func (b Began) OrNow() Began { return cmp.Or(b, Now()) }

// TTL returns how long a session that is saved now may stay: for idle, but not
// past its lifetime. If that is over, the error is ErrEnded. An idle of 0 and a
// negative lifetime are no limit, and a lifetime of 0 is the default.
func (b Began) TTL(idle, lifetime time.Duration) (time.Duration, error) {
	switch {
	case lifetime < 0:
		return idle, nil
	case lifetime == 0: // the default must not cut short a longer "remember me"
		lifetime = max(defaultLifetime, idle)
	case lifetime < time.Second:
		return 0, fmt.Errorf("sessions: a Lifetime of %v is under a second; it takes a time.Duration, such as 12*time.Hour", lifetime)
	}
	age := max(time.Since(time.UnixMilli(int64(b.OrNow()))), 0) // another machine's clock may be ahead
	left := lifetime - age
	if left < time.Millisecond {
		return 0, ErrEnded
	}
	return min(cmp.Or(idle, left), left), nil
}
