package mysql

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/schema"
)

// jobs is the tables of the job queue.
type jobs struct{ engine.SteppedJobs }

// Jobs implements [engine.Engine].
func (Engine) Jobs(table, marks string) engine.Jobs {
	return &jobs{engine.SteppedJobs{
		JobTables: engine.JobTables{
			Jobs: schema.Quote(table), Marks: schema.Quote(marks),
			Clock: "(TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', " + now + ") DIV 1000)",
			Stmt:  jobStmt,
			Text:  func(column string) string { return "CAST(" + column + " AS BINARY)" },
			ByKey: byKey, ByLine: " FORCE INDEX (inkan_jobs_line)", ByGate: " FORCE INDEX (inkan_jobs_gate)",
			ForUpdate: " FOR UPDATE", Skip: " SKIP LOCKED",
		},
		Transact: func(ctx context.Context, c run.Conn, fn func(context.Context, run.Conn) error) error {
			return c.Tx(ctx, &serverOf(c).scripts.committed, fn)
		},
	}}
}

// jobStmt writes out the numbers of a statement that has nothing else, and all
// lists of numbers. That takes one round trip, and no prepared shape for each length.
// An insert of many jobs is prepared for its length, which is quicker if only text is a parameter.
func jobStmt(c run.Conn, query string, args ...any) run.Stmt {
	const fewArgs = 32
	keep := len(args) <= fewArgs
	prepared := slices.ContainsFunc(args, func(arg any) bool {
		json, isJSON := arg.([]byte)
		_, isKey := arg.(string)
		return isKey || (isJSON && json != nil)
	})
	onlyText := !prepared || (!keep && strings.HasPrefix(query, "INSERT"))
	st := engine.Bind(query, args, func(st *run.Stmt, arg any) string {
		place := "?"
		switch arg := arg.(type) {
		case int64:
			if onlyText {
				return strconv.FormatInt(arg, 10)
			}
		case string:
			if onlyText && arg == "" {
				return "''"
			}
		case []int64:
			keep = false
			return engine.InList(arg)
		case []string:
			list := listing("", arg, "")
			st.Args = append(st.Args, list.Args...)
			return list.SQL
		case []byte:
			if place = text; onlyText && arg == nil {
				return "NULL"
			}
		}
		st.Args = append(st.Args, arg)
		return place
	})
	st.Keep = keep && prepared
	if strings.HasPrefix(query, "SELECT") && !strings.Contains(query, "FOR UPDATE") {
		return st
	}
	return latest(c, st)
}

// inserting runs fn as it is where that may wait for a held row, and else with a transaction's limit on that.
func (j *jobs) inserting(ctx context.Context, c run.Conn, fn func(context.Context, run.Conn) error) error {
	if c.Direct() {
		return fn(ctx, c)
	}
	return j.Tx(ctx, c, fn)
}

func (j *jobs) Insert(ctx context.Context, c run.Conn, jobs []*engine.NewJob) error {
	return j.inserting(ctx, c, func(ctx context.Context, c run.Conn) error {
		_, err := c.Exec(ctx, j.InsertStmt(c, "", jobs...))
		return err
	})
}

func (j *jobs) Add(ctx context.Context, c run.Conn, job *engine.NewJob) (int64, error) {
	const duplicate = 1062
	st := j.InsertStmt(c, "", job)
	st.Quiet = true
	var result run.Result
	err := j.inserting(ctx, c, func(ctx context.Context, c run.Conn) (err error) {
		if err = j.makeWay(ctx, c, job); err == nil {
			result, err = c.Exec(ctx, st)
		}
		return err
	})
	if numbered(err, duplicate) {
		return 0, nil
	}
	return result.InsertID, err
}

// makeWay keeps the insert of an id that may be taken from holding up other calls.
func (j *jobs) makeWay(ctx context.Context, c run.Conn, job *engine.NewJob) error {
	if !job.Chosen {
		return nil
	} else if c.InTx() {
		return j.fence(ctx, c, job)
	}
	share := " FOR SHARE" // locks only the index, as the insert would
	if serverOf(c).mariaDB {
		share = " LOCK IN SHARE MODE"
	}
	return probe(ctx, c, "SELECT seq FROM "+j.Jobs+" WHERE id = ? AND scope = ?"+share, job.ID, job.Scope)
}

// fence adds and deletes a row on each side of a job's place in the index of ids. An
// insert that meets its id there, even of a deleted job, locks the gaps on both sides until
// the commit, and other jobs would wait. Now those gaps end at these two rows. Their scopes
// are odd, so nobody has them, and random, so they meet no earlier fence.
func (j *jobs) fence(ctx context.Context, c run.Conn, job *engine.NewJob) error {
	distance := rand.Int64N(1<<30)*2 + 1 //nolint:gosec // It need not be secret.
	var seqs []int64
	for _, scope := range []int64{job.Scope - distance, job.Scope + distance} {
		// Should it be left behind, it is a job that has expired.
		post := engine.Job{Scope: scope, ID: job.ID, State: engine.JobCanceled, Line: engine.JobCanceled}
		result, err := c.Exec(ctx, j.InsertStmt(c, "", &engine.NewJob{Job: post}))
		if err != nil {
			return err
		}
		seqs = append(seqs, result.InsertID)
	}
	return j.Remove(ctx, c, seqs) // by id, MariaDB would lock the gaps outside them
}

// Save joins the table to the new values. An upsert would lock gaps in the index of ids.
func (j *jobs) Save(ctx context.Context, c run.Conn, jobs []engine.Job) error {
	if len(jobs) == 1 {
		return j.SaveOne(ctx, c, &jobs[0])
	}
	var args []any
	for i := range jobs {
		args = append(append(args, engine.Args(jobs[i].Changes())...), jobs[i].Notes, jobs[i].Output, jobs[i].Seq)
	}
	return j.Exec(ctx, c, "UPDATE (SELECT ? state, ? line, ? turn, ? gate, ? attempts, ? max_attempts, ? due, ? finished, ? retention, ? notes, ? result, ? seq"+
		strings.Repeat(" UNION ALL SELECT "+engine.Repeat("?", 12), len(jobs)-1)+") v STRAIGHT_JOIN "+j.Jobs+" j"+byKey+" ON j.seq = v.seq "+
		"SET j.state = v.state, j.line = v.line, j.turn = v.turn, j.gate = v.gate, j.attempts = v.attempts, j.max_attempts = v.max_attempts, "+
		"j.due = v.due, j.finished = v.finished, j.retention = v.retention, j.notes = COALESCE(v.notes, j.notes), j.result = COALESCE(v.result, j.result)", args...)
}

// Remove has the form of DELETE that takes an index hint.
func (j *jobs) Remove(ctx context.Context, c run.Conn, seqs []int64) error {
	return j.Exec(ctx, c, "DELETE "+j.Jobs+" FROM "+j.Jobs+byKey+" WHERE retention >= 0 AND seq IN ?", seqs)
}

func (j *jobs) TakeMark(ctx context.Context, c run.Conn, mark engine.Mark) (engine.Mark, error) {
	return j.TakeMarkWith(ctx, c, mark, "ON DUPLICATE KEY UPDATE ahead = ahead")
}

func (j *jobs) TryMark(ctx context.Context, c run.Conn, mark engine.Mark) (engine.Mark, error) {
	if err := probe(ctx, c, "SELECT ahead FROM "+j.Marks+byKey+" WHERE name = ? FOR UPDATE", mark.Name); err != nil {
		return mark, err
	}
	return j.TakeMark(ctx, c, mark)
}

// probe fails at once if a read that locks would wait, when c must not. An insert cannot say NOWAIT.
func probe(ctx context.Context, c run.Conn, query string, args ...any) error {
	if c.MayWait() {
		return nil
	}
	_, err := c.Row(ctx, jobStmt(c, query+" NOWAIT", args...), new(int64))
	return err
}

// DropMarks says NOWAIT in the caller's transaction, where skipping a row would lock the gap after it.
func (j *jobs) DropMarks(ctx context.Context, c run.Conn, marks []engine.Mark) ([]string, error) {
	skip := j.Skip
	if c.InTx() && len(marks) == 1 && !serverOf(c).noWaitRollsBack {
		skip = " NOWAIT"
	}
	held, err := j.DropMarksWith(ctx, c, marks, skip, "DELETE "+j.Marks+" FROM "+j.Marks+byKey+" WHERE ahead >= 0 AND name IN ?")
	if skip != j.Skip && isHeld(err) {
		return []string{marks[0].Name}, nil
	}
	return held, err
}
