package engine

import (
	"context"
	"database/sql"
	"strings"
	"time"

	"github.com/inkanstore/inkanstore/internal/run"
)

// JobTables has the operations of [Jobs] whose SQL is the same on every engine.
type JobTables struct {
	// Jobs and Marks are the tables' quoted names.
	Jobs, Marks string
	// Clock is the SQL for the Unix time in milliseconds.
	Clock string
	// Stmt makes a statement that has a ? for each argument. An int64 is a number,
	// a string a key, a []byte JSON or NULL, and a slice of the first two follows IN.
	Stmt func(c run.Conn, query string, args ...any) run.Stmt
	// Text is the SQL that reads a JSON column unchanged.
	Text func(column string) string
	// ByKey, ByLine and ByGate follow a table's name, to choose an index.
	ByKey, ByLine, ByGate string
	// ForUpdate ends a read that locks, and Skip follows it to pass over held rows.
	ForUpdate, Skip string
	// Fresh is SQL that is true if the caller's transaction reads all that has committed.
	// It is empty if the server cannot say.
	Fresh string
}

// Bind returns a statement in which place has replaced each ?. Place adds to the
// arguments whatever it does not write out.
func Bind(query string, args []any, place func(st *run.Stmt, arg any) string) (st run.Stmt) {
	var text strings.Builder
	for _, arg := range args {
		before, rest, _ := strings.Cut(query, "?")
		text.WriteString(before)
		text.WriteString(place(&st, arg))
		query = rest
	}
	st.SQL = text.String() + query
	return st
}

// Exec runs a write.
func (t *JobTables) Exec(ctx context.Context, c run.Conn, query string, args ...any) error {
	_, err := c.Exec(ctx, t.Stmt(c, query, args...))
	return err
}

// Columns is what ScanJobs reads.
func (t *JobTables) Columns(detail Detail) string {
	if detail == ToRun {
		return "seq, line, turn, COALESCE(id, ''), unique_key, limit_key, attempts, max_attempts, " + t.Text("notes") + ", " + t.Text("args")
	}
	list := "seq, scope, state, line, turn, gate, COALESCE(id, ''), queue, kind, unique_key, limit_key, limit_count, priority, " +
		"attempts, max_attempts, created, due, started, finished, retention, " + t.Clock
	for _, column := range []string{"notes", "result", "args"}[:detail] {
		list += ", " + t.Text(column)
	}
	return list
}

// fields is where the Columns of a detail go.
func (j *Job) fields(detail Detail) []any {
	if detail == ToRun {
		return []any{&j.Seq, &j.Line, &j.Turn, &j.ID, &j.UniqueKey, &j.LimitKey, &j.Attempts, &j.MaxAttempts, &j.Notes, &j.Args}
	}
	return append([]any{
		&j.Seq, &j.Scope, &j.State, &j.Line, &j.Turn, &j.Gate, &j.ID, &j.Queue, &j.Kind, &j.UniqueKey, &j.LimitKey, &j.Limit, &j.Priority,
		&j.Attempts, &j.MaxAttempts, &j.Created, &j.Due, &j.Started, &j.Finished, &j.Retention, &j.Now,
	}, []any{&j.Notes, &j.Output, &j.Args}[:detail]...)
}

// ScanJobs runs a query of Columns.
func ScanJobs(ctx context.Context, c run.Conn, st run.Stmt, detail Detail) ([]Job, error) {
	var scanned Job
	dest := scanned.fields(detail)
	return run.Collect(ctx, c, st, func(rows *sql.Rows, j *Job) error {
		err := rows.Scan(dest...)
		*j = scanned
		return err
	})
}

// ScanPlaces runs a query of a line, a turn and a seq.
func ScanPlaces(ctx context.Context, c run.Conn, st run.Stmt) ([]Place, error) {
	return run.Collect(ctx, c, st, func(rows *sql.Rows, p *Place) error { return rows.Scan(&p.Line, &p.Turn, &p.Seq) })
}

// InLines follows FROM in a search by line, and ends in AND. Every job meets its condition,
// but the index of lines serves only statements that have it. PostgreSQL would otherwise
// scan that whole index for a seq, for as long as its statistics say that the table is empty.
func (t *JobTables) InLines() string { return t.Jobs + t.ByLine + " WHERE line <> 0 AND " }

// Locking ends a read that locks. Only the caller's transaction waits for a held row.
func (t *JobTables) Locking(c run.Conn) string {
	if c.InTx() {
		return t.ForUpdate
	}
	return t.ForUpdate + t.Skip
}

// NewColumns is the columns of an insert.
const NewColumns = " (scope, state, line, gate, id, queue, kind, unique_key, limit_key, limit_count, priority, " +
	"attempts, max_attempts, started, finished, retention, notes, result, args, turn, due, created)"

// Values returns the arguments of a row of NewColumns. The last four make its turn and due.
func (j *NewJob) Values() []any {
	return []any{
		j.Scope, j.State, j.Line, j.ID, j.Queue, j.Kind, j.UniqueKey, j.LimitKey, j.Limit, j.Priority,
		j.Attempts, j.MaxAttempts, j.Finished, j.Retention, j.Notes, j.Output, j.Args, j.Turn, j.TurnFromNow, j.Due, j.DueFromNow,
	}
}

// NewRow is what an insert puts in NewColumns. Its arguments are [NewJob.Values].
func (t *JobTables) NewRow() string {
	return "?, ?, ?, 0, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?, ?, ?, ?, ?, ? + ? * " + t.Clock + ", ? + ? * " + t.Clock + ", " + t.Clock
}

func (t *JobTables) insert(n int) string {
	return "INSERT INTO " + t.Jobs + NewColumns + " VALUES " + Repeat("("+t.NewRow()+")", n)
}

// InsertSQL implements [Jobs].
func (t *JobTables) InsertSQL() string { return t.insert(1) }

// InsertStmt returns the INSERT of some jobs, and then tail.
func (t *JobTables) InsertStmt(c run.Conn, tail string, jobs ...*NewJob) run.Stmt {
	var args []any
	for _, j := range jobs {
		args = append(args, j.Values()...)
	}
	return t.Stmt(c, t.insert(len(jobs))+tail, args...)
}

// SucceedSQL is an UPDATE that lacks its WHERE. Its arguments are SucceedArgs.
func (t *JobTables) SucceedSQL() string {
	return "UPDATE " + t.Jobs + t.ByKey + " SET state = ?, line = CASE WHEN gate > 0 THEN ? ELSE ? END, " +
		"turn = CASE WHEN gate > 0 THEN 0 ELSE " + t.Clock + " + ? END, finished = " + t.Clock + ", retention = ?, " +
		"notes = COALESCE(?, notes), result = ?"
}

// SucceedArgs returns the arguments of SucceedSQL, and then more.
func SucceedArgs(like *Job, more ...any) []any {
	return append([]any{JobSucceeded, LineReleasing, JobSucceeded, like.Retention, like.Retention, like.Notes, like.Output}, more...)
}

// SucceedOne returns the statement that finishes one job.
func (t *JobTables) SucceedOne(c run.Conn, p Place, like *Job) run.Stmt {
	// The sums keep a planner from the index of lines, where a worker's finished jobs linger.
	return t.Stmt(c, t.SucceedSQL()+" WHERE seq = ? AND line + 0 = ? AND turn + 0 = ?", SucceedArgs(like, p.Seq, p.Line, p.Turn)...)
}

// Changes returns the numbers that Save writes, in the order of its columns.
func (j *Job) Changes() []int64 {
	return []int64{j.State, j.Line, j.Turn, j.Gate, j.Attempts, j.MaxAttempts, j.Due, j.Finished, j.Retention}
}

// SaveOne is Save for one job.
func (t *JobTables) SaveOne(ctx context.Context, c run.Conn, j *Job) error {
	return t.Exec(ctx, c, "UPDATE "+t.Jobs+t.ByKey+" SET state = ?, line = ?, turn = ?, gate = ?, attempts = ?, max_attempts = ?, due = ?, "+
		"finished = ?, retention = ?, notes = COALESCE(?, notes), result = COALESCE(?, result) WHERE seq = ?", append(Args(j.Changes()), j.Notes, j.Output, j.Seq)...)
}

// Find implements [Jobs].
func (t *JobTables) Find(ctx context.Context, c run.Conn, scope int64, id string, detail Detail) ([]Job, error) {
	return ScanJobs(ctx, c, t.Stmt(c, "SELECT "+t.Columns(detail)+" FROM "+t.Jobs+" WHERE id = ? AND scope = ?", id, scope), detail)
}

// Read implements [Jobs].
func (t *JobTables) Read(ctx context.Context, c run.Conn, seqs []int64) ([]Job, error) {
	return ScanJobs(ctx, c, t.Stmt(c, "SELECT "+t.Columns(Bare)+" FROM "+t.Jobs+t.ByKey+" WHERE seq IN ?", seqs), Bare)
}

// Lock implements [Jobs].
func (t *JobTables) Lock(ctx context.Context, c run.Conn, seqs []int64, detail Detail) ([]Job, error) {
	return ScanJobs(ctx, c, t.Stmt(c, "SELECT "+t.Columns(detail)+" FROM "+t.Jobs+t.ByKey+" WHERE seq IN ?"+t.Locking(c), seqs), detail)
}

// Search implements [Jobs].
func (t *JobTables) Search(ctx context.Context, c run.Conn, s Search) ([]Job, error) {
	beyond, order := ">", "line, turn, seq"
	if s.Descending {
		beyond, order = "<", "line DESC, turn DESC, seq DESC"
	}
	where, args := "line BETWEEN ? AND ? AND turn <= ?", []any{s.First, s.Last, s.MaxTurn}
	if s.First == s.Last { // only then does the turn bound the scan
		where, args = "line = ? AND turn <= ?", args[1:]
	}
	and := func(wanted bool, condition string, more ...any) {
		if wanted {
			where, args = where+" AND "+condition, append(args, more...)
		}
	}
	and(s.After != Place{}, "(line, turn, seq) "+beyond+" (?, ?, ?)", s.After.Line, s.After.Turn, s.After.Seq)
	and(s.Scope != 0, "scope = ? AND state = ? AND id IS NOT NULL AND (finished = 0 OR finished + retention > "+t.Clock+")", s.Scope, s.State)
	and(s.Filter.Queue != "", "queue = ?", s.Filter.Queue)
	and(s.Filter.Kind != "", "kind = ?", s.Filter.Kind)
	and(s.State == JobWaiting && s.Filter.Early, "due > "+t.Clock)
	and(s.State == JobWaiting && !s.Filter.Early, "due <= "+t.Clock)
	query := "SELECT " + t.Columns(s.Detail) + " FROM " + t.InLines() + where + " ORDER BY " + order + " LIMIT ?"
	return ScanJobs(ctx, c, t.Stmt(c, query, append(args, s.Limit)...), s.Detail)
}

// Workers implements [Jobs]. It steps from each line to the next, and so reads one job of each.
func (t *JobTables) Workers(ctx context.Context, c run.Conn) (lines []int64, _ error) {
	for from := LineWorkers; ; from++ {
		found, err := c.Row(ctx, t.Stmt(c, "SELECT line FROM "+t.InLines()+"line >= ? ORDER BY line LIMIT 1", from), &from)
		if !found {
			return lines, err
		}
		lines = append(lines, from)
	}
}

// Count implements [Jobs].
func (t *JobTables) Count(ctx context.Context, c run.Conn, scope int64) ([]JobCount, error) {
	st := t.Stmt(c, "SELECT queue, state, COUNT(*), COUNT(CASE WHEN due > "+t.Clock+" THEN 1 END), "+t.Clock+" - MIN(due) FROM "+t.InLines()+
		"(line = ? OR line >= ?) AND scope = ? AND id IS NOT NULL AND (finished = 0 OR finished + retention > "+t.Clock+") GROUP BY queue, state",
		JobFailed, LineReleasing, scope)
	return run.Collect(ctx, c, st, func(rows *sql.Rows, n *JobCount) error {
		return rows.Scan(&n.Queue, &n.State, &n.All, &n.Early, &n.OldestWait)
	})
}

// Age implements [Jobs]. A running job's turn is no time.
func (t *JobTables) Age(ctx context.Context, c run.Conn, d time.Duration) error {
	ms := d.Milliseconds()
	if err := t.Exec(ctx, c, "UPDATE "+t.Marks+" SET ahead = ahead + ? WHERE name > ?", ms, ""); err != nil {
		return err
	}
	return t.Exec(ctx, c, "UPDATE "+t.Jobs+" SET turn = CASE WHEN line >= ? THEN turn ELSE turn - ? END, created = created - ?, due = due - ?, "+
		"started = CASE WHEN started = 0 THEN 0 ELSE started - ? END, finished = CASE WHEN finished = 0 THEN 0 ELSE finished - ? END WHERE seq > 0",
		LineWorkers, ms, ms, ms, ms, ms)
}

// Remove implements [Jobs].
func (t *JobTables) Remove(ctx context.Context, c run.Conn, seqs []int64) error {
	return t.Exec(ctx, c, "DELETE FROM "+t.Jobs+" WHERE seq IN ?", seqs)
}

// Unname implements [Jobs].
func (t *JobTables) Unname(ctx context.Context, c run.Conn, seq int64) error {
	return t.Exec(ctx, c, "UPDATE "+t.Jobs+t.ByKey+" SET id = NULL, retention = 0 WHERE seq = ?", seq)
}

// TakeMarkWith is TakeMark, given the end of an INSERT that only locks a row that is there.
func (t *JobTables) TakeMarkWith(ctx context.Context, c run.Conn, m Mark, orLock string) (Mark, error) {
	err := t.Exec(ctx, c, "INSERT INTO "+t.Marks+" (name, job_id, number, ahead) VALUES (?, ?, ?, 0) "+orLock, m.Name, m.JobID, m.Number)
	if err == nil {
		_, err = c.Row(ctx, t.Stmt(c, "SELECT job_id, number, ahead, "+t.Clock+" FROM "+t.Marks+t.ByKey+" WHERE name = ?"+t.ForUpdate, m.Name),
			&m.JobID, &m.Number, &m.Ahead, &m.Now)
	}
	return m, err
}

// ReadMark implements [Jobs].
func (t *JobTables) ReadMark(ctx context.Context, c run.Conn, name string) (m Mark, err error) {
	_, err = c.Row(ctx, t.Stmt(c, "SELECT job_id, number FROM "+t.Marks+" WHERE name = ?", name), &m.JobID, &m.Number)
	return m, err
}

// SetMark implements [Jobs].
func (t *JobTables) SetMark(ctx context.Context, c run.Conn, name string, number int64) error {
	return t.Exec(ctx, c, "UPDATE "+t.Marks+t.ByKey+" SET number = ? WHERE name = ?", number, name)
}

// Rival implements [Jobs].
func (t *JobTables) Rival(ctx context.Context, c run.Conn, j *Job, mark string) (id string, err error) {
	fresh := "TRUE"
	if c.InTx() {
		fresh = t.Fresh
	}
	if fresh == "" {
		return "", nil
	}
	_, err = c.Row(ctx, t.Stmt(c, "SELECT id FROM "+t.Jobs+" WHERE id = (SELECT job_id FROM "+t.Marks+" WHERE name = ?) "+
		"AND scope = ? AND kind = ? AND unique_key = ? AND state <= ? AND "+fresh, mark, j.Scope, j.Kind, j.UniqueKey, JobRunning), &id)
	return id, err
}

// DropMarksWith is DropMarks, given what follows ForUpdate so as not to wait, and a DELETE that lacks only its list of names.
func (t *JobTables) DropMarksWith(ctx context.Context, c run.Conn, marks []Mark, skip, remove string) (held []string, _ error) {
	names, wanted := make([]string, len(marks)), make(map[Mark]bool, len(marks))
	for i, m := range marks {
		names[i], wanted[Mark{Name: m.Name, JobID: m.JobID}] = m.Name, true
	}
	find := func(locking string) (there []string, _ error) {
		st := t.Stmt(c, "SELECT name, job_id FROM "+t.Marks+t.ByKey+" WHERE ahead >= 0 AND name IN ?"+locking, names)
		st.Quiet = skip != t.Skip
		found, err := run.Collect(ctx, c, st, func(rows *sql.Rows, m *Mark) error { return rows.Scan(&m.Name, &m.JobID) })
		for _, m := range found {
			if wanted[m] {
				there = append(there, m.Name)
			}
		}
		return there, err
	}
	free, err := find(t.ForUpdate + skip)
	if err == nil && len(free) > 0 {
		err = t.Exec(ctx, c, remove, free)
	}
	if err != nil || len(free) == len(marks) {
		return nil, err
	}
	return find("")
}
