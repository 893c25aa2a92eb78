package main

import (
	"context"
	"io"
	"log"
	"time"

	"github.com/glebarez/sqlite"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/inkanstore/inkanstore"
)

// plugin is inkanstore, through its public API.
type plugin struct {
	*inkanstore.Store
	db *gorm.DB
}

// openPlugin has GORM's default settings, but its log goes nowhere.
func openPlugin(dsn string, connections int, open *closers, opts ...inkanstore.Option) (*plugin, error) {
	pool, err := openPool(dsn, connections, open)
	if err != nil {
		return nil, err
	}
	dialector := mysql.New(mysql.Config{Conn: pool})
	if isSQLite(dsn) {
		dialector = &sqlite.Dialector{Conn: pool}
	} else if isPostgres(dsn) {
		dialector = postgres.New(postgres.Config{Conn: pool})
	}
	quiet := logger.New(log.New(io.Discard, "", 0), logger.Config{SlowThreshold: 200 * time.Millisecond, LogLevel: logger.Warn})
	db, err := gorm.Open(dialector, &gorm.Config{Logger: quiet})
	if err != nil {
		return nil, err
	}
	p := inkanstore.New(opts...)
	if err := db.Use(p); err != nil {
		return nil, err
	}
	open.onClose(p.Close)
	return &plugin{inkanstore.From(db), db}, nil
}

func (p *plugin) tryLock(ctx context.Context, name string) (unlock, error) {
	lease, err := p.Lock(ctx, name)
	return lease.Unlock, err
}

func (p *plugin) waitLock(ctx context.Context, name string) (unlock, error) {
	lease, err := p.WaitLock(ctx, name)
	return lease.Unlock, err
}

func (p *plugin) subscribe(ctx context.Context, channel string) (receive, error) {
	sub, err := p.Subscribe(ctx, channel)
	return func(dest any) error {
		message, open := <-sub.Messages()
		if !open {
			return must(false, sub.Err())
		}
		return message.Decode(dest)
	}, err
}

func (p *plugin) appQuery(ctx context.Context) error { return p.db.WithContext(ctx).Exec("DO 1").Error }

func (p *plugin) transaction(ctx context.Context, fn func(client) error) error {
	return retry(func() error {
		return p.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error { return fn(&plugin{inkanstore.From(tx), tx}) })
	})
}
