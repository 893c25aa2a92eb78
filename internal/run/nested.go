package run

import (
	"errors"
	"reflect"
	"runtime"
)

var errNested = errors.New("inkanstore: this call is inside Update's function, and needs the connection or the write lock that Update holds; make it before or after")

// Host runs a function of the app's while c holds a connection. That function
// gets no context, so a store call inside it can only be told by its stack.
//
//go:noinline
func (c Conn) Host(fn func()) {
	c.pool.hosts.Add(1)
	defer c.pool.hosts.Add(-1)
	fn()
}

// Hosted returns how many calls of Host this goroutine is inside.
func (c Conn) Hosted() (depth int) {
	if c.pool.hosts.Load() == 0 {
		return 0
	}
	host := reflect.ValueOf(Conn.Host).Pointer()
	var stack [64]uintptr
	for skip, n := 0, len(stack); n == len(stack); skip += n {
		n = runtime.Callers(skip, stack[:])
		for _, pc := range stack[:n] {
			if fn := runtime.FuncForPC(pc - 1); fn != nil && fn.Entry() == host {
				depth++
			}
		}
	}
	return depth
}

// CheckNesting refuses a call that could only wait for the Updates that it is in.
func (c Conn) CheckNesting(write bool) error {
	hosts := int(c.pool.hosts.Load())
	if hosts == 0 {
		return nil
	}
	limit := limitFor(c.pool.maxOpen())
	if write && c.pool.traits.OneWriter {
		limit = 1
	}
	if hosts >= limit && c.Hosted() >= limit {
		return errNested
	}
	return nil
}
