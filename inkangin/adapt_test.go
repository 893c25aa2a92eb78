package inkangin_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/idempotency"
	"github.com/inkanstore/inkanstore/inkangin"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/ratelimit"
)

func idempotentRouter(t *testing.T, dsn string, outer ...gin.HandlerFunc) *gin.Engine {
	keys, err := idempotency.New(testdb.Store(t, dsn))
	require.NoError(t, err)
	router := gin.New()
	router.Use(outer...)
	router.Use(gin.RecoveryWithWriter(io.Discard), inkangin.Adapt(keys.Middleware(func(*http.Request) string { return "alice" })))
	return router
}

func TestEachVisitorOfAProxyHasALimit(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		limiter, err := ratelimit.New(testdb.Store(t, dsn), "api", 1, time.Hour)
		require.NoError(t, err)
		const proxy = "192.0.2.1" // httptest's peer
		router := gin.New()
		router.Use(gin.RecoveryWithWriter(io.Discard), inkangin.Adapt(limiter.Middleware(ratelimit.WithTrustedProxies(proxy))))
		router.POST("/", func(c *gin.Context) { c.String(http.StatusOK, "hello") })
		for _, want := range []string{"hello", "Too Many Requests\n"} {
			for _, visitor := range []string{"198.51.100.1", "198.51.100.2"} {
				assert.Equal(t, want, post(router, "/", "", "X-Forwarded-For", visitor).Body.String())
			}
		}
	})
}

func TestEveryWayToAnswerIsReplayed(t *testing.T) {
	handlers := map[string]gin.HandlerFunc{
		"/nothing":  func(*gin.Context) {},
		"/json":     func(c *gin.Context) { c.JSON(http.StatusCreated, gin.H{"a": c.PostForm("a")}) },
		"/status":   func(c *gin.Context) { c.Status(http.StatusTeapot); c.Status(http.StatusAccepted) },
		"/abort":    func(c *gin.Context) { c.AbortWithStatus(http.StatusPaymentRequired) },
		"/redirect": func(c *gin.Context) { c.Redirect(http.StatusSeeOther, "/done") },
		"/string":   func(c *gin.Context) { _, _ = c.Writer.WriteString("text") },
		"/late-header": func(c *gin.Context) {
			c.Status(http.StatusCreated)
			c.Header("Location", "/1")
		},
		"/events": func(c *gin.Context) {
			c.SSEvent("step", 1)
			c.Writer.Flush()
			c.SSEvent("step", 2)
		},
		"/state": func(c *gin.Context) {
			c.String(http.StatusCreated, "%v ", c.Writer.Written())
			fmt.Fprint(c.Writer, c.Writer.Written(), c.Writer.Size(), c.Writer.Status())
		},
		"/missing": nil,
	}
	testdb.Each(t, func(t *testing.T, dsn string) {
		var logged, runs int
		plain, router := gin.New(), idempotentRouter(t, dsn, func(c *gin.Context) { c.Next(); logged = c.Writer.Status() })
		router.Use(func(*gin.Context) { runs++ })
		for path, handler := range handlers {
			if handler != nil {
				plain.POST(path, handler)
				router.POST(path, handler)
			}
			want := post(plain, path, "a=1")
			for range 2 {
				got := post(router, path, "a=1", "Idempotency-Key", path)
				got.Header().Del("Idempotent-Replayed")
				assert.Equal(t, want.Code, got.Code, path)
				assert.Equal(t, want.Code, logged, path)
				assert.Equal(t, want.Header(), got.Header(), path)
				assert.Equal(t, want.Body.String(), got.Body.String(), path)
			}
		}
		require.Equal(t, len(handlers), runs)
	})
}

func TestAPanicReachesRecoveryAndFreesTheKey(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		router := idempotentRouter(t, dsn)
		router.POST("/", func(c *gin.Context) {
			c.String(http.StatusCreated, "done")
			if !idempotency.Interrupted(c.Request.Context()) {
				panic("bug")
			}
		})
		require.Equal(t, http.StatusInternalServerError, post(router, "/", "", "Idempotency-Key", "k").Code)
		require.Equal(t, "done", post(router, "/", "", "Idempotency-Key", "k").Body.String())
	})
}

func TestAnUnrenderedErrorIsNotReplayedAsASuccess(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		router := idempotentRouter(t, dsn)
		router.POST("/", func(c *gin.Context) { _ = c.Error(io.ErrUnexpectedEOF) })
		for range 2 {
			require.Equal(t, http.StatusInternalServerError, post(router, "/", "", "Idempotency-Key", "k").Code)
		}
	})
}

func TestAHijackIsNotSavedAsAnEmptyReply(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		returned := make(chan struct{}, 2)
		router := idempotentRouter(t, dsn, func(c *gin.Context) { c.Next(); returned <- struct{}{} })
		router.POST("/", func(c *gin.Context) {
			if conn, _, err := c.Writer.Hijack(); assert.NoError(t, err) {
				fmt.Fprint(conn, "HTTP/1.1 202 Accepted\r\nConnection: close\r\n\r\n")
				assert.NoError(t, conn.Close())
			}
		})
		server := httptest.NewServer(router)
		defer server.Close()
		r, err := http.NewRequest(http.MethodPost, server.URL, nil)
		require.NoError(t, err)
		r.Header.Set("Idempotency-Key", "k")
		for _, want := range []int{http.StatusAccepted, http.StatusGone} {
			response, err := server.Client().Do(r)
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
			require.Equal(t, want, response.StatusCode)
			<-returned
		}
	})
}

func TestAHandlerThatTimesOutIsNotSavedAsASuccess(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		router := idempotentRouter(t, dsn, func(c *gin.Context) {
			ctx, cancel := context.WithTimeout(c.Request.Context(), 2*time.Second)
			defer cancel()
			c.Request = c.Request.WithContext(ctx)
			if c.Next(); ctx.Err() != nil {
				c.Status(http.StatusGatewayTimeout)
			}
		})
		router.POST("/", func(c *gin.Context) {
			if ctx := c.Request.Context(); idempotency.Interrupted(ctx) {
				c.Status(http.StatusCreated)
			} else {
				<-ctx.Done()
			}
		})
		for _, want := range []int{http.StatusGatewayTimeout, http.StatusCreated} {
			require.Equal(t, want, post(router, "/", "", "Idempotency-Key", "k").Code)
		}
	})
}
