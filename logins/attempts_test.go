package logins_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/inkanstoretest"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/logins"
)

const (
	alice, lookAlike = "alice@example.com", "álice@example.com"
	aliceKey         = "d4dfa3b417e2dc0977c58a9ad9babb2d6cc1e1499225a92f6c2e643d9865616b"
)

// guesses tries an account until it is refused, and returns how often it was not.
func guesses(t *testing.T, attempts *logins.Attempts, account string) (n int) {
	t.Helper()
	for n < 20 && allowed(t, attempts, account) {
		n++
	}
	return n
}

func putTally(t *testing.T, db *gorm.DB, key string, value any, ttl time.Duration) {
	t.Helper()
	require.NoError(t, inkanstore.From(db).Namespace("logins").Namespace("ratelimit").Namespace("password").Set(t.Context(), key, value, ttl))
}

func TestASuccessTakesOffOnlyItsOwnSpellingOnce(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		db, _ := testdb.Open(t, dsn)
		attempts := newAttempts(t, db, "password", 3)
		for _, names := range [][2]string{{alice, lookAlike}, {"bob", "Bob"}, {"ann\xff", "ann\xfe"}, {"tess", "teß"}, {"eve\ua79b", "joe\ua79b"}} {
			victim, own := names[0], names[1]
			for range 2 {
				require.True(t, allowed(t, attempts, victim), victim)
				require.True(t, allowed(t, attempts, own), own)
				for range 3 {
					require.NoError(t, attempts.Reset(t.Context(), own))
				}
			}
			require.Equal(t, 1, guesses(t, attempts, victim), victim)
			require.False(t, allowed(t, attempts, own))
			require.NoError(t, attempts.Reset(t.Context(), own), "a refused attempt was not counted")
			require.Zero(t, guesses(t, attempts, victim), victim)

			require.NoError(t, attempts.Reset(t.Context(), victim))
			require.Equal(t, 3, guesses(t, attempts, victim), victim)
			require.NoError(t, attempts.Unlock(t.Context(), own))
			require.Equal(t, 3, guesses(t, attempts, victim), victim)
		}
	})
}

func TestASuccessTakesNothingOffALaterWindow(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		db, _ := testdb.Open(t, dsn)
		attempts := newAttempts(t, db, "password", 3)
		require.True(t, allowed(t, attempts, alice))
		inkanstoretest.Advance(t, db, 50*time.Minute)
		require.Equal(t, 2, guesses(t, attempts, lookAlike))
		refusal, err := attempts.Allow(t.Context(), alice)
		require.NoError(t, err)
		require.InDelta(t, 10, refusal.ResetAfter.Minutes(), 2)

		inkanstoretest.Advance(t, db, 10*time.Minute)
		require.Equal(t, 3, guesses(t, attempts, alice))
		require.NoError(t, attempts.Reset(t.Context(), lookAlike))
		require.Zero(t, guesses(t, attempts, alice))
	})
}

func TestSuccessesAtOnceGiveNoExtraGuess(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		db, _ := testdb.Open(t, dsn)
		attempts := newAttempts(t, db, "password", 5)
		var got atomic.Int64
		var tries sync.WaitGroup
		for i := range 40 {
			tries.Go(func() {
				account := []string{alice, lookAlike}[i%2]
				result, err := attempts.Allow(t.Context(), account)
				assert.NoError(t, err)
				if result.Allowed && account == alice {
					got.Add(1)
				}
				assert.NoError(t, attempts.Reset(t.Context(), lookAlike))
			})
		}
		tries.Wait()
		require.Equal(t, 5, int(got.Load())+guesses(t, attempts, alice))
	})
}

func TestEndlessSpellingsDoNotGrowTheRow(t *testing.T) {
	db, _ := testdb.Open(t, testdb.SQLite(t), inkanstore.WithMaxValueSize(8<<10))
	attempts := newAttempts(t, db, "password", 150)
	for i := range 151 {
		require.Equal(t, i < 150, allowed(t, attempts, alice+strings.Repeat(" ", i)))
	}
}

func TestAttemptsOfTheFirstVersionStillCount(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		db, _ := testdb.Open(t, dsn)
		attempts := newAttempts(t, db, "password", 3)
		putTally(t, db, aliceKey, 2, time.Hour)
		putTally(t, db, "c58cde961911efa55478ac7475f2d31f02ba8aa4c7354a91daeec068089a35f8", 3514900079976644609, time.Hour) // one, after a Reset
		require.NoError(t, attempts.Reset(t.Context(), lookAlike))
		require.Equal(t, 1, guesses(t, attempts, alice))
		require.Equal(t, 2, guesses(t, attempts, "jessica"))
	})
}

func TestAttemptsHealAfterAChange(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		db, _ := testdb.Open(t, dsn)
		daily, err := logins.NewAttempts(inkanstore.From(db), "password", 3, 24*time.Hour)
		require.NoError(t, err)
		hourly := newAttempts(t, db, "password", 3)

		require.Equal(t, 3, guesses(t, daily, alice))
		require.Equal(t, 3, guesses(t, hourly, alice), "a shorter window")
		require.Zero(t, guesses(t, daily, alice), "a longer window")
		require.Zero(t, guesses(t, newAttempts(t, db, "password", 2), alice), "a lower limit")
		require.Equal(t, 2, guesses(t, newAttempts(t, db, "password", 5), alice), "a higher limit")

		for _, value := range []any{9, "9", nil, 1.5, -4, []int{9}, map[string]any{"total": "9"}, map[string]any{"total": -9}} {
			inkanstoretest.Advance(t, db, time.Hour)
			require.True(t, allowed(t, hourly, alice), "the last window has ended")
			putTally(t, db, aliceKey, value, 0)
			require.Equal(t, 3, guesses(t, hourly, alice), "%#v", value)
		}
	})
}

func TestWhatAnAttemptCosts(t *testing.T) {
	var calls []string
	db, _ := testdb.Open(t, testdb.SQLite(t), inkanstore.WithObserver(func(_ context.Context, o inkanstore.Observation) {
		if o.Namespace == "logins/ratelimit/password" {
			calls = append(calls, o.Operation)
		}
	}))
	attempts := newAttempts(t, db, "password", 2)
	for _, want := range []string{"add_or_get", "add_or_get update", "add_or_get ttl"} {
		calls = nil
		allowed(t, attempts, alice)
		require.Equal(t, want, strings.Join(calls, " "))
	}
}
