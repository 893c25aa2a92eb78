package ratelimit

import (
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	// rememberedKeys bounds a Limiter's memory, at about 300 bytes a key.
	rememberedKeys = 1 << 16
	// floodRefusals is how many refusals in a row make a flood. Short of that the
	// database decides every request, so a Reset shows at once.
	floodRefusals = 16
	// During a flood one request goes to the database each recheckAfter. The
	// others are refused here, on an answer no older than trustFor.
	recheckAfter = 250 * time.Millisecond
	trustFor     = 2 * recheckAfter
)

// memory has a memo for each of the keys that were used last.
type memory[A any] struct{ *lru.Cache[digest, *memo[A]] }

func newMemory[A any]() memory[A] {
	cache, _ := lru.New[digest, *memo[A]](rememberedKeys) // it fails only for a size below 1
	return memory[A]{cache}
}

func (all memory[A]) of(id digest) *memo[A] {
	m, ok := all.Get(id)
	if !ok {
		m = new(memo[A])
		if other, ok, _ := all.PeekOrAdd(id, m); ok {
			return other
		}
	}
	return m
}

// memo is the database's last answer about a key. It can refuse a request, but
// never allow one.
type memo[A any] struct {
	mu         sync.Mutex
	answer     A
	refusals   int // in a row
	noted      time.Time
	rechecking bool
}

// recall returns the last answer, and whether to refuse a request unasked.
// Refuses says whether that answer leaves no doubt that the database would.
func (m *memo[A]) recall(refuses func(A) bool) (_ A, flood bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch age := time.Since(m.noted); {
	case m.refusals < floodRefusals || age >= trustFor || !refuses(m.answer):
	case age >= recheckAfter && !m.rechecking:
		m.rechecking = true
	default:
		flood = true
	}
	return m.answer, flood
}

// note records an answer, and whether it was one more refusal in a row.
func (m *memo[A]) note(answer A, refusedAgain bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.answer, m.noted, m.rechecking = answer, time.Now(), false
	if m.refusals = min(m.refusals+1, floodRefusals); !refusedAgain {
		m.refusals = 0
	}
}
