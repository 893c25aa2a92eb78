package cached_test

import (
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"net/netip"
	"net/url"
	"reflect"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/internal/cached"
)

type (
	audit struct{ By string }
	date  time.Time
	// money shows its content only to the database.
	money struct{ cents int64 }
	order struct {
		Total money
		User  *user
	}
	user struct {
		gorm.Model
		audit
		ID       string // shadows the Model's
		Password string `json:"-" cbor:"-"`
		Admin    *bool  `json:",omitempty"`
		Twice    **int
		Nick     sql.NullString
		Key      uuid.UUID
		Born     date
		Seen     *time.Time
		Balance  *big.Int
		Rate     big.Rat
		Address  netip.Addr
		Orders   []order
		None     []string
		Empty    []string
		Blob     []byte
		NoBlob   []byte
		Raw      json.RawMessage
		Extra    map[string]any
		Scores   map[[2]int8]float32
		Largest  uint64
	}
)

func (m money) Value() (driver.Value, error) { return m.cents, nil }

func (m *money) Scan(value any) error {
	m.cents = value.(int64)
	return nil
}

// MarshalBinary is what a model has for a Redis client, and it hides the password.
func (u user) MarshalBinary() ([]byte, error) { return nil, errors.New("not to be used") }
func (u *user) UnmarshalBinary([]byte) error  { return errors.New("not to be used") }

func formatOf[T any](t *testing.T) *cached.Format {
	t.Helper()
	format, err := cached.FormatOf(reflect.TypeFor[T]())
	require.NoError(t, err)
	return format
}

// copies returns a function that makes copies of value, as it comes back.
func copies[T any](t *testing.T, value T) func() T {
	t.Helper()
	format := formatOf[T](t)
	text, err := format.Encode(nil, &value)
	require.NoError(t, err)
	require.True(t, json.Valid(text))
	var decoded T
	_, ok := format.Decode(nil, text, &decoded)
	require.True(t, ok)
	return func() T {
		back := decoded
		require.True(t, format.Detach(&back))
		return back
	}
}

func wholeUser() user {
	at := time.Date(2026, 3, 4, 5, 6, 7, 8, time.FixedZone("", -5*3600))
	return user{
		Model: gorm.Model{ID: 7, CreatedAt: at.Local(), DeletedAt: gorm.DeletedAt{Time: at.UTC(), Valid: true}},
		audit: audit{"root"}, ID: "u7", Password: "not UTF-8: \xff\x00", Admin: new(bool), Twice: new(*int),
		Nick: sql.NullString{Valid: true}, Key: uuid.UUID{15: 1}, Born: date(at), Seen: new(time.Time),
		Balance: big.NewInt(-12345), Rate: *big.NewRat(1, 3), Address: netip.MustParseAddr("192.0.2.1"),
		Orders: []order{{money{250}, &user{ID: "inner"}}, {}}, Empty: []string{}, Blob: []byte{}, Raw: json.RawMessage(`{ "a":1 }`),
		Extra:  map[string]any{"n": 1, "f": 1.0, "null": nil, "list": []any{"a", map[string]any{"at": at}}, "big": json.Number("1e400")},
		Scores: map[[2]int8]float32{{-1, 2}: 0.1, {}: float32(math.Inf(1))}, Largest: math.MaxUint64,
	}
}

func TestAModelComesBackWholeAndSharesNothing(t *testing.T) {
	next := copies(t, wholeUser())
	first := next()
	require.Equal(t, wholeUser(), first)

	*first.Admin, first.Orders[0].User.ID, first.Raw[0], first.Extra["list"].([]any)[0] = true, "changed", 'x', "changed"
	first.Balance.SetInt64(1)
	clear(first.Scores)
	*first.Twice, *first.Seen = new(int), time.Now()
	first.Rate.SetInt64(5)
	require.Equal(t, wholeUser(), next())
	require.Equal(t, user{}, copies(t, user{})())
	require.Nil(t, copies[*user](t, nil)())
}

func TestANamedMapMayNestInItself(t *testing.T) {
	type h map[string]any // as gin.H
	page := func() h {
		return h{
			"user": h{"ids": []int{1}}, "rows": []h{{"a": 1}}, "mixed": []any{h{}, map[string]any{"deep": h{"b": nil}}},
			"scanned": []map[string]any{{"n": int64(1)}}, "labels": map[string]string{"a": "b"},
		}
	}
	next := copies(t, page())
	first := next()
	require.Equal(t, page(), first)
	clear(first["user"].(h))
	clear(first["rows"].([]h)[0])
	require.Equal(t, page(), next())

	loop := h{}
	loop["self"] = loop
	_, err := formatOf[h](t).Encode(nil, &loop)
	require.ErrorContains(t, err, "a cycle")

	text, err := formatOf[map[string]any](t).Encode(nil, &map[string]any{"a": map[string]any{}})
	require.NoError(t, err)
	_, ok := formatOf[h](t).Decode(nil, text, new(h))
	require.False(t, ok, "the inner map would change its type")
}

func TestAURLComesBackWhole(t *testing.T) {
	type column url.URL // which has none of its methods
	for _, text := range []string{"", "https://example.com/a%2Fb?q#f", "ftp://me@host", "ftp://me:@host", "ftp://me:p%40ss@host"} {
		parsed, err := url.Parse(text)
		require.NoError(t, err)
		require.Equal(t, column(*parsed), copies(t, column(*parsed))(), text)
	}
}

func TestATimeKeepsItsZone(t *testing.T) {
	tokyo, err := time.LoadLocation("Asia/Tokyo")
	require.NoError(t, err)
	for _, zone := range []*time.Location{time.UTC, time.Local, tokyo, time.FixedZone("CET", 5), time.FixedZone("mine", 3600)} {
		at := time.Date(12026, 7, 1, 0, 0, 0, 1, zone)
		back := copies(t, at)()
		require.Equal(t, at.String(), back.String())
		require.Equal(t, zone.String(), back.Location().String())
	}
}

func TestOnlyATypeWithoutReferencesIsFlat(t *testing.T) {
	require.True(t, formatOf[struct {
		gorm.Model
		Key  uuid.UUID
		Name string
	}](t).Flat())
	for _, format := range []*cached.Format{
		formatOf[*int](t), formatOf[[]byte](t), formatOf[[1][]int](t), formatOf[map[int]int](t), formatOf[big.Int](t), formatOf[[1]any](t), formatOf[order](t),
	} {
		require.False(t, format.Flat())
	}
}

func TestATypeThatWouldLoseSomethingIsRefused(t *testing.T) {
	type stamped struct {
		time.Time // whose marshal methods it has too
		secret    int
	}
	for cause, example := range map[string]any{
		".secret is not exported":     stamped{secret: 1},
		"[].Do is of kind func":       []struct{ Do func() }{},
		".Err is of kind interface":   struct{ Err error }{},
		".Value is of kind interface": &struct{ Value any }{},
		"is of kind chan":             map[string]chan int{},
		".audit is not exported":      struct{ *audit }{},
		".money is not exported":      struct{ money }{},
	} {
		_, err := cached.FormatOf(reflect.TypeOf(example))
		require.ErrorContains(t, err, cause)
	}

	type tagged struct {
		Name string
		memo func() `cache:"-"`
	}
	require.Equal(t, tagged{Name: "a"}, copies(t, tagged{"a", func() {}})())
}

func TestAValueThatCannotBeKeptIsAnError(t *testing.T) {
	cycle := &user{}
	cycle.Orders = []order{{User: cycle}, {User: cycle}}
	loop := map[string]any{}
	loop["self"] = loop
	for cause, value := range map[string]*user{"a cycle": cycle, "nests": {Extra: loop}, "holds a cached_test.audit": {Extra: map[string]any{"a": audit{}}}} {
		_, err := formatOf[user](t).Encode(nil, value)
		require.ErrorContains(t, err, cause)
	}
}

func TestAnotherShapeOrGenerationIsNoValue(t *testing.T) {
	type item struct{ A, B int }
	generation := []byte(`"G"`)
	text, err := formatOf[[]item](t).Encode(generation, &[]item{{1, 2}})
	require.NoError(t, err)
	decodes := func(format *cached.Format, generation, text []byte) bool {
		_, ok := format.Decode(generation, text, new([]item))
		return ok
	}
	type renamed struct {
		A int `json:"a"`
		B int
	}
	var back []renamed
	formatOf[[]renamed](t).Decode(generation, text, &back)
	require.Equal(t, []renamed{{1, 2}}, back, "a type's name and tags are no part of its shape")
	for _, other := range []*cached.Format{
		formatOf[[]struct{ B, A int }](t), formatOf[[]struct{ A, C int }](t), formatOf[[]struct{ A, B, C int }](t),
		formatOf[[]struct{ A int }](t), formatOf[[]struct{ A, B int8 }](t), formatOf[[]*item](t), formatOf[[1]item](t),
	} {
		require.False(t, decodes(other, generation, text))
	}
	format := formatOf[[]item](t)
	require.False(t, decodes(format, nil, text))
	require.False(t, decodes(format, []byte(`"H"`), text))
	for n := range len(text) {
		require.False(t, decodes(format, generation, text[:n]))
	}
}
