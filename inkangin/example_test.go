package inkangin_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/idempotency"
	"github.com/inkanstore/inkanstore/inkangin"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/logins"
	"github.com/inkanstore/inkanstore/ratelimit"
)

func init() { gin.SetMode(gin.ReleaseMode) }

// post sends a form, with headers as pairs of name and value.
func post(router http.Handler, path, form string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(http.MethodPost, path, strings.NewReader(form)), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	router.ServeHTTP(w, r)
	return w
}

func Example_rateLimit() {
	db, done := testdb.MockApp()
	defer done()

	limiter, err := ratelimit.New(inkanstore.From(db), "api", 2, time.Minute)
	if err != nil {
		panic(err)
	}
	router := gin.New()
	router.Use(inkangin.Adapt(limiter.Middleware()))
	router.POST("/search", func(c *gin.Context) { c.String(http.StatusOK, "results\n") })

	for range 3 {
		reply := post(router, "/search", "")
		fmt.Print(reply.Code, " ", reply.Body)
	}
	// Output:
	// 200 results
	// 200 results
	// 429 Too Many Requests
}

func ExampleContext() {
	db, done := testdb.MockApp()
	defer done()
	limiter, err := ratelimit.New(inkanstore.From(db), "api", 1, time.Minute)
	if err != nil {
		panic(err)
	}
	const proxy = "192.0.2.1" // httptest's peer

	router := gin.New()
	if err := router.SetTrustedProxies([]string{proxy}); err != nil {
		panic(err)
	}
	router.Use(inkangin.Adapt(limiter.Middleware(ratelimit.WithKey(func(r *http.Request) string {
		return ratelimit.AddressKey(inkangin.Context(r).ClientIP())
	}))))

	router.POST("/search", func(*gin.Context) {})
	for _, visitor := range []string{"198.51.100.1", "198.51.100.2", "198.51.100.1"} {
		fmt.Println(visitor, post(router, "/search", "", "X-Forwarded-For", visitor).Code)
	}
	// Output:
	// 198.51.100.1 200
	// 198.51.100.2 200
	// 198.51.100.1 429
}

// authenticate stands for the app's own check.
func authenticate(c *gin.Context) { c.Set("user", "alice") }

func Example_idempotency() {
	db, done := testdb.MockApp()
	defer done()
	orders := 0

	keys, err := idempotency.New(inkanstore.From(db))
	if err != nil {
		panic(err)
	}
	once := inkangin.Adapt(keys.Middleware(func(r *http.Request) string {
		return inkangin.Context(r).GetString("user") // set by authenticate
	}))
	router := gin.New()
	router.Use(gin.Recovery(), authenticate)
	router.POST("/orders", once, func(c *gin.Context) {
		orders++
		c.JSON(http.StatusCreated, gin.H{"order": orders})
	})

	for range 2 {
		reply := post(router, "/orders", "item=tea", "Idempotency-Key", "8e03978e")
		fmt.Println(reply.Code, reply.Body, reply.Header()["Idempotent-Replayed"])
	}
	// Output:
	// 201 {"order":1} []
	// 201 {"order":1} [true]
}

func Example_logins() {
	db, done := testdb.MockApp()
	defer done()
	var mailed string
	mail := func(_, token string) { mailed = token }

	attempts, err := logins.NewAttempts(inkanstore.From(db), "link", 1, time.Hour)
	if err != nil {
		panic(err)
	}
	links, err := logins.NewTokens(inkanstore.From(db), "magic-link", 15*time.Minute)
	if err != nil {
		panic(err)
	}
	router := gin.New()
	router.POST("/link", func(c *gin.Context) {
		ctx, email := c.Request.Context(), c.PostForm("email")
		switch attempt, err := attempts.Allow(ctx, email); {
		case email == "" || errors.Is(err, logins.ErrAccountTooLong):
			c.Status(http.StatusBadRequest)
		case err != nil:
			c.Status(http.StatusServiceUnavailable)
		case !attempt.Allowed:
			c.Status(http.StatusTooManyRequests)
		default:
			token, err := links.Issue(ctx, email)
			if err != nil {
				_ = c.AbortWithError(http.StatusInternalServerError, err)
				return
			}
			mail(email, token)
			c.Status(http.StatusAccepted)
		}
	})
	router.POST("/login", func(c *gin.Context) {
		switch email, err := links.Redeem(c.Request.Context(), c.PostForm("token")); {
		case errors.Is(err, logins.ErrInvalidToken):
			c.Status(http.StatusForbidden)
		case err != nil:
			c.Status(http.StatusServiceUnavailable)
		default:
			c.JSON(http.StatusOK, gin.H{"user": email}) // and start a session
		}
	})

	fmt.Println(post(router, "/link", "email=alice@example.com").Code)
	fmt.Println(post(router, "/link", "email=Alice@example.com").Code)
	fmt.Println(post(router, "/login", "token="+mailed).Body)
	fmt.Println(post(router, "/login", "token="+mailed).Code)
	// Output:
	// 202
	// 429
	// {"user":"alice@example.com"}
	// 403
}
