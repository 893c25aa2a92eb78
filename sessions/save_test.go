package sessions_test

import (
	"encoding/gob"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/sessions"
)

func init() {
	gob.Register(map[string]int{})
	gob.Register(oneWay{})
}

func TestASaveThatChangedNothingOnlyExtends(t *testing.T) {
	each(t, func(t *testing.T, dsn string, store *sessions.Store) {
		first := open(t, store, "")
		first.Values = map[any]any{
			"map": map[string]int{"a": 1, "b": 2, "c": 3, "d": 4}, "nan": math.NaN(), "now": time.Now(), "cart": &cart{[]string{}},
		}
		id := first.login("alice")
		idle, busy := open(t, store, id), open(t, store, id)
		busy.Values["theme"], busy.Options.MaxAge = "dark", 30*24*3600
		busy.save()

		db, _ := testdb.Open(t, dsn)
		for _, v := range []*visit{idle, first, idle} {
			_, err := raw(db).Expire(t.Context(), keyOf(id), time.Hour)
			require.NoError(t, err)
			v.save()
			assert.Equal(t, "dark", open(t, store, id).Values["theme"])
			assert.Equal(t, 30*24*3600, v.cookie().MaxAge)
			assert.WithinDuration(t, time.Now().AddDate(0, 0, 30), entries(t, dsn)[0].Expires.Time, 2*time.Hour)
		}
	})
}

func TestEveryChangeIsSaved(t *testing.T) {
	each(t, func(t *testing.T, _ string, store *sessions.Store) {
		v := open(t, store, "")
		v.Values["cart"] = cart{[]string{"tea"}}
		v = open(t, store, v.save())
		for _, item := range []string{"milk", "tea"} { // in place, and back again
			v.Values["cart"].(cart).Items[0] = item
			assert.Equal(t, cart{[]string{item}}, open(t, store, v.save()).Values["cart"])
		}
	})
}

func TestASessionOutlivesTheTransactionThatLoadedIt(t *testing.T) {
	each(t, func(t *testing.T, dsn string, _ *sessions.Store) {
		db, _ := testdb.Open(t, dsn)
		store := sessions.New(inkanstore.From(db))
		for _, outcome := range []error{nil, errors.New("roll back")} {
			id := open(t, store, "").login("alice")
			var v *visit
			require.Equal(t, outcome, db.Transaction(func(tx *gorm.DB) error {
				v = open(t, store.WithTx(tx), id)
				v.Values["step"] = 1
				v.save()
				return outcome
			}))
			assert.Equal(t, outcome == nil, open(t, store, id).Values["step"] == 1, "the save was part of it")

			for _, step := range []int{1, 2} {
				v.Values["step"] = step
				require.NoError(t, v.Save(v.r, v.w))
				assert.Equal(t, step, open(t, store, id).Values["step"])
			}
		}
	})
}

type oneWay struct{}

func (oneWay) GobEncode() ([]byte, error) { return []byte{1}, nil }
func (*oneWay) GobDecode([]byte) error    { return errors.New("never") }

func TestAValueThatWouldNotComeBackIsRefused(t *testing.T) {
	each(t, func(t *testing.T, _ string, store *sessions.Store) {
		v := open(t, store, "")
		id := v.login("alice")
		v.Values["bad"] = oneWay{}
		require.ErrorContains(t, v.Save(v.r, v.w), "cannot be decoded")
		assert.Equal(t, "alice", open(t, store, id).user())
	})
}
