package main

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// prefix is the plugin's default. The others use it too, and so reach the same rows.
	prefix = "inkan:"
	// ttl outlasts a run.
	ttl = time.Hour
)

// contents is what a server holds at the start of a row.
type contents struct {
	// Size is each value's bytes of JSON.
	Values, Size, Counts int
}

// numbered sorts as its numbers do, which makes a load quick.
func numbered(kind string, i int) string { return kind + strconv.Itoa(100_000_000+i) }

func valueKey(i int) string { return numbered("k:", i) }
func countKey(i int) string { return numbered("n:", i) }

// scatter maps any n numbers in a row to all of 0 to n-1, far apart.
func scatter(number, n int) int {
	const prime = 2654435761
	return int(uint64(number%n) * prime % uint64(n))
}

func (c contents) anyKey() string { return valueKey(rand.N(c.Values)) }

// keyInTurn comes back to a key only after it has given all the others.
func (c contents) keyInTurn(number int) string { return valueKey(scatter(number, c.Values)) }

// variants is how many different values there are of each size.
const variants = 1021

var letters = strings.Repeat(string(list(variants, func(int) byte { return 'a' + rand.N[byte](26) })), 1<<20/variants+2)

func (c contents) value(variant int) string { return letters[variant:][:c.Size-len(`""`)] }

// anyValue differs from call to call, because MySQL skips a write that changes nothing.
func (c contents) anyValue() string { return c.value(rand.N(variants)) }

// stored is the JSON that a loaded key holds.
func (c contents) stored() string { return `"` + c.value(0) + `"` }

// server is MySQL, PostgreSQL, a SQLite file or Redis, reached in bulk and outside the timing.
// The contenders on a server share its keys, so that their table is the same in size and warmth.
type server struct {
	// address is a DSN, or Redis's host and port.
	address string
	// loaded is nil when a row has left more than it found.
	loaded *contents
	clear  func(context.Context) error
	put    func(ctx context.Context, keys []string, value string, ttl time.Duration) error
}

// load makes the server hold c and nothing else.
func (s *server) load(ctx context.Context, c contents) error {
	if s.loaded != nil && *s.loaded == c {
		return nil
	}
	s.loaded = &c
	if err := s.clear(ctx); err != nil {
		return err
	}
	if err := s.put(ctx, list(c.Values, valueKey), c.stored(), ttl); err != nil {
		return err
	}
	return s.put(ctx, list(c.Counts, countKey), "0", ttl)
}

// sqlServer is a server on which the statement that starts with empty empties a table.
func sqlServer(dsn string, pool *sql.DB, empty string) *server {
	verb, overwrite := "REPLACE", ""
	if isPostgres(dsn) {
		verb, overwrite = "INSERT", " ON CONFLICT (k) DO UPDATE SET v = excluded.v, e = excluded.e"
	}
	return &server{
		address: dsn,
		clear: func(ctx context.Context) error {
			return execAll(ctx, pool, empty+" inkan_store", empty+" inkan_events")
		},
		// Keys and values are letters, digits and colons, so they need no escaping.
		put: func(ctx context.Context, keys []string, value string, ttl time.Duration) error {
			for chunk := range slices.Chunk(keys, min(1000, 1+4<<20/len(value))) {
				rest := "', '" + value + "', '" + time.Now().UTC().Add(ttl).Format(time.DateTime+".000") + "')"
				rows := "('" + prefix + strings.Join(chunk, rest+", ('"+prefix) + rest
				if err := execAll(ctx, pool, verb+" INTO inkan_store (k, v, e) VALUES "+rows+overwrite); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func execAll(ctx context.Context, pool *sql.DB, queries ...string) error {
	for _, query := range queries {
		if _, err := pool.ExecContext(ctx, query); err != nil {
			return err
		}
	}
	return nil
}

func redisServer(db *redis.Client) *server {
	return &server{
		address: db.Options().Addr,
		clear:   func(ctx context.Context) error { return db.FlushDB(ctx).Err() },
		put: func(ctx context.Context, keys []string, value string, ttl time.Duration) error {
			pipe := db.Pipeline()
			for _, key := range keys {
				pipe.Set(ctx, prefix+key, value, ttl)
			}
			_, err := pipe.Exec(ctx)
			return err
		},
	}
}
