package core

import (
	"context"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/keys"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Handle is the underlying type of the public Store. It shows apps nothing, and
// lets this module's packages in: (*core.Handle)(store).View().
type Handle struct{ view View }

// View returns what the handle stands for.
func (h *Handle) View() *View { return &h.view }

// View is a plugin as one Store sees it.
type View struct {
	// Core is nil if the plugin is not registered.
	Core *Core
	// DB is the app's handle, which may be in a transaction.
	DB    *gorm.DB
	Space keys.Space
	// Err is from making the view; every call returns it.
	Err error
}

// Check returns the error that every call on the view would.
func (v *View) Check() error {
	switch {
	case v.Core == nil:
		return fault.ErrNotRegistered
	case v.Core.closed.Load():
		return fault.ErrClosed
	case v.Err != nil:
		return v.Err
	case v.DB.DryRun:
		return gorm.ErrDryRunModeUnsupported
	}
	return nil
}

// Route checks that the view is usable, and finds where a table's statements go.
func (v *View) Route(ctx context.Context, t Table) (run.Conn, error) {
	if err := v.Check(); err != nil {
		return run.Conn{}, err
	}
	return v.Core.Tables[t].Conn(ctx, v.DB)
}

// Call is an operation that has ended. OK says whether it found, added or
// acquired what it was after.
type Call struct {
	Operation, Namespace string
	Waited, Duration     time.Duration
	OK, Background       bool
	Err                  error
}

// Observe starts timing an operation, and returns the function that reports it.
func (v *View) Observe(ctx context.Context, operation string) func(waited time.Duration, ok bool, err error) {
	if v.Core == nil || v.Core.Config.Observer == nil {
		return func(time.Duration, bool, error) {}
	}
	began := time.Now()
	return func(waited time.Duration, ok bool, err error) {
		v.Core.Config.Observer(ctx, Call{Operation: operation, Namespace: v.Space.Path(), Waited: waited, Duration: time.Since(began), OK: ok, Err: err})
	}
}
