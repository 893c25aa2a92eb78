package main

import (
	"context"
	"math/rand/v2"
	"strconv"
)

// caller is a goroutine that makes calls.
type caller struct {
	contents
	client client
	// name is unique over all the processes.
	name string
	// number is that of the call that it is making.
	number int
	// added are the keys that it has added in the blend, and not yet deleted.
	added []string
}

// operation makes a call, and fails if the call reports that it did nothing.
type operation func(context.Context, *caller) error

// call is something to time.
type call struct {
	do operation
	// grows is for a call that leaves rows behind, and consumes for one that uses up a key.
	grows, consumes bool
	// inkanDiffers is set where inkan's statements are not the recipe's.
	inkanDiffers bool
}

var calls = map[string]call{
	"blend":                  {do: blend, grows: true},
	"Get":                    {do: get},
	"Set":                    {do: set},
	"Add":                    {do: add, grows: true, inkanDiffers: true},
	"Take":                   {do: take, consumes: true, inkanDiffers: true},
	"Increment":              {do: increment, inkanDiffers: true},
	"Increment, one hot key": {do: incrementAmong(1), inkanDiffers: true},
	"shared counters":        {do: incrementAmong(200)},
	"Lock + Unlock":          {do: lockAndUnlock},
	"Publish":                {do: publish, grows: true},
}

// blend has exactly these shares in any hundred calls in a row. Its Delete
// removes a key that its Add made, so a caller that has none yet adds one.
func blend(ctx context.Context, c *caller) error {
	switch percent := scatter(c.number, 100); {
	case percent < 55:
		return get(ctx, c)
	case percent < 55+20:
		return increment(ctx, c)
	case percent < 55+20+13:
		return set(ctx, c)
	case percent < 55+20+13+8 || len(c.added) == 0:
		key := c.newKey()
		c.added = append(c.added, key)
		return must(c.client.Add(ctx, key, c.anyValue(), ttl))
	}
	key := c.added[0]
	c.added = c.added[1:]
	return c.client.Delete(ctx, key)
}

func get(ctx context.Context, c *caller) error { return c.read(ctx, c.client.Get, c.anyKey()) }

func take(ctx context.Context, c *caller) error {
	return c.read(ctx, c.client.Take, c.keyInTurn(c.number))
}

// read checks that a key's value is there, and all of it.
func (c *caller) read(ctx context.Context, read func(context.Context, string, any) (bool, error), key string) error {
	var value string
	found, err := read(ctx, key, &value)
	return must(found && len(value) == len(c.value(0)), err)
}

func set(ctx context.Context, c *caller) error {
	return c.client.Set(ctx, c.anyKey(), c.anyValue(), ttl)
}

func add(ctx context.Context, c *caller) error {
	return must(c.client.Add(ctx, c.newKey(), c.anyValue(), ttl))
}

func increment(ctx context.Context, c *caller) error { return c.incrementOneOf(ctx, c.Counts) }

func incrementAmong(counts int) operation {
	return func(ctx context.Context, c *caller) error { return c.incrementOneOf(ctx, counts) }
}

func (c *caller) incrementOneOf(ctx context.Context, counts int) error {
	count, err := c.client.Increment(ctx, countKey(rand.N(counts)), 1, ttl)
	return must(count > 0, err)
}

func lockAndUnlock(ctx context.Context, c *caller) error {
	unlock, err := c.client.tryLock(ctx, c.name)
	if err != nil {
		return err
	}
	return unlock(ctx)
}

func publish(ctx context.Context, c *caller) error {
	return c.client.Publish(ctx, "unheard", c.anyValue())
}

// newKey is one that the table does not hold, at a random place among those that it does.
func (c *caller) newKey() string { return c.anyKey() + ":" + strconv.FormatUint(rand.Uint64(), 36) }
