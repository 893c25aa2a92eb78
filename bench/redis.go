package main

import (
	"context"
	"encoding/json"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
)

// redisClient is go-redis, with redsync for locks.
type redisClient struct {
	db    *redis.Client
	locks *redsync.Redsync
}

func openRedis(address string, connections int, open *closers) redisClient {
	db := redis.NewClient(&redis.Options{Addr: address, PoolSize: connections, ReadTimeout: time.Minute})
	open.onClose(db.Close)
	return redisClient{db, redsync.New(goredis.NewPool(db))}
}

func (r redisClient) Get(ctx context.Context, key string, dest any) (bool, error) {
	text, err := r.db.Get(ctx, prefix+key).Bytes()
	return decode(text, dest, err, redis.Nil)
}

func (r redisClient) Set(ctx context.Context, key string, value any, ttl time.Duration) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return r.db.Set(ctx, prefix+key, text, ttl).Err()
}

func (r redisClient) Add(ctx context.Context, key string, value any, ttl time.Duration) (bool, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return false, err
	}
	return r.db.SetNX(ctx, prefix+key, text, ttl).Result()
}

func (r redisClient) Take(ctx context.Context, key string, dest any) (bool, error) {
	text, err := r.db.GetDel(ctx, prefix+key).Bytes()
	return decode(text, dest, err, redis.Nil)
}

// Increment gives only a new count the TTL, as the others do, in one round trip.
func (r redisClient) Increment(ctx context.Context, key string, by int64, ttl time.Duration) (int64, error) {
	key = prefix + key
	tx := r.db.TxPipeline()
	count := tx.IncrBy(ctx, key, by)
	tx.ExpireNX(ctx, key, ttl)
	_, err := tx.Exec(ctx)
	return count.Val(), err
}

func (r redisClient) Delete(ctx context.Context, keys ...string) error {
	return r.db.Del(ctx, list(len(keys), func(i int) string { return prefix + keys[i] })...).Err()
}

func (r redisClient) Publish(ctx context.Context, channel string, message any) error {
	text, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return r.db.Publish(ctx, prefix+channel, text).Err()
}

func (r redisClient) tryLock(ctx context.Context, name string) (unlock, error) {
	mutex, unlock := r.mutex(name)
	return unlock, mutex.TryLockContext(ctx)
}

func (r redisClient) waitLock(ctx context.Context, name string) (unlock, error) {
	mutex, unlock := r.mutex(name)
	return unlock, mutex.LockContext(ctx)
}

func (r redisClient) mutex(name string) (*redsync.Mutex, unlock) {
	mutex := r.locks.NewMutex(prefix+name, redsync.WithExpiry(lockTTL))
	return mutex, func(ctx context.Context) error { return must(mutex.UnlockContext(ctx)) }
}

func (r redisClient) subscribe(ctx context.Context, channel string) (receive, error) {
	sub := r.db.Subscribe(ctx, prefix+channel)
	context.AfterFunc(ctx, func() { sub.Close() })
	_, err := sub.Receive(ctx) // the confirmation
	return func(dest any) error {
		message, err := sub.ReceiveMessage(ctx)
		if err != nil {
			return err
		}
		return json.Unmarshal([]byte(message.Payload), dest)
	}, err
}
