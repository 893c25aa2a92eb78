// Package ginlimits shows rate limits, idempotency keys and logins under Gin.
// Copy adapt.go into your app, and see the Examples for its use.
package ginlimits

import (
	"bufio"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"
)

// Adapt turns net/http middleware into Gin's. The middleware must call the next
// handler, if at all, before it returns.
func Adapt(middleware func(http.Handler) http.Handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		outer, request, passed := c.Writer, c.Request, false
		defer func() { c.Writer, c.Request = outer, request }() // also for gin.Recovery
		middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			passed, c.Request = true, r
			if w == outer {
				c.Next()
				return
			}
			inner := &writer{ResponseWriter: outer, to: w, status: outer.Status(), size: -1}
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
		})).ServeHTTP(outer, request)
		if !passed {
			c.Abort() // or Gin would go on to the handler
		}
	}
}

// writer sends what Gin's handlers write through the middleware's writer. As in
// Gin, the status can change until the body begins.
type writer struct {
	gin.ResponseWriter
	to           http.ResponseWriter
	status, size int
}

func (w *writer) Header() http.Header         { return w.to.Header() }
func (w *writer) Unwrap() http.ResponseWriter { return w.to }
func (w *writer) Status() int                 { return w.status }
func (w *writer) Size() int                   { return w.size }
func (w *writer) Written() bool               { return w.size >= 0 }

func (w *writer) WriteHeader(status int) {
	if status > 0 && !w.Written() {
		w.status = status
	}
}

func (w *writer) WriteHeaderNow() {
	if !w.Written() {
		w.size = 0
		w.to.WriteHeader(w.status)
	}
}

func (w *writer) Write(p []byte) (int, error) {
	w.WriteHeaderNow()
	n, err := w.to.Write(p)
	w.size += n
	return n, err
}

func (w *writer) WriteString(s string) (int, error) { return w.Write([]byte(s)) }

func (w *writer) Flush() {
	w.WriteHeaderNow()
	_ = http.NewResponseController(w.to).Flush() // Gin's Flush has no error to return
}

// CloseNotify never fires, or c.Stream would cut short a reply that is being saved.
func (w *writer) CloseNotify() <-chan bool { return nil }

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.size = max(w.size, 0)
	return http.NewResponseController(w.to).Hijack()
}
