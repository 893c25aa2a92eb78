package codec

import (
	"database/sql"
	"encoding/json"
	"errors"
	"math/big"
	"net/netip"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"gorm.io/gorm"
)

type user struct {
	Name   string
	Banned bool `json:"-"`
}

type (
	left    struct{ ID int }
	right   struct{ ID int }
	labeled struct {
		Key int `json:"ID"`
	}
	account struct{ balance int }
	stamped struct {
		time.Time
		By string
	}
	node struct {
		Next *node
		Any  any
	}
)

// careful writes the field that its tag leaves out.
type careful user

func (c careful) MarshalJSON() ([]byte, error)    { return json.Marshal(c.Banned) }
func (c *careful) UnmarshalJSON(raw []byte) error { return json.Unmarshal(raw, &c.Banned) }

// message has the shape of protobuf's generated code.
type message struct {
	state     *int
	sizeCache int32
	Name      string
}

func (*message) ProtoReflect() {}

func TestLossyNamesTheFieldThatJSONDrops(t *testing.T) {
	type both struct {
		left
		right
	}
	type shadowing struct {
		left
		ID string
	}
	type tagWins struct {
		left
		labeled
	}
	for field, values := range map[string][]any{
		"user.Banned": {
			user{}, &user{Name: secret}, (*user)(nil), []user{}, [1]*user{}, map[string][]*user{}, struct{ Owner *user }{},
			map[string]any{secret: []any{1, user{}}}, &node{Next: &node{Any: []user{}}},
		},
		"both.left.ID":      {both{}},
		"shadowing.left.ID": {shadowing{}},
		"tagWins.left.ID":   {tagWins{}},
		"account.balance":   {account{1}, []account{{}, {1}}},
		"stamped.By":        {stamped{time.Now(), secret}},
		"careful.Name":      {careful{Name: secret}},
		"errorString.s":     {struct{ Err error }{errors.New(secret)}},
		"Userinfo.username": {url.URL{User: url.User(secret)}},
		"Int.abs":           {map[string]big.Int{"n": *big.NewInt(1)}}, // its methods need a pointer
	} {
		for _, value := range values {
			assert.EqualError(t, Lossy(value), "JSON drops the field "+field, "%T", value)
		}
	}
}

func TestLossyAcceptsOrdinaryTypes(t *testing.T) {
	guarded := &struct {
		sync.RWMutex
		once    sync.Once
		Notify  func()   `json:"-"`
		Marker  struct{} `json:"-"`
		scratch []byte
	}{Notify: func() {}, scratch: []byte{}}
	guarded.once.Do(guarded.RLock)
	cycle := &node{}
	cycle.Next, cycle.Any = cycle, cycle
	now := time.Now()
	for _, value := range []any{
		nil, 1, "text", []byte("bytes"), json.RawMessage("1"), map[string]any{"a": []any{nil, 1.5}}, pair{1, 2},
		now, &now, (*time.Time)(nil), map[time.Time]int{now: 1}, netip.MustParseAddr("::1"), big.NewInt(1), []big.Int{*big.NewInt(1)},
		gorm.Model{ID: 1, CreatedAt: now, DeletedAt: gorm.DeletedAt{Time: now, Valid: true}}, gorm.DeletedAt{Time: now},
		sql.NullString{String: "a", Valid: true}, url.URL{Host: "example.com"}, struct{ *left }{},
		account{}, stamped{Time: now}, careful{Banned: true}, &message{pointer(1), 1, "name"}, guarded, cycle,
	} {
		assert.NoError(t, Lossy(value), "%T", value)
	}
}
