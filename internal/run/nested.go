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

// Hosted reports whether this goroutine is inside Host.
func (c Conn) Hosted() bool {
	if c.pool.hosts.Load() == 0 {
		return false
	}
	host := reflect.ValueOf(Conn.Host).Pointer()
	var stack [64]uintptr
	for skip, n := 0, len(stack); n == len(stack); skip += n {
		n = runtime.Callers(skip, stack[:])
		for _, pc := range stack[:n] {
			if runtime.FuncForPC(pc-1).Entry() == host {
				return true
			}
		}
	}
	return false
}

// CheckNesting refuses a call that could only wait for the Update that it is in.
func (c Conn) CheckNesting(write bool) error {
	p := c.pool
	if p.hosts.Load() > 0 && ((write && p.traits.OneWriter) || p.maxOpen() == 1) && c.Hosted() {
		return errNested
	}
	return nil
}
