// Command webapp is a small site that uses rate limits, logins, sessions,
// idempotency keys and jobs, in several worker processes that share nothing but
// a database. It listens on loopback only.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

// workerVariable makes this program a worker. It holds the DSN.
const workerVariable = "WEBAPP_WORKER_DSN"

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if dsn := os.Getenv(workerVariable); dsn != "" {
		return runWorker(ctx, dsn)
	}

	flags := flag.NewFlagSet("webapp", flag.ExitOnError)
	port := flags.Int("port", 8080, "the port on 127.0.0.1, or 0 for a free one")
	workers := flags.Int("workers", 3, "how many worker processes to run")
	dsn := flags.String("dsn", "", "a MySQL or PostgreSQL DSN, or file:PATH for SQLite (default a temporary SQLite file)")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if *workers < 1 || flags.NArg() > 0 {
		return errors.New("usage: webapp [-port N] [-workers N, at least 1] [-dsn DSN]")
	}
	if *dsn == "" {
		dir, err := os.MkdirTemp("", "webapp")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		*dsn = "file:" + filepath.Join(dir, "webapp.db") + "?_pragma=journal_mode(WAL)"
	}
	return runFront(ctx, *port, *workers, *dsn)
}

// serve prints the URL at which it serves handler, and returns when ctx ends.
func serve(ctx context.Context, port int, handler http.Handler) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	fmt.Println("http://" + listener.Addr().String())
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
