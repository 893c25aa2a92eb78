package sessions_test

import (
	"bytes"
	"encoding/json"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/sessions"
	"github.com/inkanstore/inkanstore/sessions/internal/record"
)

func raw(db *gorm.DB) *inkanstore.Store { return record.Namespace(inkanstore.From(db)) }
func keyOf(id string) string            { return "id:" + record.Hash(id) }

const (
	firstLogin     = "REJ6A65MSMVENWYCNVPXNGY5D5.K9gGyX8OAK8aH8Myj6djqSaXI8jbj6xPk69x2xhtbpA.1"
	firstAnonymous = "ATT7NFIRPKSDHL5TNYXJD2SFRP"
)

// storeAsTheFirstVersion writes rows that commit 2815919 wrote.
func storeAsTheFirstVersion(t *testing.T, dsn string) {
	require.NoError(t, testdb.Store(t, dsn).Namespace("sessions").SetMany(t.Context(), map[string]any{
		"user:K9gGyX8OAK8aH8Myj6djqSaXI8jbj6xPk69x2xhtbpA": 1,
		"id:iMcJI-jqMxfdysL5QgwB0JMaNeYfSBXLNEaBlpwwyrM": json.RawMessage(
			`{"user":"YWxpY2U=","max_age":3600,"values":"DX8EAQL/gAABEAEQAAAh/4AAAQZzdHJpbmcMBgAEY2FydAZzdHJpbmcMBQADdGVh"}`),
		"id:Xwjn0kUj4wkLi3KhwWYiRXkdIy7Xt31EW_VkCsXAWlI": json.RawMessage(
			`{"max_age":604800,"values":"DX8EAQL/gAABEAEQAAAd/4AAAQZzdHJpbmcMCAAGdmlzaXRzA2ludAQCAAY="}`),
	}, time.Hour))
}

func TestTheFirstVersionsSessionsLoadAndAreBound(t *testing.T) {
	each(t, func(t *testing.T, dsn string, store *sessions.Store) {
		storeAsTheFirstVersion(t, dsn)
		for range 2 {
			v := open(t, store, firstLogin)
			assert.Equal(t, "alice", v.user())
			assert.Equal(t, "tea", v.Values["cart"])
			assert.Equal(t, 3600, v.Options.MaxAge)
			assert.Equal(t, map[any]any{"visits": 3}, open(t, store, firstAnonymous).Values)
			assert.True(t, openAs(t, store, "staff", firstLogin).IsNew)
			assert.True(t, openAs(t, store, "staff", firstAnonymous).IsNew)
		}
		for _, row := range entries(t, dsn) {
			assert.WithinDuration(t, time.Now().Add(time.Hour), row.Expires.Time, 5*time.Minute)
		}
		requireEnded(t, sessions.New(testdb.Store(t, dsn).Namespace("v2")), firstLogin) // the upgrade step
		require.NoError(t, store.LogoutEverywhere(t.Context(), "alice"))
		requireEnded(t, store, firstLogin)
	})
}

func TestOfSeveralNamesAtOnceOneBindsASession(t *testing.T) {
	each(t, func(t *testing.T, dsn string, store *sessions.Store) {
		storeAsTheFirstVersion(t, dsn)
		var requests sync.WaitGroup
		var opened atomic.Int64
		for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
			requests.Go(func() {
				r := request("")
				r.Header.Set("Cookie", name+"="+firstLogin)
				if session, err := store.Get(r, name); assert.NoError(t, err) && !session.IsNew {
					opened.Add(1)
				}
			})
		}
		requests.Wait()
		assert.EqualValues(t, 1, opened.Load())
	})
}

func TestASessionThatNoLongerDecodesStartsAfresh(t *testing.T) {
	each(t, func(t *testing.T, dsn string, store *sessions.Store) {
		db, _ := testdb.Open(t, dsn)
		values, err := record.Encode(map[any]any{"c": cart{[]string{"tea"}}})
		require.NoError(t, err)
		renamed := func(old, to string) any {
			return map[string]any{"name": name, "user": []byte("alice"), "values": bytes.ReplaceAll(values, []byte(old), []byte(to))}
		}
		for _, row := range []any{renamed("cart", "bags"), renamed("Items", "Goods"), "text", nil} {
			id := open(t, store, "").login("alice")
			require.NoError(t, raw(db).Set(t.Context(), keyOf(id), row, time.Hour))
			requireEnded(t, store, id)
			assert.False(t, open(t, store, open(t, store, id).save()).IsNew)
			assert.Equal(t, "alice", open(t, store, open(t, store, id).login("alice")).user())

			found, err := raw(db).Get(t.Context(), keyOf(id), nil)
			require.NoError(t, err)
			assert.False(t, found, "a release that can read it must not open it after the login")
		}
	})
}

func TestASessionFollowsTheStoresMaxAgeUnlessItHasItsOwn(t *testing.T) {
	each(t, func(t *testing.T, _ string, store *sessions.Store) {
		remembered := open(t, store, "")
		remembered.Options.MaxAge = 99_999
		ages := map[string]int{remembered.login("alice"): 99_999, open(t, store, "").login("alice"): 600}
		store.Options.MaxAge = 600
		for id, want := range ages {
			v := open(t, store, id)
			v.save()
			assert.Equal(t, want, v.cookie().MaxAge)
		}
	})
}

func TestAnUnreadableLogoutRecordFailsClosed(t *testing.T) {
	each(t, func(t *testing.T, dsn string, store *sessions.Store) {
		db, _ := testdb.Open(t, dsn)
		earlier := open(t, store, "")
		id := earlier.login("alice")
		for _, damage := range []any{nil, "1", 0.5, map[string]int{}} {
			require.NoError(t, raw(db).Set(t.Context(), record.GenerationKey(record.Hash("alice")), damage, 0))
			session, err := store.Get(request(id), name)
			require.ErrorContains(t, err, "damaged")
			assert.Empty(t, session.Values)
			require.ErrorContains(t, earlier.Save(earlier.r, earlier.w), "damaged")
			require.ErrorContains(t, store.Login(earlier.r, earlier.w, session, "alice"), "damaged")
		}
		earlier.logout()
		requireEnded(t, store, id)
	})
}
