package logins_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/inkanstoretest"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/logins"
)

// endings are the ways to end all of alice's tokens, given one of them.
var endings = map[string]func(*testing.T, *logins.Tokens, string){
	"redeem": requireRedeems,
	"revoke": func(t *testing.T, tokens *logins.Tokens, _ string) {
		require.NoError(t, tokens.Revoke(t.Context(), "alice"))
	},
}

func eachEnding(t *testing.T, test func(t *testing.T, db *gorm.DB, tokens *logins.Tokens, end func(*logins.Tokens, string))) {
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			testdb.Each(t, func(t *testing.T, dsn string) {
				db, _ := testdb.Open(t, dsn)
				test(t, db, newTokens(t, inkanstore.From(db), "reset"), func(tokens *logins.Tokens, token string) { end(t, tokens, token) })
			})
		})
	}
}

func TestEndingTakesTheSubjectsTokensAndNoOthers(t *testing.T) {
	eachEnding(t, func(t *testing.T, db *gorm.DB, tokens *logins.Tokens, end func(*logins.Tokens, string)) {
		links := newTokens(t, inkanstore.From(db), "link")
		link := issue(t, links)
		namesake, err := tokens.Issue(t.Context(), "Alice")
		require.NoError(t, err)
		for range 2 {
			older, used, newer := issue(t, tokens), issue(t, tokens), issue(t, tokens)
			end(tokens, used)
			next := issue(t, tokens)
			for _, token := range []string{older, used, newer} {
				requireInvalid(t, tokens, token)
			}
			requireGood(t, tokens, next)
		}
		requireGood(t, links, link)
		_, err = tokens.Redeem(t.Context(), namesake)
		require.NoError(t, err)
	})
}

func TestEndingCommitsAndRollsBackWithTheApp(t *testing.T) {
	eachEnding(t, func(t *testing.T, db *gorm.DB, tokens *logins.Tokens, end func(*logins.Tokens, string)) {
		used, other, next := issue(t, tokens), issue(t, tokens), ""
		for _, outcome := range []error{errRollback, nil} {
			requireGood(t, tokens, other)
			require.ErrorIs(t, db.Transaction(func(tx *gorm.DB) error {
				end(tokens.WithTx(tx), used)
				next = issue(t, tokens.WithTx(tx))
				return outcome
			}), outcome)
		}
		requireInvalid(t, tokens, other)
		requireGood(t, tokens, next)
	})
}

func TestTokensOfTheFirstVersionWorkAndEndForGood(t *testing.T) {
	eachEnding(t, func(t *testing.T, db *gorm.DB, tokens *logins.Tokens, end func(*logins.Tokens, string)) {
		const used, other, bobs = "DADMGDAP336TCJUJRNEMMEXBOD", "YXSP665OUAZWYTKHR3DOZMIV62", "L5UC3R33F3QWPCD66RS6MO4U3T"
		// They last far longer than the hour that the app now gives a token.
		require.NoError(t, inkanstore.From(db).Namespace("logins").Namespace("tokens").Namespace("reset").SetMany(t.Context(), map[string]any{
			"1412b8db9d6ecd405bf207eced68acc7ec6506379e154d021b27b2605686e762": "alice",
			"690c56ad1ccba9d971c1bcda8dc83407355aff38af53525f9a58218c7f401e7d": "alice",
			"8f6789d9d2e109e322d0e21c20c422a18aa2cd624c927f841dd679b9c1c6b898": "bob",
		}, 30*24*time.Hour))
		recent := issue(t, tokens)
		requireGood(t, tokens, other)
		end(tokens, used)
		requireInvalid(t, tokens, recent)
		inkanstoretest.Advance(t, db, 29*24*time.Hour)
		requireInvalid(t, tokens, other)
		subject, err := tokens.Redeem(t.Context(), bobs)
		require.NoError(t, err)
		require.Equal(t, "bob", subject)
	})
}

func TestAnOldSnapshotNeitherRevivesNorSpoilsAToken(t *testing.T) {
	db, _ := testdb.Open(t, testdb.MySQL(t))
	for _, opts := range [][]logins.TokenOption{nil, {logins.WithIndependentTokens()}} {
		tokens := newTokens(t, inkanstore.From(db), "reset", opts...)
		revoked, issuedInside := issue(t, tokens), ""
		require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
			inside := tokens.WithTx(tx)
			requireGood(t, inside, revoked) // takes the snapshot
			require.NoError(t, tokens.Revoke(t.Context(), "alice"))
			later := issue(t, tokens)

			_, err := inside.Redeem(t.Context(), revoked)
			require.ErrorIs(t, err, logins.ErrInvalidToken)
			requireRedeems(t, inside, later)
			return nil
		}))
		require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
			requireGood(t, tokens.WithTx(tx), issue(t, tokens))
			require.NoError(t, tokens.Revoke(t.Context(), "alice"))
			issuedInside = issue(t, tokens.WithTx(tx))
			return nil
		}))
		requireGood(t, tokens, issuedInside)
	}
}

func TestARedeemThatIsCutOffLeavesTheTokenGood(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		afterCall := func() {}
		tokens := newTokens(t, testdb.Store(t, dsn, inkanstore.WithObserver(func(_ context.Context, o inkanstore.Observation) {
			if o.Namespace == "logins/tokens/reset" {
				afterCall()
			}
		})), "reset")
		token := issue(t, tokens)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		afterCall = cancel
		_, err := tokens.Redeem(ctx, token)
		require.ErrorIs(t, err, context.Canceled)
		requireRedeems(t, tokens, token)
	})
}

func TestAskingForLinksLeavesNothingBehind(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		db, _ := testdb.Open(t, dsn)
		tokens := newTokens(t, inkanstore.From(db), "reset")
		issue(t, tokens)
		requireInvalid(t, tokens, "rubbish")
		var lasting int64
		require.NoError(t, db.Model(&inkanstore.StoreEntry{}).Where("e IS NULL").Count(&lasting).Error)
		require.Zero(t, lasting)
	})
}
