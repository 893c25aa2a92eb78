package ratelimit_test

import (
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/inkanstoretest"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/ratelimit"
)

func TestAKeyKeepsWhatItSpentWhenItsPlanChanges(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		for _, begin := range []func(*testing.T, string, int64, time.Duration) *process{start, startSliding} {
			free := begin(t, dsn, 2, 100*time.Hour)
			paid := &process{Limiter: free.WithLimit(10), t: t}
			free.expect("k", 2, true, 0)
			free.flood(1)
			paid.expect("k", 7, true, 1)
			refusal := free.spend("k", 1)
			require.False(t, refusal.Allowed)
			paid.expect("k", 1, true, 0)
			inkanstoretest.Advance(t, free.db, refusal.RetryAfter+time.Minute)
			free.expect("k", 1, true, 1)
		}
	})
}

func TestTheWaitAfterADowngradeCountsDown(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		for _, begin := range []func(*testing.T, string, int64, time.Duration) *process{start, startSliding} {
			free := begin(t, dsn, 2, 24*time.Hour)
			paid := &process{Limiter: free.WithLimit(1000), t: t}
			paid.expect("k", 900, true, 100)
			inkanstoretest.Advance(t, free.db, 23*time.Hour)
			for range 20 { // into a flood
				refusal := free.spend("k", 1)
				require.False(t, refusal.Allowed)
				require.Equal(t, time.Hour, refusal.RetryAfter.Round(time.Hour))
				require.Equal(t, time.Hour, refusal.ResetAfter.Round(time.Hour))
			}
		}
	})
}

func TestALimitForEachRequestAndTheStats(t *testing.T) {
	p := start(t, testdb.SQLite(t), 100, time.Hour)
	var logged []error
	handler := p.Middleware(logTo(&logged), ratelimit.WithFailOpen(), ratelimit.WithLimit(func(r *http.Request) int64 {
		limit, _ := strconv.ParseInt(r.Header.Get("Plan"), 10, 64)
		return limit
	}))(hello)
	for _, c := range []struct {
		plan string
		want int
	}{{"1", 200}, {"1", 429}, {"3", 200}, {"3", 200}, {"3", 429}} {
		reply := get(handler, "192.0.2.1:1", "Plan", c.plan)
		require.Equal(t, c.want, reply.Code)
		require.Equal(t, `"api";q=`+c.plan+";w=3600", reply.Header().Get("RateLimit-Policy"))
	}
	require.Equal(t, http.StatusInternalServerError, get(handler, "192.0.2.1:1", "Plan", "unknown").Code)
	require.ErrorIs(t, logged[0], ratelimit.ErrInvalidLimit)
	require.Equal(t, ratelimit.Stats{Allowed: 3, Refused: 2, Failed: 1}, p.Stats())
}

func TestTheAppsOwnRefusal(t *testing.T) {
	p := start(t, testdb.SQLite(t), 1, time.Hour)
	p.spend("192.0.2.1", 1)
	for _, c := range []struct {
		reply  func(http.ResponseWriter, *http.Request, ratelimit.Result)
		status int
		body   string
	}{
		{func(http.ResponseWriter, *http.Request, ratelimit.Result) {}, 429, ""},
		{func(w http.ResponseWriter, _ *http.Request, r ratelimit.Result) {
			fmt.Fprint(w, r.RetryAfter.Round(time.Hour))
		}, 429, "1h0m0s"},
		{func(w http.ResponseWriter, _ *http.Request, _ ratelimit.Result) {
			http.Error(w, "upgrade", http.StatusPaymentRequired)
		}, 402, "upgrade\n"},
	} {
		reply := get(p.Middleware(ratelimit.WithRefusal(c.reply))(hello), "192.0.2.1:1")
		require.Equal(t, []any{c.status, c.body}, []any{reply.Code, reply.Body.String()})
		require.NotEmpty(t, reply.Header().Get("Retry-After"))
		require.Equal(t, "no-store", reply.Header().Get("Cache-Control"))
	}
}
