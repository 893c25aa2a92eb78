// Package inkangin runs net/http middleware, such as that of ratelimit and
// idempotency, under Gin. For sessions, see the package ginsessions.
package inkangin

import (
	"context"
	"net/http"
	"sync"

	"github.com/gin-gonic/gin"
)

// Adapt turns net/http middleware into Gin's. If the middleware answers by
// itself, Gin's chain is aborted. If it passes on another request or writer,
// Gin's handlers get those.
func Adapt(middleware func(http.Handler) http.Handler) gin.HandlerFunc {
	handler := middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { callOf(r).next(w, r) }))
	return func(c *gin.Context) {
		call := &call{c: c, writer: c.Writer, request: c.Request, status: c.Writer.Status()}
		defer call.end() // also for gin.Recovery
		c.Request = c.Request.WithContext(context.WithValue(c.Request.Context(), callKey{}, call))
		handler.ServeHTTP(c.Writer, c.Request)
	}
}

// Context returns the Gin context of a request that [Adapt] has given to
// middleware, so that a key function can call ClientIP or Get. It panics for any
// other request. Like every Gin context, the result must not outlive the request.
func Context(r *http.Request) *gin.Context { return callOf(r).c }

type callKey struct{}

func callOf(r *http.Request) *call {
	call, ok := r.Context().Value(callKey{}).(*call)
	if !ok {
		panic("inkangin: the request's context does not come from Adapt")
	}
	return call
}

// call is one request's way through the middleware.
type call struct {
	c *gin.Context
	// These are as the middleware found them.
	writer  gin.ResponseWriter
	request *http.Request
	status  int

	// mu is held while the handlers run. Middleware such as http.TimeoutHandler
	// returns before they do, and Gin would give their context to another request.
	mu     sync.Mutex
	passed bool // the handlers have run, or it is too late for them
}

// next runs the rest of Gin's chain.
func (call *call) next(w http.ResponseWriter, r *http.Request) {
	call.mu.Lock()
	defer call.mu.Unlock()
	if call.passed {
		return
	}
	c := call.c
	call.passed, c.Request = true, r
	if w == call.writer {
		c.Next()
		return
	}
	inner := &writer{ResponseWriter: call.writer, ctx: r.Context(), to: w, status: call.status, size: -1}
	c.Writer = inner
	c.Next()
	if len(c.Errors) > 0 && inner.status == http.StatusOK {
		// An error left for outer middleware to render must not be saved as a success.
		inner.WriteHeader(http.StatusInternalServerError)
	}
	// For a handler that set only a status. One that set none may have timed out.
	if inner.status != http.StatusOK {
		inner.WriteHeaderNow()
	}
}

// end hands the context back to the handlers in front of the middleware.
func (call *call) end() {
	call.mu.Lock()
	defer call.mu.Unlock()
	c, outer := call.c, call.request
	if !call.passed {
		call.passed = true
		c.Abort() // or Gin would go on to the handler
	}
	// The body can be read only once, and net/http deletes only its own request's uploads.
	outer.Form, outer.PostForm, outer.MultipartForm = c.Request.Form, c.Request.PostForm, c.Request.MultipartForm
	outer.Body = c.Request.Body
	c.Writer, c.Request = call.writer, outer
}
