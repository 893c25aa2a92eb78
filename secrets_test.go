package inkanstore_test

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	driver "github.com/go-sql-driver/mysql"

	"github.com/inkanstore/inkanstore"
)

var secretBehaviours = []behaviour{
	everywhere(logsAndErrorsHoldNoData),
	everywhere(argumentsTravelAsParameters, mysqlServer),
	perEngine(serverErrorsAreScrubbed, aServer),
	perEngine(translateErrorKeepsTheServersError, aServer),
}

// secret is also a number, because JSON's errors quote those.
const secret = "8675309"

// telltale puts its data into its errors.
type telltale struct{}

func (telltale) MarshalJSON() ([]byte, error)     { return nil, errors.New(secret) }
func (*telltale) UnmarshalJSON(data []byte) error { return errors.New(string(data)) }

// discreet checks an error, and everything down its chain.
func (f *fixture) discreet(err error) {
	f.t.Helper()
	f.Error(err)
	f.NotContains(fmt.Sprintf("%v %+v %#v", err, err, err), secret)
	f.NotContains(fmt.Sprintf("%#v", err), hex.EncodeToString([]byte(secret)), "as PostgreSQL prints a key")
	if mismatch := (*json.UnmarshalTypeError)(nil); errors.As(err, &mismatch) {
		f.NotContains(mismatch.Value+mismatch.Field, secret)
	}
	switch err := err.(type) { //nolint:errorlint // This is the walk down the chain.
	case interface{ Unwrap() error }:
		f.discreet(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			f.discreet(inner)
		}
	}
}

func logsAndErrorsHoldNoData(f *fixture) {
	store := inkanstore.From(f.db.Debug()).WithPrefix(f.prefix + secret)
	sub := f.subscribe(store, secret)
	f.NoError(store.Set(f.ctx, secret, map[string]any{secret: json.Number(secret)}, long))
	f.NoError(errOf(store.Increment(f.ctx, secret+"count", 8675309, 0)))
	f.publish(store, secret, secret)
	lease := f.lock(store, secret, inkanstore.LockDescription(secret), inkanstore.LockMetadata(secret))
	for _, err := range []error{
		errOf(store.Get(f.ctx, secret, new(map[string]int8))),
		errOf(store.Get(f.ctx, secret, new(map[int8]int))),
		errOf(store.Take(f.ctx, secret, new(telltale))),
		await(f, sub.Messages()).Decode(new(time.Time)),
		store.Set(f.ctx, secret, telltale{}, 0),
		store.Set(f.ctx, secret, json.Number(secret+"x"), 0),
		store.Set(f.ctx, secret+"\x00", 1, 0),
		errOf(store.Increment(f.ctx, secret, 1, 0)),
		errOf(store.Increment(f.ctx, secret+"count", math.MaxInt64, 0)),
		errOf(store.Lock(f.ctx, secret)),
		errOf(store.WaitLock(f.ctx, secret, inkanstore.LockTimeout(time.Millisecond))),
	} {
		f.discreet(err)
	}
	f.NoError(lease.Unlock(f.ctx))
	for _, seen := range []string{f.log.String(), f.spy.String()} {
		f.Regexp("INSERT INTO .inkan_store.", seen)
		f.NotContains(seen, secret)
	}
}

func argumentsTravelAsParameters(f *fixture) {
	tx := f.begin()
	sent := func(counter string) (n int) {
		f.NoError(tx.Raw("SHOW SESSION STATUS LIKE '"+counter+"'").Row().Scan(&counter, &n))
		return n
	}
	before := sent("Com_stmt_execute")
	f.spy.reset()
	for _, key := range numbered(awkward, 5) {
		f.NoError(f.store.WithTx(tx).Set(f.ctx, key, awkward, long))
	}
	statements := len(f.spy.all())
	f.GreaterOrEqual(sent("Com_stmt_execute")-before, statements)
}

// clash makes the server refuse a Set with an error that quotes the value.
func (f *fixture) clash(store *inkanstore.Store) error {
	f.exec(f.dialect().uniqueValues)
	value := "it's '" + secret + strings.Repeat("'", 3)
	f.NoError(store.SetMany(f.ctx, map[string]any{"first": value, secret: 1}, 0))
	err := store.Set(f.ctx, secret, value, 0)
	f.discreet(err)
	return err
}

func serverErrorsAreScrubbed(f *fixture) {
	err := f.clash(f.store)
	f.Equal(f.dialect().duplicate, codeOf(err))
	if refusal := new(driver.MySQLError); errors.As(err, &refusal) {
		f.Equal(&driver.MySQLError{Number: 1062, SQLState: [5]byte([]byte("23000")), Message: "Duplicate entry '…' for key '…'"}, refusal)
	}
	f.Regexp("Duplicate entry|duplicate key", f.log.String())
	f.NotContains(f.log.String()+f.spy.String(), secret)
}

func translateErrorKeepsTheServersError(f *fixture) {
	f.site.config.TranslateError = true
	f.Equal(f.dialect().duplicate, codeOf(f.clash(f.open().store)))
}
