package inkangin

import (
	"bufio"
	"context"
	"errors"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"
)

// writer sends what Gin's handlers write through the middleware's writer. As in
// Gin, the status can change until the body begins.
type writer struct {
	gin.ResponseWriter
	ctx          context.Context // the request's, as the middleware passed it on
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

// CloseNotify goes by the context, not the connection. Middleware that saves the
// reply hides the client's going, and c.Stream must then not cut it short.
func (w *writer) CloseNotify() <-chan bool {
	gone := make(chan bool, 1)
	context.AfterFunc(w.ctx, func() {
		if errors.Is(w.ctx.Err(), context.Canceled) {
			gone <- true
		}
	})
	return gone
}

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.size = max(w.size, 0)
	return http.NewResponseController(w.to).Hijack()
}
