package fiberstorage_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/gob"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/sessions/fiberstorage"
)

// The tests through Fiber itself are in the examples module, which depends on it.

func each(t *testing.T, test func(t *testing.T, dsn string, storage *fiberstorage.Storage)) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, dsn string) { test(t, dsn, fiberstorage.New(testdb.Store(t, dsn))) })
}

func get(t *testing.T, storage *fiberstorage.Storage, key string) []byte {
	t.Helper()
	value, err := storage.Get(key)
	require.NoError(t, err)
	return value
}

// session returns a session as Fiber encodes it.
func session() []byte {
	var buffer bytes.Buffer
	if err := gob.NewEncoder(&buffer).Encode(map[any]any{"cart": "tea"}); err != nil {
		panic(err)
	}
	return buffer.Bytes()
}

func TestAnyKeyHoldsAnyBytes(t *testing.T) {
	each(t, func(t *testing.T, _ string, storage *fiberstorage.Storage) {
		for _, key := range []string{"cache:/a", "cache:/A", "\x00\xff", "session:/a", strings.Repeat("k", 43), strings.Repeat("k", 10_000)} {
			assert.Nil(t, get(t, storage, key))
			for range 2 { // a deleted key that is no session can be set again
				value := []byte("\x00\xff" + key)
				require.NoError(t, storage.Set(key, value, 0))
				require.NoError(t, storage.Set(key, nil, 0))
				assert.Equal(t, value, get(t, storage, key))
				require.NoError(t, storage.Delete(key))
				assert.Nil(t, get(t, storage, key))
			}
			require.NoError(t, storage.Delete(key))
		}
		require.NoError(t, storage.Set("", []byte("ignored"), 0))
		assert.Nil(t, get(t, storage, ""))
	})
}

func TestKeysExpire(t *testing.T) {
	each(t, func(t *testing.T, _ string, storage *fiberstorage.Storage) {
		require.NoError(t, storage.Set("session:a", session(), time.Hour))
		require.NoError(t, storage.Set("session:a", session(), time.Microsecond))
		require.Eventually(t, func() bool { return get(t, storage, "session:a") == nil }, time.Minute, 5*time.Millisecond)
		assert.ErrorIs(t, storage.Set("session:a", session(), -time.Second), inkanstore.ErrInvalidTTL)
	})
}

func TestSetsThatRaceADeleteBringNoSessionBack(t *testing.T) {
	each(t, func(t *testing.T, dsn string, storage *fiberstorage.Storage) {
		other := fiberstorage.New(testdb.Store(t, dsn))
		for _, key := range []string{"session:a", "app:session:b", strings.Repeat("a", 43), "7"} {
			require.NoError(t, storage.Set(key, session(), time.Hour))
			require.NotNil(t, get(t, other, key))
			var savers sync.WaitGroup
			for range 16 {
				savers.Go(func() {
					for range 5 {
						assert.NoError(t, other.Set(key, session(), time.Hour))
					}
				})
			}
			require.NoError(t, storage.Delete(key))
			savers.Wait()
			assert.Nil(t, get(t, storage, key))

			require.NoError(t, storage.Reset())
			require.NoError(t, other.Set(key, session(), time.Hour))
			assert.Nil(t, get(t, storage, key))
		}
	})
}

func TestOnlyASessionIsDeletedUnderAnEndedContext(t *testing.T) {
	each(t, func(t *testing.T, _ string, storage *fiberstorage.Storage) {
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.NoError(t, storage.Set("page", []byte("v"), 0))
		require.NoError(t, storage.Set("app:session:a", session(), 0))

		require.ErrorIs(t, storage.DeleteWithContext(ended, "page"), context.Canceled)
		require.NoError(t, storage.DeleteWithContext(ended, "app:session:a"))
		assert.NotNil(t, get(t, storage, "page"))
		assert.Nil(t, get(t, storage, "app:session:a"))
	})
}

// values is a Fiber session that keeps its id.
type values map[any]any

func (values) ID() string           { return "a" }
func (v values) Get(key any) any    { return v[key] }
func (v values) Set(key, value any) { v[key] = value }
func (values) Regenerate() error    { return nil }
func (v values) Reset() error       { clear(v); return nil }

// record returns the session as Fiber stores it with a Codec and an AbsoluteTimeout.
func (v values) record(marshal func(string) string) []byte {
	record := binary.AppendVarint([]byte("\x00FSR\x01\x04json\x01"), 4_000_000_000)
	record = binary.AppendUvarint(append(record, 0), uint64(len(v)))
	for key, value := range v {
		for _, field := range []string{key.(string), marshal(value.(string))} {
			record = append(binary.AppendUvarint(record, uint64(len(field))), field...)
		}
	}
	return record
}

func TestASessionWithACodec(t *testing.T) {
	each(t, func(t *testing.T, _ string, storage *fiberstorage.Storage) {
		const key = "app:session:a"
		alice, bob := values{}, values{}
		require.NoError(t, storage.Login(t.Context(), alice, "alice"))
		require.NoError(t, storage.Login(t.Context(), bob, "bob"))
		for _, text := range bob {
			alice["text that looks like a login: "+text.(string)] = text
		}
		require.ErrorContains(t, storage.Set(key, alice.record(strings.ToUpper), 0), "Codec hides the login")
		require.ErrorContains(t, storage.Set(key, []byte("\x00FSR\x02"), 0), "version 2")
		require.ErrorContains(t, storage.Set("app:session:b", alice.record(strconv.Quote), 0), "call Login")

		require.NoError(t, storage.Set(key, alice.record(strconv.Quote), 0))
		require.NoError(t, storage.LogoutEverywhere(t.Context(), "bob"))
		assert.NotNil(t, get(t, storage, key))
		require.NoError(t, storage.LogoutEverywhere(t.Context(), "alice"))
		assert.Nil(t, get(t, storage, key))

		user, err := storage.User(t.Context(), alice) // loaded before the logout
		require.NoError(t, err)
		assert.Empty(t, user)
		assert.Empty(t, alice)
	})
}

func TestResetAndCloseTouchNothingElse(t *testing.T) {
	each(t, func(t *testing.T, dsn string, storage *fiberstorage.Storage) {
		store := testdb.Store(t, dsn)
		cache := fiberstorage.New(store.Namespace("cache"))
		require.NoError(t, store.Set(t.Context(), "k", 1, 0))
		require.NoError(t, cache.Set("k", []byte("cached"), 0))
		require.NoError(t, storage.Set("k", []byte("v"), 0))

		require.NoError(t, storage.Reset())
		require.NoError(t, cache.Close())
		assert.Nil(t, get(t, storage, "k"))
		assert.Equal(t, "cached", string(get(t, cache, "k")))
		found, err := store.Get(t.Context(), "k", nil)
		require.NoError(t, err)
		assert.True(t, found)
	})
}

func TestItCompilesNeitherFiberNorGorilla(t *testing.T) {
	deps, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.Contains(t, string(deps), "gorm.io/gorm")
	assert.NotRegexp(t, "gofiber|gorilla", string(deps))
}
