package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// preparedMemory is what MySQL holds in prepared statements for a pool of 25,
// after bursts of every size and kind of call.
var preparedMemory = experiment{
	name: "memory/prepared statements", contenders: []string{byPlugin, byRecipe}, compare: "kib", against: byRecipe, pace: pace{1, 20 * time.Second},
	enter: func(_ context.Context, l *lab, contender string, _ *closers) (round, error) {
		return func(ctx context.Context, length time.Duration) (figures, error) {
			return l.memoryAfterBursts(ctx, contender, length)
		}, nil
	},
}

// memoryAfterBursts has the only pool that is open, so all the statements in its database are its own.
func (l *lab) memoryAfterBursts(ctx context.Context, contender string, length time.Duration) (_ figures, err error) {
	const connections, most = 25, 200
	data := contents{Values: l.scaled(10_000), Size: 200, Counts: l.scaled(10_000)}
	err = l.mysql.load(ctx, data)
	if l.mysql.loaded = nil; err != nil {
		return nil, err
	}
	var open closers
	defer open.closeInto(&err)
	shared, err := openClient(ctx, contender, l.mysql.address, connections, &open)
	if err != nil {
		return nil, err
	}
	callers := list(most, func(i int) *caller { return &caller{client: shared, contents: data, name: numbered("burst:", i)} })
	kinds := []operation{blend, get, set, addAndTake, increment, incrementAmong(1), lockAndUnlock, publish}
	for start, n := time.Now(), 0; n < len(kinds) || time.Since(start) < length; n++ {
		// From 4 callers to 200, with as many small bursts as large ones. Each caller makes one call.
		crowd := 4 + rand.N(most>>rand.N(5)-3)
		_, err := shift{First: n * most, Limit: crowd}.run(ctx, callers[:crowd], func(ctx context.Context, c *caller) error {
			// The app's queries shuffle the pool, which spreads prepared statements over its connections.
			return errors.Join(kinds[n%len(kinds)](ctx, c), shared.(sqlClient).appQuery(ctx))
		})
		if err != nil {
			return nil, err
		}
	}
	var bytes, statements float64
	err = l.admin.QueryRowContext(ctx, `WITH ours AS (SELECT THREAD_ID FROM performance_schema.threads WHERE PROCESSLIST_DB = DATABASE())
		SELECT
			(SELECT COALESCE(SUM(CURRENT_NUMBER_OF_BYTES_USED), 0) FROM performance_schema.memory_summary_by_thread_by_event_name
				WHERE THREAD_ID IN (SELECT * FROM ours) AND EVENT_NAME LIKE 'memory/sql/Prepared_statement%'),
			(SELECT COUNT(*) FROM performance_schema.prepared_statements_instances WHERE OWNER_THREAD_ID IN (SELECT * FROM ours))`,
	).Scan(&bytes, &statements)
	if err == nil && bytes == 0 {
		err = errors.New("it shows no memory, so it may be turned off")
	}
	if err != nil {
		return nil, fmt.Errorf("reading performance_schema: %w", err)
	}
	return figures{"kib": bytes / 1024 / connections, "prepared": statements / connections}, nil
}

func addAndTake(ctx context.Context, c *caller) error {
	key := c.newKey()
	if err := must(c.client.Add(ctx, key, c.anyValue(), ttl)); err != nil {
		return err
	}
	return c.read(ctx, c.client.Take, key)
}
