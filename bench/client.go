package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/glebarez/sqlite"
	driver "github.com/go-sql-driver/mysql"
)

// The contenders, by the names that -contenders and the results use.
const (
	byPlugin = "plugin"
	byRecipe = "recipe"
	byInkan  = "inkan"
	byUpsert = "upsert"
	byRedis  = "redis"
)

// lockTTL is the plugin's default.
const lockTTL = time.Minute

// client is the calls that every contender has.
type client interface {
	Get(ctx context.Context, key string, dest any) (bool, error)
	Set(ctx context.Context, key string, value any, ttl time.Duration) error
	Add(ctx context.Context, key string, value any, ttl time.Duration) (bool, error)
	Take(ctx context.Context, key string, dest any) (bool, error)
	Increment(ctx context.Context, key string, by int64, ttl time.Duration) (int64, error)
	Delete(ctx context.Context, keys ...string) error
	Publish(ctx context.Context, channel string, message any) error
	tryLock(ctx context.Context, name string) (unlock, error)
}

// sqlClient is what the plugin and the recipe have besides.
type sqlClient interface {
	client
	Sweep(ctx context.Context) (int64, error)
	transaction(ctx context.Context, fn func(client) error) error
	// appQuery is the app's own use of the same pool.
	appQuery(ctx context.Context) error
}

// waitingClient is what the plugin and Redis have besides.
type waitingClient interface {
	client
	waitLock(ctx context.Context, name string) (unlock, error)
	subscribe(ctx context.Context, channel string) (receive, error)
}

type (
	unlock func(context.Context) error
	// receive waits for a subscription's next message, until the subscription's context ends.
	receive func(dest any) error
)

func openClient(ctx context.Context, contender, address string, connections int, open *closers) (client, error) {
	switch contender {
	case byPlugin:
		return openPlugin(address, connections, open)
	case byRedis:
		return openRedis(address, connections, open), nil
	}
	r, err := openRecipe(ctx, address, connections, open)
	switch contender {
	case byInkan:
		return inkan{r}, err
	case byUpsert:
		return plainUpsert{r}, err
	}
	return r, err
}

func isSQLite(dsn string) bool { return strings.HasPrefix(dsn, "file:") }

func isPostgres(dsn string) bool {
	return strings.HasPrefix(dsn, "postgres") && strings.Contains(dsn, "://")
}

// openPool opens a pool that keeps all its connections.
func openPool(dsn string, connections int, open *closers) (*sql.DB, error) {
	name := "mysql"
	if isSQLite(dsn) {
		name = sqlite.DriverName
	} else if isPostgres(dsn) {
		name = "pgx"
	}
	pool, err := sql.Open(name, dsn)
	if err != nil {
		return nil, err
	}
	open.onClose(pool.Close)
	pool.SetMaxOpenConns(connections)
	pool.SetMaxIdleConns(connections)
	return pool, nil
}

// retry runs fn again after a deadlock: at once the first time, then after a growing pause.
func retry(fn func() error) error {
	const deadlock, tries = 1213, 50
	for try := 1; ; try++ {
		var refusal *driver.MySQLError
		if err := fn(); !errors.As(err, &refusal) || refusal.Number != deadlock || try == tries {
			return err
		}
		time.Sleep(rand.N(time.Millisecond) * time.Duration(try-1))
	}
}

// decode finishes a read whose error, for a missing key, is miss.
func decode(text []byte, dest any, err, miss error) (bool, error) {
	if errors.Is(err, miss) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, json.Unmarshal(text, dest)
}

var errNotDone = errors.New("the call did not do its work")

// must turns a call that reports it did nothing into an error.
func must(done bool, err error) error {
	if err == nil && !done {
		return errNotDone
	}
	return err
}
