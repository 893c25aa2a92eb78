package group

import "sync"

// Lines keeps a value for each key that somebody is using.
type Lines[T any] struct {
	mu    sync.Mutex
	lines map[string]*Line[T]
}

// Line is the users of one key. Whoever sends on Turn has the turn, until it
// receives from it.
type Line[T any] struct {
	Turn  chan struct{}
	Value T
	users int
}

// Join returns a key's line, and the function that leaves it.
func (l *Lines[T]) Join(key string) (_ *Line[T], leave func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	line := l.lines[key]
	if line == nil {
		if line = (&Line[T]{Turn: make(chan struct{}, 1)}); l.lines == nil {
			l.lines = map[string]*Line[T]{}
		}
		l.lines[key] = line
	}
	line.users++
	return line, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if line.users--; line.users == 0 {
			delete(l.lines, key)
		}
	}
}
