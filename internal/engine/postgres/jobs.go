package postgres

import (
	"context"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// jobs is the tables of the job queue.
type jobs struct {
	engine.JobTables
	// size grows by one each time that the table gets four times as large.
	size atomic.Int64
}

// Jobs implements [engine.Engine].
func (Engine) Jobs(table, marks string) engine.Jobs {
	j := new(jobs)
	j.JobTables = engine.JobTables{
		Jobs: quotes.Quote(table), Marks: quotes.Quote(marks),
		// A subquery is worked out once, not for each row.
		Clock:     "(SELECT floor(date_part('epoch', statement_timestamp()) * 1000)::bigint)",
		Stmt:      j.stmt,
		Text:      func(column string) string { return column },
		ForUpdate: " FOR UPDATE", Skip: " SKIP LOCKED",
		Fresh: "current_setting('transaction_isolation') = 'read committed'",
	}
	return j
}

// spelling hides a limit from the planner, which then favours the index that has the order.
var spelling = strings.NewReplacer(" IN ?", " = ANY(?)", " LIMIT ?", " LIMIT (SELECT ?)")

// stmt puts the table's size in a comment. The server keeps a statement's plan
// until the table is next analyzed, and a queue can grow a thousandfold before
// that. A plan to scan the empty table must not outlive it.
func (j *jobs) stmt(_ run.Conn, query string, args ...any) run.Stmt {
	query = spelling.Replace(query) + " /* size " + strconv.FormatInt(j.size.Load(), 10) + " */"
	return engine.Bind(query, args, func(st *run.Stmt, arg any) string {
		n := len(st.Args) + 1
		place := "$" + strconv.Itoa(n)
		switch value := arg.(type) {
		case int64:
			place += "::bigint"
		case string:
			arg = []byte(value)
		case []byte:
			if arg, place = nil, place+"::text"; value != nil {
				arg = string(value)
			}
		case []int64:
			arg, place = intArray(value), param(n, "bigint")
		case []string:
			arg, place = keyArray(value), param(n, "bytea")
		case *column:
			arg, place = value.arg(), param(n, value.kind)
		}
		st.Args = append(st.Args, arg)
		return place
	})
}

// column is an array that knows its type.
type column struct {
	array
	kind string
}

// columns turns rows of arguments into an array for each column.
func columns[T any](rows []T, values func(T) []any) []any {
	var all []*column
	for _, row := range rows {
		for i, value := range values(row) {
			if i == len(all) {
				all = append(all, new(column))
			}
			switch c := all[i]; value := value.(type) {
			case int64:
				c.kind = "bigint"
				c.addInt(value)
			case string:
				c.kind = "bytea"
				c.addBytes(value)
			case []byte:
				c.kind = "text"
				c.addText(value)
			}
		}
	}
	return engine.Args(all)
}

func shareColumns(shares []engine.Share) []any {
	return columns(shares, func(s engine.Share) []any { return []any{s.Line, s.From, s.Count} })
}

// eachShare is SQL that runs a query for each share, whose shareColumns it calls l, since and n.
//
// The limit is never reached. Without it the planner expects a tenth of the table for
// each share, and on a large one has the statement compiled whenever it runs.
func eachShare(shares []engine.Share, query string) string {
	var wanted int64
	for _, s := range shares {
		wanted += s.Count
	}
	limit := int64(1024)
	for limit < wanted {
		limit *= 2
	}
	return "SELECT head.* FROM unnest(?, ?, ?) s (l, since, n), LATERAL (" + query + ") head LIMIT " + strconv.FormatInt(limit, 10)
}

func (j *jobs) Tx(ctx context.Context, c run.Conn, fn func(context.Context, run.Conn) error) error {
	return briefly(ctx, c, fn)
}

func (j *jobs) Insert(ctx context.Context, c run.Conn, jobs []*engine.NewJob) error {
	if len(jobs) == 1 {
		_, err := c.Exec(ctx, j.InsertStmt(c, "", jobs[0]))
		return err
	}
	const middle = "id, queue, kind, unique_key, limit_key, limit_count, priority, attempts, max_attempts"
	return j.Exec(ctx, c, "INSERT INTO "+j.Jobs+engine.NewColumns+" SELECT scope, state, line, 0, "+middle+", 0, finished, retention, notes, result, args, "+
		"turn + turn_from_now * "+j.Clock+", due + due_from_now * "+j.Clock+", "+j.Clock+" FROM unnest("+engine.Repeat("?", 21)+") "+
		"v (scope, state, line, "+middle+", finished, retention, notes, result, args, turn, turn_from_now, due, due_from_now)",
		columns(jobs, (*engine.NewJob).Values)...)
}

// Add limits its wait for an open transaction that has the same id.
func (j *jobs) Add(ctx context.Context, c run.Conn, job *engine.NewJob) (seq int64, err error) {
	values := job.Values()
	st := j.stmt(c, "INSERT INTO "+j.Jobs+engine.NewColumns+" SELECT "+j.NewRow()+" WHERE "+limitWait("$"+strconv.Itoa(len(values)+1))+
		" ON CONFLICT DO NOTHING RETURNING seq", values...)
	wait := waitOf(c)
	if job.Chosen && !c.MayWait() {
		wait = blink
	}
	st.Args, st.Quiet = append(st.Args, wait), !c.InTx()
	_, err = returning(ctx, c, st, &seq)
	return seq, err
}

// Peek also notes the table's size, which comes back as the seq beside the time.
func (j *jobs) Peek(ctx context.Context, c run.Conn, shares []engine.Share) ([]engine.Place, int64, error) {
	places, err := engine.ScanPlaces(ctx, c, j.stmt(c, "SELECT 0, "+j.Clock+", pg_relation_size("+oidOf(j.Jobs)+") / 8192 UNION ALL ("+
		eachShare(shares, "SELECT line, turn, seq FROM "+j.InLines()+"line = l ORDER BY turn, seq LIMIT n")+")", shareColumns(shares)...))
	if at := slices.IndexFunc(places, func(p engine.Place) bool { return p.Line == 0 }); at >= 0 {
		j.size.Store(int64(bits.Len64(uint64(places[at].Seq)) / 2)) //nolint:gosec // A size is not negative.
	}
	places, now := engine.TakeTime(places)
	return places, now, err
}

func (j *jobs) AtGates(ctx context.Context, c run.Conn, shares []engine.Share) ([]engine.Place, error) {
	query := eachShare(shares, "SELECT gate, 0, seq FROM "+j.Jobs+" WHERE gate > 0 AND gate BETWEEN l AND l + 1 ORDER BY gate, seq LIMIT n")
	return engine.ScanPlaces(ctx, c, j.stmt(c, query, shareColumns(shares)...))
}

// Claim returns the rows as it picked them. Its UPDATE runs although nothing reads from it.
func (j *jobs) Claim(ctx context.Context, c run.Conn, shares []engine.Share, worker, turn int64) ([]engine.Job, error) {
	st := j.stmt(c, "WITH picked AS ("+
		eachShare(shares, "SELECT "+j.Columns(engine.ToRun)+" FROM "+j.InLines()+"line = l AND turn >= since ORDER BY turn, seq LIMIT n FOR UPDATE SKIP LOCKED")+"), "+
		"claimed AS (UPDATE "+j.Jobs+" SET state = ?, line = ?, turn = ?, attempts = attempts + 1, started = "+j.Clock+
		" WHERE seq = ANY(ARRAY(SELECT seq FROM picked))) "+
		"SELECT * FROM picked", append(shareColumns(shares), engine.JobRunning, worker, turn)...)
	return collect(ctx, c, st, func(ctx context.Context, c run.Conn, st run.Stmt) ([]engine.Job, error) {
		return engine.ScanJobs(ctx, c, st, engine.ToRun)
	})
}

// Succeed passes over a job that has changed since the statement began, since it cannot see that row's ctid.
func (j *jobs) Succeed(ctx context.Context, c run.Conn, places []engine.Place, like *engine.Job) (done []int64, err error) {
	lists := columns(places, func(p engine.Place) []any { return []any{p.Seq, p.Line, p.Turn} })
	// IS TRUE makes the places a hash, and no join: that could go by the index of lines, where a worker's finished jobs linger.
	st := j.stmt(c, j.SucceedSQL()+" WHERE ctid = ANY(ARRAY(SELECT ctid FROM "+j.Jobs+" WHERE seq IN ? AND "+
		"((seq, line, turn) IN (SELECT * FROM unnest(?, ?, ?))) IS TRUE FOR UPDATE SKIP LOCKED)) RETURNING seq",
		engine.SucceedArgs(like, slices.Concat(lists[:1], lists)...)...)
	return collect(ctx, c, st, run.Column[int64])
}

// Save names the rows twice, so that no plan joins the whole table to the arrays.
func (j *jobs) Save(ctx context.Context, c run.Conn, jobs []engine.Job) error {
	lists := columns(jobs, func(job engine.Job) []any { return append(engine.Args(job.Changes()), job.Notes, job.Output, job.Seq) })
	return j.Exec(ctx, c, "UPDATE "+j.Jobs+" j SET state = v.state, line = v.line, turn = v.turn, gate = v.gate, attempts = v.attempts, "+
		"max_attempts = v.max_attempts, due = v.due, finished = v.finished, retention = v.retention, "+
		"notes = COALESCE(v.notes, j.notes), result = COALESCE(v.result, j.result) FROM unnest("+engine.Repeat("?", 12)+") "+
		"v (state, line, turn, gate, attempts, max_attempts, due, finished, retention, notes, result, seq) WHERE j.seq = v.seq AND j.seq IN ?",
		append(lists, engine.Seqs(jobs))...)
}

// TakeMark updates no row, but locks it all the same.
func (j *jobs) TakeMark(ctx context.Context, c run.Conn, mark engine.Mark) (engine.Mark, error) {
	return j.TakeMarkWith(ctx, c, mark, "ON CONFLICT (name) DO UPDATE SET ahead = 0 WHERE false")
}

func (j *jobs) TryMark(ctx context.Context, c run.Conn, mark engine.Mark) (engine.Mark, error) {
	if !c.MayWait() {
		if _, err := c.Exec(ctx, run.SQL("SET LOCAL lock_timeout = '"+blink+"'")); err != nil {
			return mark, err
		}
	}
	return j.TakeMark(ctx, c, mark)
}

func (j *jobs) DropMarks(ctx context.Context, c run.Conn, marks []engine.Mark) ([]string, error) {
	return j.DropMarksWith(ctx, c, marks, j.Skip, "DELETE FROM "+j.Marks+" WHERE name IN ?")
}
