// Command demo has several processes share one database. They count on one key,
// race for one Add, pass messages, and take turns on a lock while one holder is
// killed. It exits with status 1 if any total is wrong.
//
//	go run ./demo                                     on a temporary SQLite file
//	go run ./demo -dsn 'user:password@tcp(host)/db'   on MySQL; INKAN_TEST_DSN works too
//	go run ./demo -dsn 'postgres://user:pw@host/db'   on PostgreSQL
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"syscall"
	"time"

	"github.com/glebarez/sqlite"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/inkanstore/inkanstore"
)

// patience ends a demo that hangs, which is how a lost message would show.
const patience = 2 * time.Minute

// postgresDSN matches a URL, and the form "host=localhost user=app".
var postgresDSN = regexp.MustCompile(`^(postgres(ql)?://|\s*\w+\s*=)`)

func main() {
	run := direct
	if os.Getenv(workerVariable) != "" {
		run = work
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo failed:", err)
		os.Exit(1)
	}
}

// direct is the first process: it starts the others, and checks what they did.
func direct() error {
	dsn := flag.String("dsn", "", "a MySQL or PostgreSQL DSN (default $INKAN_TEST_DSN, or else a temporary SQLite file)")
	if flag.Parse(); flag.NArg() > 0 {
		return errors.New("it takes no arguments; give a DSN with -dsn")
	}
	// Caught, so that the clean-up runs.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()

	at := place{Engine: "MySQL", DSN: cmp.Or(*dsn, os.Getenv("INKAN_TEST_DSN")), Prefix: "demo-" + rand.Text()[:8]}
	if postgresDSN.MatchString(at.DSN) {
		at.Engine = "PostgreSQL"
	} else if at.DSN == "" {
		dir, err := os.MkdirTemp("", "inkanstore-demo")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		at.Engine, at.DSN = "SQLite", filepath.Join(dir, "demo.db")+"?_pragma=journal_mode(WAL)"
	}
	err := at.with(func(store *inkanstore.Store) error { return perform(ctx, at, store) })
	if err != nil && errors.Is(ctx.Err(), context.Canceled) {
		return errors.New("interrupted") // before Go 1.26, the context's cause does not say so
	}
	return err
}

// place is the database that the processes share, and their part of it.
type place struct{ Engine, DSN, Prefix string }

// with connects, as each process does for itself, for as long as fn runs.
func (p place) with(fn func(*inkanstore.Store) error) error {
	dialector := sqlite.Open(p.DSN)
	switch p.Engine {
	case "MySQL":
		dialector = mysql.Open(p.DSN)
	case "PostgreSQL":
		dialector = postgres.Open(p.DSN)
	}
	db, err := gorm.Open(dialector, &gorm.Config{Logger: logger.Discard})
	if err != nil {
		return fmt.Errorf("connecting to %s: %w", p.Engine, err)
	}
	pool, err := db.DB()
	if err != nil {
		return err
	}
	defer pool.Close()

	plugin := inkanstore.New(inkanstore.WithPrefix(p.Prefix))
	if err := db.Use(plugin); err != nil {
		return err
	}
	defer plugin.Close()
	return fn(inkanstore.From(db))
}
