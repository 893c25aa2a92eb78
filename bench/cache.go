package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"path"
	"time"

	"github.com/redis/rueidis"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/cache"
)

// The contenders of the cache's rows, besides the plugin and Redis.
const (
	// byRueidis is Redis behind rueidis's client-side cache.
	byRueidis = "rueidis"
	// byStore is the plugin's Get in a row of hits, and Remember in one of misses.
	byStore = "store"
)

// article is what is cached. Every contender hands its caller a copy of its own.
type article struct {
	gorm.Model
	Title, Body string
	Tags        []string
}

func newArticle(size int) article {
	now := time.Now()
	return article{gorm.Model{ID: 7, CreatedAt: now, UpdatedAt: now}, "On caching", contents{Size: size}.value(0), []string{"go", "sql"}}
}

// cacheRow is a way to meet a key in a cache.
type cacheRow struct {
	name       string
	contenders []string
	// burst is how many calls are timed as one, so that the timing costs little beside them.
	burst       int
	local, miss bool
}

func cacheExperiments() (all []experiment) {
	add := func(engine string, r cacheRow, bytes, callers int) {
		name := path.Join(engine, "cache", r.name+", "+size(bytes), setting{Callers: callers}.label())
		all = append(all, experiment{
			name: name, engine: engine, contenders: r.contenders, compare: "rate", against: r.contenders[1], pace: usualPace,
			enter: func(ctx context.Context, l *lab, contender string, open *closers) (round, error) {
				return r.enter(ctx, l, contender, engine, newArticle(bytes), callers, open)
			},
		})
	}
	shared := cacheRow{name: "shared hit", contenders: []string{byPlugin, byStore}, burst: 1}
	miss := cacheRow{name: "miss", contenders: []string{byPlugin, byStore}, burst: 1, miss: true}
	for _, r := range []cacheRow{{name: "local hit", contenders: []string{byPlugin, byRedis, byRueidis}, burst: 20, local: true}, shared, miss} {
		add("", r, 200, 1)
		add("", r, 200, 64)
		add("", r, 100<<10, 1)
	}
	add(onPostgres, shared, 200, 1)
	add(onPostgres, miss, 200, 1)
	return all
}

// fetcher gets the article under a key, and stores it first if it is missing.
type fetcher func(ctx context.Context, key string) (article, error)

func (r cacheRow) enter(ctx context.Context, l *lab, contender, engine string, a article, callers int, open *closers) (round, error) {
	server := l.serverOf(contender, engine)
	if contender == byRueidis {
		server = l.redis
	}
	open.onClose(func() error { server.loaded = nil; return nil })
	keys := list(l.scaled(min(1000, 10<<20/len(a.Body))), valueKey)
	fetch, err := r.open(ctx, contender, server, keys, a, callers, open)
	for i := 0; i < len(keys) && err == nil && !r.miss; i++ {
		_, err = fetch(ctx, keys[i])
	}
	do := func(ctx context.Context, c *caller) error {
		for i := range r.burst {
			key := keys[scatter(c.number*r.burst+i, len(keys))]
			if r.miss {
				key = rand.Text()
			}
			got, err := fetch(ctx, key)
			if err := must(len(got.Body) == len(a.Body) && len(got.Tags) == len(a.Tags), err); err != nil {
				return err
			}
		}
		return nil
	}
	return func(ctx context.Context, length time.Duration) (figures, error) {
		var s sample
		statements, err := l.count(ctx, statementsRun, func() (err error) {
			s, err = shift{Limit: 1 << 30, Length: length}.run(ctx, list(callers, func(int) *caller { return new(caller) }), do)
			return err
		})
		made := float64(len(s.Latencies) * r.burst)
		f := figures{"rate": made / time.Duration(s.End-s.Start).Seconds()}
		if server == l.mysql {
			f["statements"] = statements / made
		}
		return f, err
	}, err
}

func (r cacheRow) open(ctx context.Context, contender string, s *server, keys []string, a article, callers int, open *closers) (fetcher, error) {
	if contender == byRedis || contender == byRueidis {
		text, err := json.Marshal(a)
		if err == nil {
			err = s.put(ctx, keys, string(text), ttl)
		}
		if err != nil {
			return nil, err
		}
		return openRedisCache(contender, s.address, callers, open)
	}
	p, err := openPlugin(s.address, callers+1, open)
	if err != nil {
		return nil, err
	}
	name := rand.Text()
	if contender == byStore {
		store := p.Namespace(name)
		return func(ctx context.Context, key string) (got article, err error) {
			if !r.miss {
				if found, err := store.Get(ctx, key, &got); found || err != nil {
					return got, err
				}
			}
			err = store.Remember(ctx, key, &got, ttl, func(context.Context) (any, error) { return a, nil })
			return got, err
		}, nil
	}
	var opts []cache.Option
	if r.local {
		opts = append(opts, cache.WithLocal(64<<20))
	}
	articles, err := cache.New[article](p.Store, name, ttl, opts...)
	return func(ctx context.Context, key string) (article, error) {
		return articles.Get(ctx, key, func(context.Context) (article, error) { return a, nil })
	}, err
}

func openRedisCache(contender, address string, callers int, open *closers) (fetcher, error) {
	if contender == byRedis {
		client := openRedis(address, callers, open)
		return func(ctx context.Context, key string) (got article, err error) {
			err = must(client.Get(ctx, key, &got))
			return got, err
		}, nil
	}
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{address}, ForceSingleClient: true})
	if err != nil {
		return nil, err
	}
	open.onClose(func() error { client.Close(); return nil })
	return func(ctx context.Context, key string) (got article, err error) {
		err = client.DoCache(ctx, client.B().Get().Key(prefix+key).Cache(), ttl).DecodeJSON(&got)
		return got, err
	}, nil
}
