package inkangin_test

import (
	"bytes"
	"context"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/inkangin"
)

// around is middleware that is written as one function.
func around(serve func(w http.ResponseWriter, r *http.Request, next http.Handler)) gin.HandlerFunc {
	return inkangin.Adapt(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { serve(w, r, next) })
	})
}

func TestMiddlewareIsSetUpOnce(t *testing.T) {
	setUps := 0
	router := gin.New()
	router.POST("/", inkangin.Adapt(func(next http.Handler) http.Handler { setUps++; return next }), func(c *gin.Context) { c.Status(http.StatusCreated) })
	for range 2 {
		assert.Equal(t, http.StatusCreated, post(router, "/", "").Code)
	}
	assert.Equal(t, 1, setUps)
}

func TestAFormThatMiddlewareReadIsThereForAllHandlers(t *testing.T) {
	var seen []string
	router := gin.New()
	router.POST("/", func(c *gin.Context) {
		c.Next()
		seen = append(seen, c.Request.PostFormValue("user"))
	}, around(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		seen = append(seen, inkangin.Context(r).PostForm("user"))
		next.ServeHTTP(w, r)
	}), func(c *gin.Context) { seen = append(seen, c.Request.PostFormValue("user")) })
	post(router, "/", "user=alice")
	assert.Equal(t, []string{"alice", "alice", "alice"}, seen)
}

func TestAnUploadLeavesNoFile(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	files := func() int {
		entries, err := os.ReadDir(dir)
		assert.NoError(t, err)
		return len(entries)
	}
	router := gin.New()
	router.MaxMultipartMemory = 1
	router.POST("/", inkangin.Adapt(func(next http.Handler) http.Handler { return next }), func(c *gin.Context) {
		_, err := c.FormFile("upload")
		assert.NoError(t, err)
		assert.Equal(t, 1, files())
	})
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	file, err := form.CreateFormFile("upload", "a.txt")
	require.NoError(t, err)
	_, err = io.WriteString(file, "more than a byte")
	require.NoError(t, err)
	require.NoError(t, form.Close())

	server := httptest.NewServer(router)
	response, err := server.Client().Post(server.URL, form.FormDataContentType(), &body)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	server.Close() // which waits for the request to finish
	assert.Zero(t, files())
}

func TestGinGetsNoContextBackWhileAHandlerHasIt(t *testing.T) {
	finished := false
	ctx, cancel := context.WithCancel(t.Context())
	returned := make(chan struct{})
	router := gin.New()
	router.GET("/", around(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		defer close(returned)
		http.TimeoutHandler(next, time.Hour, "").ServeHTTP(w, r)
	}), func(c *gin.Context) {
		cancel()
		<-returned
		c.String(http.StatusOK, "late")
		finished = true
	})
	w := httptest.NewRecorder()
	router.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	assert.True(t, finished)
	assert.Equal(t, http.StatusServiceUnavailable, w.Code)
	assert.Empty(t, w.Body.String())
}

func TestNoHandlerStartsAfterTheMiddlewareHasReturned(t *testing.T) {
	var late func()
	ran := false
	router := gin.New()
	router.POST("/", around(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		late = func() { next.ServeHTTP(httptest.NewRecorder(), r) }
		w.WriteHeader(http.StatusGatewayTimeout)
	}), func(*gin.Context) { ran = true })
	assert.Equal(t, http.StatusGatewayTimeout, post(router, "/", "").Code)
	late()
	assert.False(t, ran)
}

func TestAStreamLearnsThatItsClientHasGone(t *testing.T) {
	ctx, hangUp := context.WithCancel(t.Context())
	gone := false
	router := gin.New()
	router.GET("/", around(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(struct{ http.ResponseWriter }{w}, r)
	}), func(c *gin.Context) {
		gone = c.Stream(func(io.Writer) bool { hangUp(); return true })
	})
	router.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	assert.True(t, gone)
}

func TestContextNamesAMissingAdapt(t *testing.T) {
	assert.PanicsWithValue(t, "inkangin: the request's context does not come from Adapt", func() {
		inkangin.Context(httptest.NewRequest(http.MethodGet, "/", nil))
	})
}
