// Write stores data of every kind, and prints the tables as JSON. It is built
// against commit 2815919, not against today's code; see make.sh.
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/session"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/idempotency"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/jobs"
	"github.com/inkanstore/inkanstore/jobs/gocronlock"
	"github.com/inkanstore/inkanstore/logins"
	"github.com/inkanstore/inkanstore/ratelimit"
	"github.com/inkanstore/inkanstore/sessions"
	"github.com/inkanstore/inkanstore/sessions/fiberstorage"
)

var (
	ctx = context.Background()
	// given is what the app handed out, and a client would send back.
	given = map[string]string{}
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T { check(err); return v }

func connect() *gorm.DB {
	db, _, err := testdb.Connect(os.Args[1], inkanstore.WithSweepInterval(0))
	return must(db, err)
}

func main() {
	db := connect()
	store := inkanstore.From(db)
	for _, write := range []func(*inkanstore.Store){locks, keys, gorillaSessions, fiberSessions, limits, replies, background} {
		write(store)
	}
	must(store.RunOnce(ctx, "daily", 24*time.Hour, func(context.Context) error { return nil }))
	must(store.RunOnce(ctx, "ever", 0, func(context.Context) error { return nil }))
	_, _, err := idempotency.Transaction(ctx, must(idempotency.New(store)), db,
		idempotency.Request{Caller: "alice", Key: "pay", Payload: []byte("100")},
		func(*gorm.DB) (map[string]int64, error) { return map[string]int64{"receipt": 1<<53 + 1}, nil })
	check(err)
	dump(db)
}

func keys(store *inkanstore.Store) {
	long := strings.Repeat("long", 100)
	check(store.Set(ctx, "forever", map[string]any{"text": "é 語 😀 <\x00>\ufffd", "float": 0.1, "list": []any{true, nil}}, 0))
	check(store.Set(ctx, "hour", []byte{0, 255}, time.Hour))
	check(store.Set(ctx, "null", nil, 0))
	check(store.Set(ctx, "expired", 1, time.Millisecond))
	check(store.Set(ctx, "not UTF-8", "a\xffb", 0))
	must(store.Increment(ctx, "count", 1<<53+1, time.Hour))
	for name, view := range map[string]*inkanstore.Store{
		"plain": store, "prefix": store.WithPrefix("app:"), "nested": store.Namespace("a").Namespace("b"), "long": store.Namespace(long),
	} {
		for _, key := range []string{"Key ä ", long, "\x01key"} {
			check(view.Set(ctx, key, name+key[:2], 0))
		}
		check(view.Remember(ctx, "price", nil, time.Hour, func(context.Context) (any, error) { return name, nil }))
	}
	check(store.Publish(ctx, "orders", map[string]string{"item": "😀"}))
	check(store.Namespace("a").Publish(ctx, long, 7))
}

func locks(store *inkanstore.Store) {
	release := func(name string, times int) {
		for range times {
			lease := must(store.Lock(ctx, name))
			given["token of "+name] = fmt.Sprint(lease.Token())
			check(lease.Unlock(ctx))
		}
	}
	release("swept", 50)
	time.Sleep(time.Second)
	if must(store.Sweep(ctx)) != 1 {
		panic("the lock was not swept")
	}
	release("released", 50)
	lease := must(store.Namespace("a").Lock(ctx, "held",
		inkanstore.LockTTL(time.Hour), inkanstore.LockDescription("import"), inkanstore.LockMetadata([]int{1})))
	given["token of held"] = fmt.Sprint(lease.Token())
}

func gorillaSessions(store *inkanstore.Store) {
	s := sessions.New(store)
	visit := func(name, user string) (*http.Request, http.ResponseWriter) {
		r, w := httptest.NewRequest("GET", "/", nil), httptest.NewRecorder()
		session := must(s.Get(r, "shop"))
		session.Values["cart"], session.Values[7] = []string{"tea"}, time.Unix(1e9, 0).UTC()
		session.AddFlash("welcome")
		if user == "" {
			check(s.Save(r, w, session))
		} else {
			check(s.Login(r, w, session, user))
		}
		given["session of "+name] = w.Result().Cookies()[0].Value
		return r, w
	}
	visit("guest", "")
	visit("alice", "alice")
	visit("bob before", "bob")
	check(s.LogoutEverywhere(ctx, "bob"))
	visit("bob after", "bob")
	r, w := visit("carol", "carol")
	check(s.Logout(r, w, must(s.Get(r, "shop"))))
}

// noting notes the last key that Fiber saved.
type noting struct {
	*fiberstorage.Storage
	key string
}

func (n *noting) SetWithContext(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	n.key = key
	return n.Storage.SetWithContext(ctx, key, value, ttl)
}

func fiberSessions(store *inkanstore.Store) {
	storage := &noting{Storage: fiberstorage.New(store)}
	app := fiber.New()
	app.Use(session.New(session.Config{Storage: storage, IdleTimeout: time.Hour}))
	app.Get("/:user", func(c fiber.Ctx) error {
		session.FromContext(c).Set("cart", "tea")
		return storage.Login(ctx, session.FromContext(c), strings.Clone(c.Params("user")))
	})
	visit := func(name, user string) {
		given["Fiber id of "+name] = must(app.Test(httptest.NewRequest("GET", "/"+user, nil))).Cookies()[0].Value
		given["Fiber key of "+name] = storage.key
	}
	visit("dave", "dave")
	visit("erin before", "erin")
	check(storage.LogoutEverywhere(ctx, "erin"))
	visit("erin after", "erin")
	visit("frank", "frank")
	given["Fiber data of frank"] = fmt.Sprintf("%x", must(storage.Get(storage.key)))
	check(storage.Delete(storage.key))
	check(storage.Set("/page_GET", []byte{0, 255}, 0))
}

func limits(store *inkanstore.Store) {
	tokens := must(logins.NewTokens(store, "reset", time.Hour))
	for _, name := range []string{"unused", "used"} {
		given[name+" token"] = must(tokens.Issue(ctx, name+"@example.com"))
	}
	must(tokens.Redeem(ctx, given["used token"]))

	attempts := must(logins.NewAttempts(store, "password", 3, time.Hour))
	for _, account := range []string{"alice@example.com", "Álice@example.com", "語@example.com"} {
		must(attempts.Allow(ctx, account))
	}

	limiter := must(ratelimit.New(store, "api", 10, time.Hour))
	for key, cost := range map[string]int64{"some": 4, "all": 10, "reset": 10} {
		must(limiter.AllowN(ctx, key, cost))
	}
	check(limiter.Reset(ctx, "reset"))
	must(limiter.Allow(ctx, "reset"))
	for _, peer := range []string{"192.0.2.1:1", "[2001:db8::1]:1"} {
		r := httptest.NewRequest("GET", "/", nil)
		r.RemoteAddr = peer
		for range 10 {
			limiter.Middleware()(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), r)
		}
	}
}

func replies(store *inkanstore.Store) {
	keys := must(idempotency.New(store, idempotency.WithMaxReply(100), idempotency.WithErrorLog(func(context.Context, error) {})))
	handler := keys.Middleware(func(*http.Request) string { return "alice" })(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch key := r.Header.Get("Idempotency-Key"); key {
		case "interrupted":
			panic(key)
		case "large":
			must(w.Write(make([]byte, 101)))
		default:
			w.Header()["X-Order"] = []string{key, "é"}
			w.WriteHeader(http.StatusCreated)
			must(io.WriteString(w, "paid \xff"))
		}
	}))
	send := func(key, contentType, body string) {
		defer func() { _ = recover() }()
		given["type of "+key], given["body of "+key] = contentType, body
		r := httptest.NewRequest("POST", "/pay?b=2&a=1", strings.NewReader(body))
		r.Header.Set("Idempotency-Key", key)
		r.Header.Set("Content-Type", contentType)
		handler.ServeHTTP(httptest.NewRecorder(), r)
	}
	for _, key := range []string{"json", "large", "interrupted"} {
		send(key, "application/json", `{"cents": 100}`)
	}
	send("form", "application/x-www-form-urlencoded", "to=a%20b&cents=100")
	send("upload", "multipart/form-data; boundary=b", "--b\r\nContent-Disposition: form-data; name=\"cents\"\r\n\r\n100\r\n--b--\r\n")
}

func background(store *inkanstore.Store) {
	m := must(jobs.New(store, jobs.WithLease(time.Hour)))
	start := func(id string, until jobs.State, end func(context.Context) (any, error)) {
		check(m.Start(ctx, id, func(ctx context.Context, report func(jobs.Progress)) (any, error) {
			report(jobs.Progress{Done: 1, Total: 2, Message: "half"})
			return end(ctx)
		}))
		if until == jobs.Canceled {
			check(m.Cancel(ctx, id))
		}
		for status, err := range m.Watch(ctx, id) {
			if must(status, err).State == until && status.Progress.Done == 1 {
				return
			}
		}
		panic(id)
	}
	wait := func(ctx context.Context) (any, error) { <-ctx.Done(); return nil, ctx.Err() }
	// Its lock is gone, and nobody has looked since.
	start("died", jobs.Running, func(context.Context) (any, error) { select {} })
	other := inkanstore.From(connect()).Namespace("jobs")
	must(other.ForceUnlock(ctx, must(other.ListLocks(ctx))[0].Name))
	start("succeeded", jobs.Succeeded, func(context.Context) (any, error) { return []int{1, 2}, nil })
	start("failed", jobs.Failed, func(context.Context) (any, error) { return nil, errors.New("no paper") })
	start("canceled", jobs.Canceled, wait)
	start("running", jobs.Running, wait)

	locker := gocronlock.NewLocker(store, inkanstore.LockTTL(time.Hour))
	check(must(locker.Lock(ctx, "ended")).Unlock(ctx))
	must(locker.Lock(ctx, "running"))
	time.Sleep(time.Second) // for the jobs' last writes
}

// dump prints a line for the head, and then one for each row.
func dump(db *gorm.DB) {
	pool, out := must(db.DB()), json.NewEncoder(os.Stdout)
	tables, onSQLite := []string{"inkan_store", "inkan_events", "inkan_locks"}, db.Name() == "sqlite"
	var schema []string
	if onSQLite {
		check(db.Raw("SELECT sql FROM sqlite_master WHERE tbl_name IN ? AND sql IS NOT NULL", tables).Scan(&schema).Error)
	} else {
		schema = make([]string, len(tables))
		for i, table := range tables {
			check(pool.QueryRow("SHOW CREATE TABLE "+table).Scan(new(string), &schema[i]))
		}
	}
	check(out.Encode(map[string]any{"written": time.Now().UTC(), "schema": schema, "given": given}))
	for _, table := range tables {
		rows := must(pool.Query("SELECT * FROM " + table + " ORDER BY 1"))
		columns := must(rows.Columns())
		for rows.Next() {
			cells, row := make([]any, len(columns)), map[string]*string{}
			for i := range cells {
				cells[i] = new(any)
			}
			check(rows.Scan(cells...))
			for i, name := range columns {
				cell := *cells[i].(*any)
				if _, blob := cell.([]byte); blob && onSQLite {
					panic("a blob would be loaded as text")
				}
				var text sql.NullString
				if check(text.Scan(cell)); text.Valid {
					row[name] = &text.String
				}
			}
			check(out.Encode(map[string]any{"table": table, "row": row}))
		}
		check(rows.Err())
	}
}
