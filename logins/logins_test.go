package logins_test

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/inkanstoretest"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/internal/testproc"
	"github.com/inkanstore/inkanstore/logins"
)

var errRollback = errors.New("roll back")

func TestMain(m *testing.M) {
	testproc.Dispatch(map[string]testproc.Role{"race": race})
	m.Run()
}

// race does each thing that it is told ten times at once, and prints the answers.
func race(args []string) error {
	db, _, err := testdb.Connect(args[0])
	if err != nil {
		return err
	}
	ctx, store := db.Statement.Context, inkanstore.From(db)
	tokens, err := logins.NewTokens(store, "reset", time.Hour)
	if err != nil {
		return err
	}
	independent, err := logins.NewTokens(store, "reset", time.Hour, logins.WithIndependentTokens())
	if err != nil {
		return err
	}
	attempts, err := logins.NewAttempts(store, "password", 5, time.Hour)
	if err != nil {
		return err
	}
	actions := map[string]func(string) (any, error){
		"redeem":             func(token string) (any, error) { return tokens.Redeem(ctx, token) },
		"redeem-independent": func(token string) (any, error) { return independent.Redeem(ctx, token) },
		"redeem-in-tx": func(token string) (subject any, err error) {
			err = db.Transaction(func(tx *gorm.DB) (err error) {
				subject, err = tokens.WithTx(tx).Redeem(ctx, token)
				return err
			})
			return subject, err
		},
		"attempt": func(account string) (any, error) {
			result, err := attempts.Allow(ctx, account)
			return result.Allowed, err
		},
	}
	for fmt.Println("ready"); ; {
		action, argument, _ := strings.Cut(testproc.Next(), " ")
		var tries sync.WaitGroup
		for range 10 {
			tries.Go(func() {
				answer, err := actions[action](argument)
				if err != nil {
					answer = err
				}
				fmt.Println(answer)
			})
		}
		tries.Wait()
	}
}

func TestFiftyTriesFromFiveProcesses(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		tokens := newTokens(t, testdb.Store(t, dsn), "reset")
		children := make([]*testproc.Child, 5)
		for i := range children {
			children[i] = testproc.Start(t, "race", dsn)
			require.Equal(t, "ready", children[i].Line())
		}
		tally := func(action string, argument func() string) map[string]int {
			var commands []string
			for range children {
				commands = append(commands, action+" "+argument())
			}
			for i, child := range children {
				child.Send(commands[i])
			}
			answers := map[string]int{}
			for i := range 50 {
				answers[children[i%5].Line()]++
			}
			return answers
		}
		once := map[string]int{"alice": 1, logins.ErrInvalidToken.Error(): 49}
		another := func() string { return issue(t, tokens) }
		for _, action := range []string{"redeem", "redeem-in-tx"} {
			assert.Equal(t, once, tally(action, another), "%s, five tokens", action)
			assert.Equal(t, once, tally(action, sync.OnceValue(another)), "%s, one token", action)
		}
		assert.Equal(t, once, tally("redeem-independent", sync.OnceValue(another)))
		assert.Equal(t, map[string]int{"alice": 5, logins.ErrInvalidToken.Error(): 45}, tally("redeem-independent", another))
		assert.Equal(t, map[string]int{"true": 5, "false": 45}, tally("attempt", func() string { return "alice@example.com" }))
	})
}

func newTokens(t *testing.T, store *inkanstore.Store, purpose string, opts ...logins.TokenOption) *logins.Tokens {
	t.Helper()
	tokens, err := logins.NewTokens(store, purpose, time.Hour, opts...)
	require.NoError(t, err)
	return tokens
}

func issue(t *testing.T, tokens *logins.Tokens) string {
	t.Helper()
	token, err := tokens.Issue(t.Context(), "alice")
	require.NoError(t, err)
	return token
}

func requireRedeems(t *testing.T, tokens *logins.Tokens, token string) {
	t.Helper()
	subject, err := tokens.Redeem(t.Context(), token)
	require.NoError(t, err)
	require.Equal(t, "alice", subject)
}

func requireGood(t *testing.T, tokens *logins.Tokens, token string) {
	t.Helper()
	subject, err := tokens.Peek(t.Context(), token)
	require.NoError(t, err)
	require.Equal(t, "alice", subject)
}

func requireInvalid(t *testing.T, tokens *logins.Tokens, token string) {
	t.Helper()
	_, err := tokens.Peek(t.Context(), token)
	require.ErrorIs(t, err, logins.ErrInvalidToken)
	subject, err := tokens.Redeem(t.Context(), token)
	require.ErrorIs(t, err, logins.ErrInvalidToken)
	require.Empty(t, subject)
}

func TestTokens(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		db, plugin := testdb.Open(t, dsn)
		tokens := newTokens(t, inkanstore.From(db), "reset")

		t.Run("the table holds nothing that redeems", func(t *testing.T) {
			token := issue(t, tokens)
			require.Equal(t, token, url.QueryEscape(token))
			require.GreaterOrEqual(t, len(token), 26)
			var row inkanstore.StoreEntry
			require.NoError(t, db.Take(&row).Error)
			require.NotContains(t, strings.ToUpper(fmt.Sprint(row)), token)
			requireInvalid(t, tokens, string(row.Key[len(row.Key)-64:]))
			require.NotEqual(t, token, issue(t, tokens))
		})
		t.Run("peeking does not use it up", func(t *testing.T) {
			token := issue(t, tokens)
			requireGood(t, tokens, token)
			requireRedeems(t, tokens, token)
			requireInvalid(t, tokens, token)
		})
		t.Run("another purpose neither takes nor spoils it", func(t *testing.T) {
			token := issue(t, tokens)
			requireInvalid(t, newTokens(t, inkanstore.From(db), "login"), token)
			requireRedeems(t, tokens, token)
		})
		t.Run("it expires", func(t *testing.T) {
			token := issue(t, tokens)
			inkanstoretest.Advance(t, db, 50*time.Minute)
			requireGood(t, tokens, token)
			inkanstoretest.Advance(t, db, 10*time.Minute)
			requireInvalid(t, tokens, token)
		})
		t.Run("a pasted token works and rubbish does not", func(t *testing.T) {
			token := issue(t, tokens)
			for _, rubbish := range []string{"", " ", "\x00\xff", "' OR 1=1 --", token[1:], token + "A", strings.Repeat("A", 1<<20)} {
				requireInvalid(t, tokens, rubbish)
			}
			requireRedeems(t, tokens, " "+strings.ToLower(token)+"\r\n")
		})
		t.Run("it commits and rolls back with the app", func(t *testing.T) {
			token, unborn := issue(t, tokens), ""
			require.ErrorIs(t, db.Transaction(func(tx *gorm.DB) error {
				requireRedeems(t, tokens.WithTx(tx), token)
				unborn = issue(t, tokens.WithTx(tx))
				return errRollback
			}), errRollback)
			requireInvalid(t, tokens, unborn)
			require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
				requireRedeems(t, tokens.WithTx(tx), token)
				return nil
			}))
			requireInvalid(t, tokens, token)
		})
		t.Run("a subject that would not come back is refused", func(t *testing.T) {
			for _, subject := range []string{"", "alice\xff"} {
				_, err := tokens.Issue(t.Context(), subject)
				require.ErrorContains(t, err, "subject")
				require.ErrorContains(t, tokens.Revoke(t.Context(), subject), "subject")
			}
		})
		t.Run("a store failure is not an invalid token", func(t *testing.T) {
			token := issue(t, tokens)
			require.NoError(t, plugin.Close())
			_, err := tokens.Redeem(t.Context(), token)
			require.ErrorIs(t, err, inkanstore.ErrClosed)
			require.NotErrorIs(t, err, logins.ErrInvalidToken)
		})
	})
}

func newAttempts(t *testing.T, db *gorm.DB, name string, limit int64) *logins.Attempts {
	t.Helper()
	attempts, err := logins.NewAttempts(inkanstore.From(db), name, limit, time.Hour)
	require.NoError(t, err)
	return attempts
}

func allowed(t *testing.T, attempts *logins.Attempts, account string) bool {
	t.Helper()
	result, err := attempts.Allow(t.Context(), account)
	require.NoError(t, err)
	return result.Allowed
}

func TestSpellingsOfAnAccountCountAsOne(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		db, _ := testdb.Open(t, dsn)
		attempts := newAttempts(t, db, "password", 1)
		for _, spellings := range [][]string{
			{"Alice@", "alice@"},
			{"alice@example.com", "ALICE@EXAMPLE.COM", " alice@example.com\t", "ａｌｉｃｅ＠example.com", "𝐚lice@example.com",
				"ali\u200bce@example.com", "ali\u00adce@example.com", "alice@example.com \x00", "alice\xff@example.com", "álicé@example.com"},
			{"jos\u00e9", "jose\u0301", "JOS\u00c9"},
			{"straße", "STRASSE", "STRAẞE"},
			{"sam", "ßam"}, {"ßue", "sue", "ssue"},
			{"σοφός", "ΣΟΦΟΣ", "σοφόσ"},
			{"søren", "soren"},
			{"bob\U0001e951", "eve\ua79b"}, // too new to place, so all share a count
			{"a.lice@example.com"}, {"alice1@example.com"}, {"alice2@example.com"}, {"a lice@example.com"},
			{"张三"}, {"张四"}, {"😀"}, {"😁"}, {""},
		} {
			for i, account := range spellings {
				assert.Equal(t, i == 0, allowed(t, attempts, account), "%+q", account)
			}
		}
		require.NoError(t, attempts.Reset(t.Context(), "eve\ua79b"))
		require.False(t, allowed(t, attempts, "bob\U0001e951"))
		_, err := attempts.Allow(t.Context(), strings.Repeat("a", 1025))
		require.ErrorIs(t, err, logins.ErrAccountTooLong)
	})
}

func TestAttemptsEndWithAResetOrTheWindow(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		db, _ := testdb.Open(t, dsn)
		attempts := newAttempts(t, db, "password", 1)
		exhaust := func() {
			require.True(t, allowed(t, attempts, "alice"))
			require.False(t, allowed(t, attempts, "alice"))
		}
		exhaust()
		require.True(t, allowed(t, newAttempts(t, db, "code", 1), "alice"))
		require.NoError(t, attempts.Reset(t.Context(), "alice"))
		exhaust()
		inkanstoretest.Advance(t, db, time.Hour)
		exhaust()
	})
}

func TestARolledBackLoginStillCounts(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		db, _ := testdb.Open(t, dsn)
		for _, want := range []bool{true, true, false} {
			require.ErrorIs(t, db.Transaction(func(tx *gorm.DB) error {
				require.Equal(t, want, allowed(t, newAttempts(t, tx, "password", 2), "alice"))
				return errRollback
			}), errRollback)
		}
	})
}

func TestConstructorsNameWhatIsWrong(t *testing.T) {
	store := inkanstore.From(nil)
	failure := func(_ any, err error) error { return err }
	assert.ErrorContains(t, failure(logins.NewTokens(nil, "reset", time.Hour)), "store")
	assert.ErrorContains(t, failure(logins.NewTokens(store, "", time.Hour)), "purpose")
	assert.ErrorIs(t, failure(logins.NewTokens(store, "reset", 0)), inkanstore.ErrInvalidTTL)
	assert.ErrorIs(t, failure(logins.NewTokens(store, "reset", 3600)), inkanstore.ErrInvalidTTL)
	assert.ErrorContains(t, failure(logins.NewAttempts(nil, "password", 5, time.Hour)), "store")
	assert.ErrorContains(t, failure(logins.NewAttempts(store, "password", 0, time.Hour)), "limit is 0")
}
