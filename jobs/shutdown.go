package jobs

import (
	"context"
	"net/http"
	"runtime"
	"sync"
	"weak"
)

// shutdowns has a context for each server, which ends when its Shutdown begins.
// A server never forgets a hook, so all handlers and requests share one.
var shutdowns = struct {
	sync.Mutex
	of map[weak.Pointer[http.Server]]context.Context
}{of: map[weak.Pointer[http.Server]]context.Context{}}

// serverOf returns the server that took r, or nil if net/http did not.
func serverOf(r *http.Request) *http.Server {
	server, _ := r.Context().Value(http.ServerContextKey).(*http.Server)
	return server
}

// untilShutdown returns a context that ends when the server's Shutdown begins.
// Shutdown ends no request's context: it only waits.
func untilShutdown(server *http.Server) context.Context {
	if server == nil {
		return context.Background()
	}
	key := weak.Make(server)
	shutdowns.Lock()
	defer shutdowns.Unlock()
	if shutdowns.of[key] == nil {
		ctx, cancel := context.WithCancel(context.Background())
		server.RegisterOnShutdown(cancel)
		runtime.AddCleanup(server, forgetServer, key)
		shutdowns.of[key] = ctx
	}
	return shutdowns.of[key]
}

func forgetServer(key weak.Pointer[http.Server]) {
	shutdowns.Lock()
	defer shutdowns.Unlock()
	delete(shutdowns.of, key)
}
