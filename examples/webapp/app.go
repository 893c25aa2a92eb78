package main

import (
	"errors"
	"log"
	"net/http"
	"os"
	"strconv"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/idempotency"
	"github.com/inkanstore/inkanstore/jobs"
	"github.com/inkanstore/inkanstore/jobs/admin"
	"github.com/inkanstore/inkanstore/logins"
	"github.com/inkanstore/inkanstore/ratelimit"
	"github.com/inkanstore/inkanstore/sessions"
)

const (
	requestsPerMinute = 300
	linksPerAccount   = 5
	maxBody           = 4 << 10
	unavailable       = "The site is unavailable. Try again in a moment."
	// jobLease is short, so that you soon see another worker resume a killed one's export.
	jobLease = 5 * time.Second
)

// app is the same in every worker, and keeps all its state in the database.
type app struct {
	db       *gorm.DB
	limiter  *ratelimit.Limiter
	attempts *logins.Attempts
	links    *logins.Tokens
	sessions *sessions.Store
	keys     *idempotency.Keys
	jobs     *jobs.Manager
	exports  *jobs.Kind[exportArgs]
	latest   *inkanstore.Store // the id of each user's latest export
	drafts   *inkanstore.Store // each export's draft, by its id
}

func newApp(db *gorm.DB) (*app, error) {
	store := inkanstore.From(db)
	a := &app{db: db, sessions: sessions.New(store), latest: store.Namespace("latest"), drafts: store.Namespace("drafts")}
	a.sessions.Options.Secure = false // only because this example has no HTTPS

	var errs [5]error
	a.limiter, errs[0] = ratelimit.New(store, "site", requestsPerMinute, time.Minute)
	a.attempts, errs[1] = logins.NewAttempts(store, "link", linksPerAccount, 15*time.Minute)
	a.links, errs[2] = logins.NewTokens(store, "link", 15*time.Minute)
	a.keys, errs[3] = idempotency.New(store, idempotency.WithRequiredKey())
	a.jobs, errs[4] = jobs.New(store, jobs.WithLease(jobLease), jobs.WithGrace(time.Second))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	a.exports = jobs.Define(a.jobs, "export", a.export, jobs.Queue("exports"), jobs.Timeout(2*maxRows*rowTime))
	return a, nil
}

func (a *app) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", handler(a.home))
	mux.Handle("POST /link", handler(a.sendLink))
	mux.Handle("GET /login", handler(a.openLink))
	mux.Handle("POST /login", handler(a.login))
	mux.Handle("POST /logout", handler(a.logout))
	mux.Handle("POST /exports", a.loggedIn(a.keys.Middleware(a.caller)(handler(a.startExport))))
	mux.Handle("GET /exports/latest", a.loggedIn(handler(a.latestExport)))
	mux.Handle("/jobs/", a.jobs.Handler("/jobs", a.ownsJob))
	mux.Handle("/admin/jobs", admin.Handler(a.jobs, a.isAdmin))

	limit := a.limiter.Middleware(ratelimit.WithTrustedProxies("127.0.0.1", "::1")) // the front
	return withHeaders(limit(http.NewCrossOriginProtection().Handler(http.MaxBytesHandler(mux, maxBody))))
}

func withHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'")
		w.Header().Set("Referrer-Policy", "same-origin") // a login link's URL is a secret
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Worker", strconv.Itoa(os.Getpid()))
		next.ServeHTTP(w, r)
	})
}

// handler returns an error only when it has written nothing.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		log.Print(err)
		fail(w, http.StatusServiceUnavailable, unavailable)
	}
}
