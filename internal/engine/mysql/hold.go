package mysql

import (
	"context"
	"slices"

	"github.com/inkanstore/inkanstore/internal/run"
)

// holdTries is how often a batch looks for the rows that it cannot have.
const holdTries = 4

// hold locks and reads the rows of keys. Unless c may wait, it leaves out the
// keys that other transactions hold, and returns them: a statement waits for its
// slowest row, and the rest of a batch must not.
//
// read is given the clause that locks. findHeld is a query for the held ones
// among some keys, up to its list of them.
func hold[Row any](
	ctx context.Context, c run.Conn, keys []string, findHeld string, read func(keys []string, clause string, into map[string]Row) error,
) (rows map[string]Row, held []string, err error) {
	rows = make(map[string]Row, len(keys))
	if c.MayWait() {
		return rows, nil, read(keys, " FOR UPDATE", rows)
	}
	for try := 1; len(keys) > 0; try++ {
		if err = read(keys, " FOR UPDATE NOWAIT", rows); !isHeld(err) || try == holdTries {
			return rows, held, err
		}
		clear(rows)
		found := keys
		if len(keys) > 1 {
			if found, err = run.Column[string](ctx, c, listing(findHeld, keys, "")); err != nil {
				return nil, nil, err
			}
		}
		held = append(held, found...)
		keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return slices.Contains(found, key) })
	}
	return rows, held, nil
}

// reap deletes the rows that a query selects and locks, in one transaction. The
// query skips what others hold, so a sweep neither waits for other calls nor
// deadlocks with them. remove is a DELETE up to its list of keys.
func reap[K any](ctx context.Context, c run.Conn, query run.Stmt, remove string) (int64, error) {
	var result run.Result
	err := briefly(ctx, c, func(ctx context.Context, c run.Conn) error {
		keys, err := run.Column[K](ctx, c, query)
		if result = (run.Result{}); err == nil && len(keys) > 0 {
			result, err = c.Exec(ctx, listing(remove, keys, ""))
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return result.Affected, nil
}
