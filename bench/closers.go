package main

import (
	"errors"
	"slices"
)

// closers is a stack of things to close.
type closers []func() error

func (c *closers) onClose(fn func() error) { *c = append(*c, fn) }

// closeInto closes the newest first, and adds what fails to err. It is for a defer.
func (c *closers) closeInto(err *error) {
	for _, fn := range slices.Backward(*c) {
		*err = errors.Join(*err, fn())
	}
}
