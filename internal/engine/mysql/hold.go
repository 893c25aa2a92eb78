package mysql

import (
	"context"
	"slices"

	"github.com/inkanstore/inkanstore/internal/run"
)

// holdTries is how often a batch looks for the rows that it cannot have.
const holdTries = 5

func forUpdate(c run.Conn) string {
	if c.MayWait() {
		return " FOR UPDATE"
	}
	return " FOR UPDATE NOWAIT"
}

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
	for try := 1; len(keys) > 0; try++ {
		if err = read(keys, forUpdate(c), rows); !isHeld(err) || c.MayWait() || try == holdTries {
			return rows, held, err
		}
		clear(rows)
		if len(keys) == 1 {
			return rows, append(held, keys[0]), nil
		}
		found, err := run.Column[string](ctx, c, listing(findHeld, keys, ""))
		// It does not see a row that an open transaction has deleted.
		for i, oneByOne := 0, len(found) == 0 && try > 1; oneByOne && i < len(keys) && err == nil; i++ {
			if err = read(keys[i:i+1], forUpdate(c), map[string]Row{}); isHeld(err) {
				found, err = append(found, keys[i]), nil
			}
		}
		if err != nil {
			return nil, nil, err
		}
		held = append(held, found...)
		keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return slices.Contains(found, key) })
	}
	return rows, held, nil
}

// reap deletes the rows that a query selects and locks, in one transaction. The
// query skips what others hold, so a sweep neither waits for other calls nor
// deadlocks with them. remove is a DELETE up to its list of keys. If agree is not
// nil, it sees the keys first.
func reap[K any](ctx context.Context, c run.Conn, query run.Stmt, remove string, agree func([]K) bool) (int64, error) {
	var result run.Result
	err := briefly(ctx, c, func(ctx context.Context, c run.Conn) error {
		keys, err := run.Column[K](ctx, c, query)
		if result = (run.Result{}); err == nil && len(keys) > 0 && (agree == nil || agree(keys)) {
			result, err = c.Exec(ctx, listing(remove, keys, ""))
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return result.Affected, nil
}
