package idempotency_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/idempotency"
	"github.com/inkanstore/inkanstore/inkanstoretest"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/internal/testproc"
)

// serveRole prints its URL. Its handler prints "running", and answers with the
// next line from the test.
func serveRole(args []string) error {
	db, _, err := testdb.Connect(args[0])
	if err != nil {
		return err
	}
	keys, err := idempotency.New(inkanstore.From(db))
	if err != nil {
		return err
	}
	server := httptest.NewServer(keys.Middleware(userOf)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("running")
		created(testproc.Next())(w, r)
	})))
	fmt.Println(server.URL)
	select {}
}

func tellsIfInterrupted(w http.ResponseWriter, r *http.Request) {
	created(fmt.Sprint("interrupted: ", idempotency.Interrupted(r.Context())))(w, r)
}

func TestOfFiftyAtOnceOnThreeProcessesOneRuns(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		var children []*testproc.Child
		var urls []string
		for i := range 3 {
			children = append(children, testproc.Start(t, "serve", dsn))
			urls = append(urls, children[i].Line())
		}
		answers := make(chan answer, 50)
		for i := range 50 {
			go func() { answers <- send(t.Context(), urls[i%3]) }()
		}
		for range 49 {
			got := receive(t, answers)
			require.Equal(t, http.StatusConflict, got.status)
			require.Equal(t, "1", got.header.Get("Retry-After"))
		}
		for i, child := range children {
			child.Send(fmt.Sprint("process ", i))
		}
		first := receive(t, answers)
		require.Contains(t, first.body, "process")
		require.False(t, first.replayed())

		for i := range 50 {
			go func() { answers <- send(t.Context(), urls[i%3]) }()
		}
		for range 50 {
			receive(t, answers).require(t, 201, first.body, true)
		}
	})
}

func TestAKilledProcessFreesItsClaim(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		child := testproc.Start(t, "serve", dsn)
		doomed := sendLater(t.Context(), child.Line())
		require.Equal(t, "running", child.Line())
		p := start(t, dsn)
		url := p.serve(tellsIfInterrupted)
		require.Equal(t, http.StatusConflict, send(t.Context(), url).status)

		child.Kill()
		require.Error(t, receive(t, doomed).err)
		inkanstoretest.Advance(t, p.db, 30*time.Second)
		send(t.Context(), url).require(t, 201, "interrupted: true", false)
		p.requireLogged("runs again")
		send(t.Context(), url).require(t, 201, "interrupted: true", true)
	})
}

func TestAPanicFreesTheClaim(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, idempotency.WithClaimTTL(time.Hour))
		w := httptest.NewRecorder()
		require.PanicsWithValue(t, "bug", func() {
			p.wrap(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Location", "/half")
				created("half")(w, r)
				panic("bug")
			}).ServeHTTP(w, request(t.Context(), "/"))
		})
		require.Empty(t, w.Body.String(), "outer middleware can still answer 500")
		require.Empty(t, w.Header())
		require.Panics(t, func() {
			p.wrap(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(42) }).ServeHTTP(w, request(t.Context(), "/"))
		})
		url := p.serve(tellsIfInterrupted)
		require.Equal(t, http.StatusUnprocessableEntity, send(t.Context(), url, body("other")).status)
		send(t.Context(), url).require(t, 201, "interrupted: true", false)
	})
}

func TestASlowHandlerKeepsItsClaim(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		const ttl = 4 * time.Second
		gate := newGate(t)
		slow, other := start(t, dsn, idempotency.WithClaimTTL(ttl)), start(t, dsn)
		first := sendLater(t.Context(), slow.serve(gate.before(created("slow"))))
		ctx := receive(t, gate.reached)
		url := other.serve(created("other"))
		time.Sleep(ttl + time.Second)
		require.Equal(t, http.StatusConflict, send(t.Context(), url).status)
		require.Equal(t, http.StatusUnprocessableEntity, send(t.Context(), url, body("other")).status)
		require.NoError(t, ctx.Err())
		close(gate.open)
		receive(t, first).require(t, 201, "slow", false)
		send(t.Context(), url).require(t, 201, "slow", true)
		held, err := slow.records().ListLocks(t.Context())
		require.NoError(t, err)
		require.Empty(t, held)
	})
}

func TestTheRecordOfASlowHandlerOutlastsTheRetention(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		gate := newGate(t)
		p := start(t, dsn, idempotency.WithClaimTTL(4*time.Second), idempotency.WithRetention(time.Second))
		first := sendLater(t.Context(), p.serve(gate.before(created("slow"))))
		receive(t, gate.reached)
		before := time.Hour
		require.Eventually(t, func() (renewed bool) {
			left, _, err := p.records().TTL(t.Context(), idOfK)
			renewed, before = err == nil && left > before, left
			return renewed
		}, patience, 20*time.Millisecond)
		close(gate.open)
		receive(t, first).require(t, 201, "slow", false)
	})
}

func TestTheReplyIsSavedAfterTheClientHangsUp(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p, gate, chunk := start(t, dsn), newGate(t), strings.Repeat("x", 32<<10)
		handler := p.wrap(gate.before(func(w http.ResponseWriter, r *http.Request) {
			for range 16 {
				if _, err := io.WriteString(w, chunk); err != nil || r.Context().Err() != nil {
					return
				}
				w.(http.Flusher).Flush()
			}
		}))
		connections := make(chan context.Context, 1)
		ctx, hangUp := context.WithCancel(t.Context())
		sendLater(ctx, listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			connections <- r.Context()
			handler.ServeHTTP(w, r)
		})))
		receive(t, gate.reached)
		hangUp()
		receive(t, receive(t, connections).Done())
		close(gate.open)
		retry(t, listen(t, handler)).require(t, 200, strings.Repeat(chunk, 16), true)
		p.requireRuns(1)
	})
}

func TestAStoreThatIsDownIs503(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn)
		url := p.serve(tellsIfInterrupted)
		requireRefusedWithout := func(table string) {
			defer p.takeAway(table)()
			send(t.Context(), url).require(t, 503, "Service Unavailable\n", false)
			require.Error(t, receive(t, p.logged))
		}
		requireRefusedWithout("inkan_store")
		require.Equal(t, http.StatusTooManyRequests, send(t.Context(), p.serve(later(429))).status)
		requireRefusedWithout("inkan_locks") // which only a second attempt needs
		send(t.Context(), url).require(t, 201, "interrupted: true", false)
		p.requireRuns(2)
	})
}

func TestAReplyFromDuringAnOutageIsSavedAfterIt(t *testing.T) {
	for name, outage := range map[string]time.Duration{"short": 0, "outlasts the claim": 2 * time.Hour} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, dsn string) {
				gate := newGate(t)
				p, other := start(t, dsn, idempotency.WithClaimTTL(time.Hour)), start(t, dsn)
				first := sendLater(t.Context(), p.serve(gate.before(created("first"))))
				receive(t, gate.reached)
				inkanstoretest.Advance(t, p.db, outage)
				restore := p.takeAway("inkan_store")
				close(gate.open)
				receive(t, first).require(t, 201, "first", false)
				p.requireLogged("not saved yet")

				url := other.serve(created("second"))
				require.Equal(t, http.StatusServiceUnavailable, send(t.Context(), url).status)
				restore()
				retry(t, url).require(t, 201, "first", true)
				other.requireRuns(0)
			})
		})
	}
}

// awaitLock returns once a handler has run for long enough to take its key's lock.
func (p *process) awaitLock() {
	p.t.Helper()
	require.Eventually(p.t, func() bool {
		held, err := p.records().ListLocks(p.t.Context())
		return err == nil && len(held) > 0
	}, patience, 20*time.Millisecond)
}

func TestAHandlerThatLostItsClaimOverwritesNothing(t *testing.T) {
	requireTold := func(p *process, ctx context.Context) {
		receive(p.t, ctx.Done())
		require.ErrorIs(p.t, context.Cause(ctx), inkanstore.ErrLockLost)
	}
	for name, c := range map[string]struct {
		ttl  time.Duration
		lose func(*process, context.Context)
	}{
		"it cannot get the lock": {2 * time.Second, func(p *process, ctx context.Context) {
			defer p.takeAway("inkan_locks")()
			requireTold(p, ctx)
		}},
		"it loses the lock": {4 * time.Second, func(p *process, ctx context.Context) {
			p.awaitLock()
			inkanstoretest.Advance(p.t, p.db, time.Minute)
			requireTold(p, ctx)
		}},
		"the database's clock jumps": {time.Hour, func(p *process, _ context.Context) { inkanstoretest.Advance(p.t, p.db, time.Hour) }},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, dsn string) {
				gate := newGate(t)
				paused, other := start(t, dsn, idempotency.WithClaimTTL(c.ttl)), start(t, dsn)
				first := sendLater(t.Context(), paused.serve(gate.before(created("stale"))))
				c.lose(paused, receive(t, gate.reached))

				url := other.serve(tellsIfInterrupted)
				retry(t, url).require(t, 201, "interrupted: true", false)
				other.requireLogged("runs again")
				close(gate.open)
				receive(t, first).require(t, 201, "stale", false)
				paused.requireLogged("has run twice")
				send(t.Context(), url).require(t, 201, "interrupted: true", true)
			})
		})
	}
}

func TestAHandlerThatStopsForALostClaimHasNotSaid200(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn, idempotency.WithClaimTTL(time.Second))
		restore := p.takeAway("inkan_locks")
		require.Equal(t, http.StatusServiceUnavailable, send(t.Context(), p.serve(giveUp)).status)
		p.requireLogged("stopped without a reply")
		restore()
		send(t.Context(), p.serve(tellsIfInterrupted)).require(t, 201, "interrupted: true", false)
	})
}

func TestTheClaimLastsAsLongAsItsOwnerSaid(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		gate := newGate(t)
		p := start(t, dsn, idempotency.WithClaimTTL(time.Hour), idempotency.WithRetention(time.Minute))
		first := sendLater(t.Context(), p.serve(gate.before(created("first"))))
		receive(t, gate.reached)
		inkanstoretest.Advance(t, p.db, 55*time.Minute)
		require.Equal(t, http.StatusConflict, send(t.Context(), start(t, dsn).serve(echo)).status)
		close(gate.open)
		receive(t, first).require(t, 201, "first", false)
	})
}

func TestOfManyRetriesAtOnceOneTakesOver(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		gate, processes := newGate(t), []*process{start(t, dsn), start(t, dsn)}
		send(t.Context(), processes[0].serve(later(503))).require(t, 503, "later", false)
		inkanstoretest.Advance(t, processes[0].db, 23*time.Hour)
		urls := []string{processes[0].serve(gate.before(tellsIfInterrupted)), processes[1].serve(gate.before(tellsIfInterrupted))}
		answers := make(chan answer, 20)
		for i := range 20 {
			go func() { answers <- send(t.Context(), urls[i%2]) }()
		}
		for range 19 {
			require.Equal(t, http.StatusConflict, receive(t, answers).status)
		}
		receive(t, gate.reached)
		left, _, err := processes[0].records().TTL(t.Context(), idOfK)
		require.NoError(t, err)
		require.Greater(t, left, 23*time.Hour, "the record must not expire under the handler")
		close(gate.open)
		receive(t, answers).require(t, 201, "interrupted: true", false)
	})
}

func TestClosingThePluginUnderAHandlerIsReported(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn)
		send(t.Context(), p.serve(func(w http.ResponseWriter, r *http.Request) {
			assert.NoError(t, p.plugin.Close())
			created("done")(w, r)
		})).require(t, 201, "done", false)
		p.requireLogged("was not saved")
	})
}
