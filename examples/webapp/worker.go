package main

import (
	"context"
	"io"
	"log"
	"os"
	"regexp"
	"strings"

	"github.com/glebarez/sqlite"
	"golang.org/x/sync/errgroup"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/inkanstore/inkanstore"
)

// postgresDSN matches both of PostgreSQL's forms: a URL, and "host=… user=…".
var postgresDSN = regexp.MustCompile(`^(postgres(ql)?://|\s*\w+\s*=)`)

func dialector(dsn string) gorm.Dialector {
	switch {
	case strings.HasPrefix(dsn, "file:"):
		return sqlite.Open(dsn)
	case postgresDSN.MatchString(dsn):
		return postgres.Open(dsn)
	default:
		return mysql.Open(dsn)
	}
}

// runWorker serves the app and runs its jobs until ctx ends or the front has gone.
func runWorker(ctx context.Context, dsn string) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()

	// Standard output is for the front, which reads the worker's URL there.
	db, err := gorm.Open(dialector(dsn), &gorm.Config{Logger: logger.New(log.Default(), logger.Config{LogLevel: logger.Error})})
	if err != nil {
		return err
	}
	plugin := inkanstore.New()
	if err := db.Use(plugin); err != nil {
		return err
	}
	defer plugin.Close()

	app, err := newApp(db)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return app.jobs.Work(ctx) })
	group.Go(func() error { return serve(ctx, 0, app.routes()) })
	return group.Wait()
}
