package inkanstore

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/once"
)

const pluginName = "inkanstore"

// Plugin is the [gorm.Plugin]. Register it with db.Use, then call [From].
type Plugin struct {
	config config
	mu     sync.Mutex // orders Initialize and Close, and guards closed
	closed bool
	core   atomic.Pointer[core.Core]
}

// New returns a plugin for one database.
func New(opts ...Option) *Plugin { return &Plugin{config: newConfig(opts)} }

// Name implements [gorm.Plugin].
func (p *Plugin) Name() string { return pluginName }

// Initialize implements [gorm.Plugin]; db.Use calls it. It creates the tables
// that are missing, checks them all, and starts the sweep.
func (p *Plugin) Initialize(db *gorm.DB) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case db.Plugins[pluginName] == gorm.Plugin(p) && p.core.Load() != nil:
		return nil // dbresolver calls this again for each source and replica
	case p.closed:
		return ErrClosed
	case p.core.Load() != nil:
		return errors.New("inkanstore: this plugin is in use on another *gorm.DB; call New for each")
	}
	space, tables, err := describe(p.config)
	if err != nil {
		return err
	}
	c, err := core.Open(db, p.config, space, tables)
	if err != nil {
		return err
	}
	if err := errors.Join(p.registerHooks(db, c.Engine), once.ReadPrimary(db), db.Use(c)); err != nil {
		c.Close()
		return err
	}
	p.core.Store(c)
	if p.config.Sweep > 0 && !db.DryRun {
		c.StartSweeping(p.config.Sweep)
	}
	return nil
}

// Close stops the sweep and the polling, ends subscriptions and waits, and
// returns when the plugin's goroutines have gone. It ends the context of each
// held lease, but leaves the lock to Unlock or to its TTL, because the holder
// may still be working.
//
// Afterwards everything but [Lease.Unlock] returns [ErrClosed]. The pool stays
// the app's. Close may be called twice, but not from an [Observer].
func (p *Plugin) Close() error {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	if c := p.core.Load(); c != nil {
		c.Close()
	}
	return nil
}

// Shutdown is the graceful form of Close. It refuses new locks with
// [ErrClosed], lets the holders finish until ctx ends, then closes. It returns
// the context's error if a lease was still held.
func (p *Plugin) Shutdown(ctx context.Context) (err error) {
	if c := p.core.Load(); c != nil {
		err = cmp.Or(c.Locks.Drain(ctx), c.Once.Drain(ctx))
	}
	return errors.Join(err, p.Close())
}
