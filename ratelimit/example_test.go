package ratelimit_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/ratelimit"
)

func ExampleLimiter_Middleware() {
	db, done := testdb.MockApp()
	defer done()
	mux := http.NotFoundHandler()

	limiter, err := ratelimit.New(inkanstore.From(db), "api", 100, time.Minute)
	if err != nil {
		panic(err)
	}
	handler := limiter.Middleware()(mux)

	reply := httptest.NewRecorder()
	handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(reply.Header().Get("RateLimit-Policy"))
	// Output: "api";q=100;w=60
}

func ExampleWithTrustedProxies() {
	db, done := testdb.MockApp()
	defer done()
	mux := http.NotFoundHandler()
	limiter, err := ratelimit.New(inkanstore.From(db), "api", 1, time.Minute)
	if err != nil {
		panic(err)
	}

	handler := limiter.Middleware(ratelimit.WithTrustedProxies("127.0.0.1", "::1", "10.0.5.0/24"))(mux)

	for _, client := range []string{"192.0.2.1", "192.0.2.2", "192.0.2.1"} {
		request, reply := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		request.RemoteAddr = "10.0.5.1:4000"
		request.Header.Set("X-Forwarded-For", client)
		handler.ServeHTTP(reply, request)
		fmt.Println(client, reply.Code != http.StatusTooManyRequests)
	}
	// Output:
	// 192.0.2.1 true
	// 192.0.2.2 true
	// 192.0.2.1 false
}

func ExampleLimiter_AllowN() {
	db, done := testdb.MockApp()
	defer done()
	ctx := context.Background()

	texts, err := ratelimit.New(inkanstore.From(db), "texts", 10, 24*time.Hour)
	if err != nil {
		panic(err)
	}
	for _, cost := range []int64{7, 5, 3} {
		result, err := texts.AllowN(ctx, "user:42", cost)
		if err != nil {
			panic(err)
		}
		fmt.Println(result.Allowed, result.Remaining)
	}
	// Output:
	// true 3
	// false 3
	// true 0
}

func ExampleNewSliding() {
	db, done := testdb.MockApp()
	defer done()

	limiter, err := ratelimit.NewSliding(inkanstore.From(db), "api", 60, time.Minute)
	if err != nil {
		panic(err)
	}

	result, err := limiter.AllowN(context.Background(), "user:42", 10)
	fmt.Println(result.Remaining, result.ResetAfter, err)
	// Output: 50 10s <nil>
}

func ExampleWithLimit() {
	db, done := testdb.MockApp()
	defer done()
	mux := http.NotFoundHandler()
	limiter, err := ratelimit.New(inkanstore.From(db), "api", 100, time.Hour)
	if err != nil {
		panic(err)
	}
	type user struct{ ID, Plan string }
	userOf := func(*http.Request) user { return user{"42", "team"} } // as the app's own login has it

	plans := map[string]int64{"free": 100, "team": 5000}
	handler := limiter.Middleware(
		ratelimit.WithKey(func(r *http.Request) string { return userOf(r).ID }),
		ratelimit.WithLimit(func(r *http.Request) int64 { return plans[userOf(r).Plan] }),
	)(mux)

	reply := httptest.NewRecorder()
	handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(reply.Header().Get("RateLimit-Policy"))
	// Output: "api";q=5000;w=3600
}

func ExampleWithRefusal() {
	db, done := testdb.MockApp()
	defer done()
	mux := http.NotFoundHandler()
	limiter, err := ratelimit.New(inkanstore.From(db), "api", 1, time.Hour)
	if err != nil {
		panic(err)
	}

	handler := limiter.Middleware(ratelimit.WithRefusal(func(w http.ResponseWriter, _ *http.Request, result ratelimit.Result) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"error": "slow down", "retry_in_ms": %d}`, result.RetryAfter.Milliseconds())
	}))(mux)

	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	reply := httptest.NewRecorder()
	handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(reply.Code, reply.Header().Get("Content-Type"))
	fmt.Printf("%+v\n", limiter.Stats())
	// Output:
	// 429 application/json
	// {Allowed:1 Refused:1 Failed:0}
}

func ExampleAddressKey() {
	fmt.Println(ratelimit.AddressKey("[::ffff:192.0.2.1]:443"))
	fmt.Println(ratelimit.AddressKey("2001:db8::1"))
	// Output:
	// 192.0.2.1
	// 2001:db8::/64
}
