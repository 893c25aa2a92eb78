package inkanstore_test

import (
	"context"
	"errors"
	"sync/atomic"

	"gorm.io/gorm"
)

// To the app's GORM callbacks, a call is the same in a crowd as alone.
var callbackBehaviours = []behaviour{
	perEngine(callbacksRefuseOnlyTheirOwnCaller),
	perEngine(callbacksPanicOnlyInTheirOwnCaller),
	perEngine(eachCallHasItsOwnSpan),
}

// A request is what an app keeps in a context, for its callbacks.
type request struct {
	odd            bool // one in four
	started, ended atomic.Int32
}

type requestKey struct{}

// onRequest registers callbacks around each statement of a request.
func (f *fixture) onRequest(before, after func(*request, *gorm.DB)) {
	f.unswept()
	callback := func(fn func(*request, *gorm.DB)) func(*gorm.DB) {
		return func(db *gorm.DB) {
			if r, ok := db.Statement.Context.Value(requestKey{}).(*request); ok && fn != nil {
				fn(r, db)
			}
		}
	}
	f.NoError(f.db.Callback().Raw().Before("gorm:raw").Register("app:before", callback(before)))
	f.NoError(f.db.Callback().Raw().After("gorm:raw").Register("app:after", callback(after)))
}

// inCrowds gives serve each kind of call, with a request of its own, until that
// kind has been batched. It checks that only the odd requests wrote nothing.
func (f *fixture) inCrowds(oddWrite bool, serve func(r *request, call func() error) error) {
	for table, calls := range map[string][]func(ctx context.Context, key string) error{
		"": {func(ctx context.Context, key string) error { return errOf(f.store.Get(ctx, key, nil)) }},
		"inkan_store": {
			func(ctx context.Context, key string) error { return f.store.Set(ctx, key, 1, 0) },
			func(ctx context.Context, key string) error { return errOf(f.store.Increment(ctx, key, 1, 0)) },
		},
		"inkan_events": {func(ctx context.Context, key string) error { return f.store.Publish(ctx, key, 1) }},
		"inkan_locks":  {func(ctx context.Context, key string) error { return errOf(f.store.Lock(ctx, key)) }},
	} {
		rows := func() int { return f.rows(pick(table == "", "inkan_store", table)) }
		f.untilBatched(manyKeys, func(keys []string) {
			before := rows()
			f.NoError(each(keys, func(i int, key string) error {
				r := &request{odd: i%4 == 0}
				return serve(r, func() error { return calls[i%len(calls)](context.WithValue(f.ctx, requestKey{}, r), key) })
			}))
			f.Equal(pick(table == "", 0, pick(oddWrite, crowd, crowd*3/4)), rows()-before, table)
		})
	}
}

func callbacksRefuseOnlyTheirOwnCaller(f *fixture) {
	f.onRequest(func(r *request, db *gorm.DB) { _ = db.AddError(pick(r.odd, errApp, nil)) }, nil)
	f.inCrowds(false, func(r *request, call func() error) error {
		err := call()
		return expect(r.odd)(errors.Is(err, errApp), unless(errApp, err))
	})
}

func callbacksPanicOnlyInTheirOwnCaller(f *fixture) {
	var late atomic.Bool
	panics := func(afterwards bool) func(*request, *gorm.DB) {
		return func(r *request, _ *gorm.DB) {
			if r.odd && late.Load() == afterwards {
				panic("in a callback")
			}
		}
	}
	f.onRequest(panics(false), panics(true))
	for _, afterwards := range []bool{false, true} {
		late.Store(afterwards)
		f.inCrowds(afterwards, func(r *request, call func() error) (err error) {
			defer func() { err = expect(r.odd)(recover() != nil, err) }()
			return call()
		})
	}
}

func eachCallHasItsOwnSpan(f *fixture) {
	f.onRequest(func(r *request, _ *gorm.DB) { r.started.Add(1) }, func(r *request, _ *gorm.DB) { r.ended.Add(1) })
	f.inCrowds(true, func(r *request, call func() error) error {
		err := call()
		return expect([2]int32{1, 1})([2]int32{r.started.Load(), r.ended.Load()}, err)
	})
}
