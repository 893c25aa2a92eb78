package main

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/inkanstore/inkanstore"
)

var sweepRate = experiment{
	name: "sweep/rate", contenders: []string{byPlugin, byRecipe}, compare: "rate", against: byRecipe, pace: pace{rounds: 3},
	enter: func(ctx context.Context, l *lab, contender string, open *closers) (round, error) {
		sweeper, err := l.openSweeper(ctx, contender, open)
		return func(ctx context.Context, _ time.Duration) (figures, error) {
			return l.sweep(ctx, sweeper, 50_000, false)
		}, err
	},
}

var backlogs = map[string]int{"backlog_25000": 25_000, "backlog_200000": 200_000}

// sweepUnderSnapshot shows whether a row costs more in a long backlog while InnoDB can purge nothing.
var sweepUnderSnapshot = experiment{
	name: "sweep/under a snapshot", contenders: []string{"backlog_25000", "backlog_200000"},
	compare: "us_a_row", against: "backlog_25000", pace: pace{rounds: 1},
	enter: func(ctx context.Context, l *lab, contender string, open *closers) (round, error) {
		sweeper, err := l.openSweeper(ctx, byPlugin, open)
		return func(ctx context.Context, _ time.Duration) (figures, error) {
			return l.sweep(ctx, sweeper, backlogs[contender], true)
		}, err
	},
}

func (l *lab) openSweeper(ctx context.Context, contender string, open *closers) (sqlClient, error) {
	const connections = 8
	if contender == byRecipe {
		return openRecipe(ctx, l.mysql.address, connections, open)
	}
	// A sweep in the background would take rows from the one that is timed.
	return openPlugin(l.mysql.address, connections, open, inkanstore.WithSweepInterval(0))
}

// sweep times the deletion of a backlog, whose keys expired in no order.
func (l *lab) sweep(ctx context.Context, sweeper sqlClient, backlog int, snapshot bool) (figures, error) {
	expired := contents{Values: l.scaled(backlog)}
	l.mysql.loaded = nil
	if err := l.mysql.clear(ctx); err != nil {
		return nil, err
	}
	if err := l.mysql.put(ctx, list(expired.Values, expired.keyInTurn), "1", -ttl); err != nil {
		return nil, err
	}
	if snapshot {
		tx, err := l.admin.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
		if err != nil {
			return nil, err
		}
		defer tx.Rollback() //nolint:errcheck // It only read.
		if err := tx.QueryRowContext(ctx, "SELECT COUNT(*) FROM plain_locks").Scan(new(int)); err != nil {
			return nil, err
		}
	}
	var took time.Duration
	pages, err := l.count(ctx, pagesRead, func() error {
		start := time.Now()
		_, err := sweeper.Sweep(ctx)
		took = time.Since(start)
		return err
	})
	if err != nil {
		return nil, err
	}
	var left int
	if err = l.admin.QueryRowContext(ctx, "SELECT COUNT(*) FROM inkan_store").Scan(&left); left > 0 {
		err = fmt.Errorf("the sweep left %d rows", left)
	}
	rows := float64(expired.Values)
	return figures{"rate": rows / took.Seconds(), "us_a_row": 1000 * milliseconds(took) / rows, "pages_a_row": pages / rows}, err
}
