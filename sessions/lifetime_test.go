package sessions_test

import (
	"testing"
	"time"

	gorilla "github.com/gorilla/sessions"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/inkanstoretest"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/sessions"
)

const day = 24 * time.Hour

// calendar reads and moves the times of stored sessions.
type calendar struct {
	t  *testing.T
	db *gorm.DB
}

func eachCalendar(t *testing.T, test func(t *testing.T, c calendar, store *sessions.Store)) {
	each(t, func(t *testing.T, dsn string, store *sessions.Store) {
		db, _ := testdb.Open(t, dsn)
		test(t, calendar{t, db}, store)
	})
}

func (c calendar) edit(id string, change func(row map[string]any)) {
	var row map[string]any
	require.NoError(c.t, raw(c.db).Update(c.t.Context(), keyOf(id), &row, 0, func(bool) error { change(row); return nil }))
}

// age makes a session older, as if it had been in use all that time.
func (c calendar) age(id string, d time.Duration) {
	c.edit(id, func(row map[string]any) {
		require.Contains(c.t, row, "began")
		row["began"] = int64(row["began"].(float64)) - d.Milliseconds()
	})
}

func (c calendar) assertLeft(id string, want time.Duration, why ...any) {
	c.t.Helper()
	left, _, err := raw(c.db).TTL(c.t.Context(), keyOf(id))
	require.NoError(c.t, err)
	assert.InDelta(c.t, want.Minutes(), left.Minutes(), 5, why...)
}

func TestOnlyALoginStartsTheLifetimeAgain(t *testing.T) {
	eachCalendar(t, func(t *testing.T, c calendar, store *sessions.Store) {
		for way, save := range map[string]func(*visit) string{
			"unchanged": (*visit).save,
			"changed":   func(v *visit) string { v.Values["k"] = 1; return v.save() },
			"new id":    func(v *visit) string { v.ID = ""; return v.save() },
			"made by the app": func(v *visit) string {
				made := gorilla.NewSession(store, name)
				made.ID, made.Options = v.ID, nil
				require.NoError(t, made.Save(v.r, v.w))
				return made.ID
			},
		} {
			id := open(t, store, "").save()
			c.age(id, 29*day)
			id = save(open(t, store, id))
			c.assertLeft(id, day, way)

			id = open(t, store, id).login("alice")
			c.assertLeft(id, 7*day, way)
			c.age(id, 30*day)
			requireEnded(t, store, id)
		}
	})
}

func TestTheLifetimeForEachSetting(t *testing.T) {
	eachCalendar(t, func(t *testing.T, c calendar, store *sessions.Store) {
		for _, test := range []struct{ lifetime, maxAge, age, left time.Duration }{
			{0, 90 * day, 60 * day, 30 * day},
			{0, 0, 29*day + 23*time.Hour, time.Hour},
			{8 * time.Hour, 90 * day, time.Hour, 7 * time.Hour},
			{8 * time.Hour, time.Hour, time.Hour, time.Hour},
			{8 * time.Hour, 7 * day, -time.Hour, 8 * time.Hour}, // begun by a clock that is ahead
			{-1, 7 * day, 900 * day, 7 * day},
		} {
			store.Lifetime = test.lifetime
			v := open(t, store, "")
			v.Options.MaxAge = int(test.maxAge.Seconds())
			id := v.login("alice")
			c.age(id, test.age)
			c.assertLeft(open(t, store.WithTx(c.db), id).save(), test.left, "%+v", test)
		}
	})
}

func TestAShorterLifetimeEndsStoredSessionsAndThoseInFlight(t *testing.T) {
	eachCalendar(t, func(t *testing.T, c calendar, store *sessions.Store) {
		id := open(t, store, "").login("alice")
		c.age(id, 2*time.Hour)
		unchanged, changed := open(t, store, id), open(t, store, id)
		changed.Values["k"] = 1

		store.Lifetime = time.Hour
		requireEnded(t, store, id)
		for _, v := range []*visit{unchanged, changed} {
			assert.ErrorIs(t, v.Save(v.r, v.w), sessions.ErrLoggedOut)
			assert.Empty(t, v.w.Header())
		}

		id = open(t, store, id).login("alice")
		inkanstoretest.Advance(t, c.db, time.Hour)
		requireEnded(t, store, id)
	})
}

func TestAnEarlierReleasesSessionBeginsAtItsFirstUse(t *testing.T) {
	each(t, func(t *testing.T, dsn string, store *sessions.Store) {
		db, _ := testdb.Open(t, dsn)
		c := calendar{t, db}
		storeAsTheFirstVersion(t, dsn)
		v := open(t, store, "")
		v.Options.MaxAge = 3600
		named := v.login("alice")
		c.edit(named, func(row map[string]any) { delete(row, "began") }) // as commit 5a861e9 wrote it

		for _, id := range []string{firstLogin, named} {
			require.Equal(t, "alice", open(t, store, id).user())
			c.assertLeft(id, time.Hour)
			c.age(id, 29*day)
			v := open(t, store, id)
			require.Equal(t, "alice", v.user())
			v.Values["k"] = 1
			c.age(v.save(), day)
			requireEnded(t, store, id)
		}
	})
}

func TestALifetimeInSecondsIsRefused(t *testing.T) {
	db, _ := testdb.Open(t, testdb.SQLite(t))
	store := sessions.New(inkanstore.From(db))
	store.Lifetime = 3600
	v := open(t, store, "")
	assert.ErrorContains(t, v.Save(v.r, v.w), "takes a time.Duration")
}
