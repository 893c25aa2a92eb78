package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/jobs"
)

// The contenders of the queue's rows, besides the plugin on PostgreSQL.
const (
	byRiver         = "river"
	byPluginOnMySQL = "on_mysql"
)

// errand is a job's arguments.
type errand struct{ Sent int64 }

// Kind implements [river.JobArgs].
func (errand) Kind() string { return "errand" }

// jobQueue is a process's use of a queue.
type jobQueue interface {
	enqueue(context.Context, errand) error
	// refill leaves n waiting jobs, and no other.
	refill(ctx context.Context, n int) error
	// work runs jobs until ctx ends, and returns once it has recorded how they ended.
	work(context.Context) error
	succeeded(context.Context) (int, error)
}

// staff is a process that works a queue.
type staff struct {
	workers, connections int
	run                  func(errand)
}

// openQueue opens a contender's queue, and empties it.
func (l *lab) openQueue(ctx context.Context, contender string, s staff, open *closers) (q jobQueue, err error) {
	switch contender {
	case byRiver:
		q, err = openRiver(ctx, l.postgres.address, s, open)
	case byPluginOnMySQL:
		q, err = openPluginQueue(l.mysql.address, "errands", s, open)
	default:
		q, err = openPluginQueue(l.postgres.address, "errands", s, open)
	}
	if err != nil {
		return nil, err
	}
	return q, q.refill(ctx, 0)
}

type pluginQueue struct {
	*plugin
	table   string
	manager *jobs.Manager
	errands *jobs.Kind[errand]
}

func openPluginQueue(dsn, table string, s staff, open *closers) (*pluginQueue, error) {
	p, err := openPlugin(dsn, s.connections, open)
	if err != nil {
		return nil, err
	}
	m, err := jobs.New(p.Store, jobs.WithTable(table), jobs.WithWorkers(jobs.DefaultQueue, s.workers))
	if err != nil {
		return nil, err
	}
	q := &pluginQueue{p, table, m, jobs.Define(m, errand{}.Kind(), func(_ context.Context, job *jobs.Job[errand]) error {
		s.run(job.Args)
		return nil
	})}
	open.onClose(func() error { return q.refill(context.Background(), 0) })
	return q, nil
}

func (q *pluginQueue) enqueue(ctx context.Context, e errand) error {
	_, err := q.errands.Enqueue(ctx, e)
	return err
}

func (q *pluginQueue) refill(ctx context.Context, n int) error {
	if err := q.db.WithContext(ctx).Exec("TRUNCATE " + q.table).Error; err != nil || n == 0 {
		return err
	}
	if err := q.enqueue(ctx, errand{}); err != nil {
		return err
	}
	return q.copyLast(ctx, n-1)
}

// copyLast adds up to a million copies of the newest job, with ids as long as its own.
func (q *pluginQueue) copyLast(ctx context.Context, n int) error {
	const columns = "scope, state, line, turn, gate, limit_count, priority, attempts, max_attempts, " +
		"created, due, started, finished, retention, queue, kind, unique_key, limit_key, args"
	id := "CONCAT('000000000000000000', 10000000 + seq + i)"
	if q.db.Name() == onPostgres {
		id += "::bytea"
	}
	return q.db.WithContext(ctx).Exec(fmt.Sprintf(`INSERT INTO %[1]s (id, %[2]s)
		WITH RECURSIVE upto (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM upto WHERE i < 999)
		SELECT %[3]s, %[2]s FROM (SELECT * FROM %[1]s ORDER BY seq DESC LIMIT 1) newest,
			(SELECT a.i * 1000 + b.i AS i FROM upto a, upto b WHERE a.i * 1000 < %[4]d ORDER BY 1 LIMIT %[4]d) numbers`,
		q.table, columns, id, n)).Error
}

func (q *pluginQueue) work(ctx context.Context) error { return q.manager.Work(ctx) }

func (q *pluginQueue) succeeded(ctx context.Context) (n int, err error) {
	err = q.db.WithContext(ctx).Raw("SELECT COUNT(*) FROM "+q.table+" WHERE state = ?", engine.JobSucceeded).Scan(&n).Error
	return n, err
}

// riverQueue is River on its own driver, pgx.
type riverQueue struct {
	*river.Client[pgx.Tx]
	pool *pgxpool.Pool
}

func openRiver(ctx context.Context, dsn string, s staff, open *closers) (*riverQueue, error) {
	config, err := pgxpool.ParseConfig(dsn)
	if err != nil {
		return nil, err
	}
	config.MaxConns = int32(s.connections)
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	open.onClose(func() error { pool.Close(); return nil })
	driver, quiet := riverpgxv5.New(pool), slog.New(slog.DiscardHandler)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: quiet})
	if err == nil {
		_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	}
	if err != nil {
		return nil, err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[errand]) error {
		s.run(job.Args)
		return nil
	}))
	client, err := river.NewClient(driver, &river.Config{
		FetchCooldown: 2 * time.Millisecond, FetchPollInterval: 20 * time.Millisecond, Logger: quiet,
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: s.workers}}, Workers: workers,
	})
	return &riverQueue{client, pool}, err
}

func (q *riverQueue) enqueue(ctx context.Context, e errand) error {
	_, err := q.Insert(ctx, e, nil)
	return err
}

// refill analyzes the full table, so that River has no plan for an empty one.
func (q *riverQueue) refill(ctx context.Context, n int) error {
	if _, err := q.pool.Exec(ctx, "TRUNCATE river_job"); err != nil || n == 0 {
		return err
	}
	_, err := q.InsertManyFast(ctx, list(n, func(int) river.InsertManyParams { return river.InsertManyParams{Args: errand{}} }))
	if err == nil {
		_, err = q.pool.Exec(ctx, "ANALYZE river_job")
	}
	return err
}

func (q *riverQueue) work(ctx context.Context) error {
	lasting := context.WithoutCancel(ctx) // the end of Start's context would abort the jobs
	if err := q.Start(lasting); err != nil {
		return err
	}
	<-ctx.Done()
	return q.Stop(lasting)
}

func (q *riverQueue) succeeded(ctx context.Context) (n int, err error) {
	err = q.pool.QueryRow(ctx, "SELECT COUNT(*) FROM river_job WHERE state = 'completed'").Scan(&n)
	return n, err
}
