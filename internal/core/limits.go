package core

import (
	"fmt"
	"time"

	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/run"
)

const (
	// MaxTTL is ten years, with their leap days.
	MaxTTL = 3653 * 24 * time.Hour
	// packetOverhead is room in a statement for all but its value.
	packetOverhead = 1 << 10
)

// MaxValue is the most bytes of a value that is sent through c.
func (v *View) MaxValue(c run.Conn) int {
	return min(v.Core.Config.MaxValue, c.MaxPacket-packetOverhead)
}

// CheckTTL refuses a TTL that cannot be meant.
func CheckTTL(ttl time.Duration) error {
	switch {
	case ttl < 0:
		return fmt.Errorf("%w: %v is negative", fault.ErrInvalidTTL, ttl)
	case ttl > 0 && ttl < time.Millisecond:
		return fmt.Errorf("%w: %v is under a millisecond; a TTL is a time.Duration, such as time.Hour", fault.ErrInvalidTTL, ttl)
	case ttl > MaxTTL:
		return fmt.Errorf("%w: %v is over ten years", fault.ErrInvalidTTL, ttl)
	}
	return nil
}
