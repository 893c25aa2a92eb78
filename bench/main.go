// Bench times inkanstore beside other ways to do the same, on the MySQL in
// INKAN_TEST_DSN and the PostgreSQL in INKAN_TEST_POSTGRES_DSN, if that is
// set. A full run, which has both and no flag but -redis, also rewrites
// results.txt, docs/performance.md and its chart. That page explains the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"runtime/pprof"
	"syscall"
	"time"
)

// These are relative to this folder, where make bench runs.
const (
	docsFolder  = "../docs"
	resultsFile = "results.txt"
)

func main() {
	serveIfPeer()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := command(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// options are what the command line asks for.
type options struct {
	server, postgresServer, redisServer string
	rows, contenders                    regexp.Regexp
	against, profile                    string
	rounds                              uint
	length                              time.Duration
	// full is a run of everything at its own pace, the only kind that writes the page.
	full, rewrite bool
	// shrink divides the sizes of tables and crowds, so that the test is quick.
	shrink int
}

func parse(args []string, out io.Writer) (*options, error) {
	o := &options{server: os.Getenv("INKAN_TEST_DSN"), postgresServer: os.Getenv("INKAN_TEST_POSTGRES_DSN"), shrink: 1}
	flags, all := flag.NewFlagSet("bench", flag.ContinueOnError), regexp.MustCompile("")
	flags.SetOutput(out)
	flags.StringVar(&o.redisServer, "redis", "", "the redis-server `program`; without it Redis is left out")
	flags.TextVar(&o.rows, "rows", all, "run only the rows whose names match this `regexp`, such as ^blend/")
	flags.TextVar(&o.contenders, "contenders", all, "run only the contenders that match this `regexp`, such as plugin|recipe")
	flags.StringVar(&o.against, "against", "", "take ratios to this `contender`, in the rows that have it")
	flags.UintVar(&o.rounds, "rounds", 0, "rounds for each contender, in place of each row's own number; 1 has no warm-up")
	flags.DurationVar(&o.length, "length", 0, "the length of a round, in place of each row's own")
	flags.StringVar(&o.profile, "cpuprofile", "", "write this process's CPU profile to a `file`")
	flags.BoolVar(&o.rewrite, "rewrite", false, "run nothing, and write the page again from "+resultsFile)
	switch err := flags.Parse(args); {
	case err != nil:
		return nil, err
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q; -rows selects rows", flags.Arg(0))
	case o.length < 0:
		return nil, errors.New("-length cannot be negative")
	case o.server == "" && !o.rewrite:
		return nil, errors.New("INKAN_TEST_DSN is not set; make bench starts a server")
	}
	o.full = o.redisServer != "" && o.postgresServer != "" && flags.NFlag() == 1
	return o, nil
}

func command(ctx context.Context, args []string, out io.Writer) error {
	o, err := parse(args, out)
	if err != nil {
		return err
	}
	if o.rewrite {
		return writePage(resultsFile, docsFolder)
	}
	if _, err := os.Stat(docsFolder); err != nil && o.full {
		return fmt.Errorf("a full run must start in the bench folder: %w", err)
	}
	if o.profile != "" {
		file, err := os.Create(o.profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	measured, err := run(ctx, o, out)
	if err != nil || !o.full {
		return err
	}
	if err := measured.save(resultsFile); err != nil {
		return err
	}
	return writePage(resultsFile, docsFolder)
}

// run prints each row as it comes, and returns them all.
func run(ctx context.Context, o *options, out io.Writer) (r results, err error) {
	chosen, err := o.choose(experiments())
	if err != nil {
		return r, err
	}
	var open closers
	defer open.closeInto(&err)
	l, err := openLab(ctx, o, &open)
	if err != nil {
		return r, err
	}
	if r.Facts, err = l.describe(ctx); err != nil {
		return r, err
	}
	for _, e := range chosen {
		measured, err := l.measure(ctx, e)
		if err != nil {
			return r, fmt.Errorf("%s: %w", e.name, err)
		}
		fmt.Fprintln(out, measured)
		r.rows = append(r.rows, measured)
	}
	return r, nil
}
