package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"
)

// front stands in for a load balancer and a process manager. It sends each
// request to the next worker, and replaces a worker that dies.
type front struct {
	dsn  string
	kept sync.WaitGroup

	mu      sync.Mutex
	workers []*url.URL // guarded by mu, as is turn
	turn    int
}

func runFront(ctx context.Context, port, workers int, dsn string) error {
	f := &front{dsn: dsn}
	ctx, stop := context.WithCancel(ctx)
	defer f.kept.Wait()
	defer stop()
	for range workers {
		if err := f.start(ctx); err != nil {
			return err
		}
	}
	fmt.Printf("%d workers serve ", workers)
	mux := http.NewServeMux()
	mux.Handle("GET /static/", http.FileServerFS(files)) // here, so that an error page has them too
	mux.Handle("/", f)
	return serve(ctx, port, mux)
}

func (f *front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	worker := f.next()
	if worker == nil {
		fail(w, http.StatusServiceUnavailable, unavailable)
		return
	}
	proxy := httputil.ReverseProxy{Rewrite: func(p *httputil.ProxyRequest) {
		p.SetURL(worker)
		p.SetXForwarded()      // replaces whatever the client sent
		p.Out.Host = p.In.Host // the cross-origin check compares it
	}}
	proxy.ModifyResponse = explain
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) {
		fail(w, http.StatusBadGateway, unavailable) // keep logs the worker's death
	}
	proxy.ServeHTTP(w, r)
}

func (f *front) next() *url.URL {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.workers) == 0 {
		return nil
	}
	f.turn++
	return f.workers[f.turn%len(f.workers)]
}

// start returns once a new worker takes requests.
func (f *front) start(ctx context.Context) error {
	cmd, address, err := spawn(ctx, f.dsn)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.workers = append(f.workers, address)
	f.kept.Go(func() { f.keep(ctx, cmd, address) })
	return nil
}

// keep waits for a worker to end, and starts another unless ctx has ended.
func (f *front) keep(ctx context.Context, cmd *exec.Cmd, address *url.URL) {
	err := cmd.Wait()
	f.mu.Lock()
	f.workers = slices.DeleteFunc(f.workers, func(u *url.URL) bool { return u == address })
	f.mu.Unlock()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		log.Printf("replacing worker %d: %v", cmd.Process.Pid, err)
		if err = f.start(ctx); err == nil {
			return
		}
	}
}

// spawn runs this program as a worker, which prints its URL and lives until its
// standard input is closed. So it never outlives the front.
func spawn(ctx context.Context, dsn string) (*exec.Cmd, *url.URL, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	cmd := exec.CommandContext(ctx, self) //nolint:gosec // This very program.
	cmd.Env, cmd.Stderr = append(os.Environ(), workerVariable+"="+dsn), os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, nil, err
	}
	cmd.Cancel, cmd.WaitDelay = stdin.Close, 10*time.Second
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, nil, err
	}
	var line string
	if _, err := fmt.Fscanln(stdout, &line); err != nil {
		return nil, nil, errors.Join(errors.New("a worker did not start"), cmd.Wait())
	}
	address, err := url.Parse(line)
	return cmd, address, err
}
