package sqlite

import (
	"context"
	"strconv"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/schema"
)

// jobs is the tables of the job queue. The write lock stands in for every row's.
type jobs struct{ engine.SteppedJobs }

// Jobs implements [engine.Engine].
func (Engine) Jobs(table, marks string) engine.Jobs {
	return &jobs{engine.SteppedJobs{
		JobTables: engine.JobTables{
			Jobs: schema.Quote(table), Marks: schema.Quote(marks),
			Clock: "(" + between("'1970-01-01'", "'now'") + " / 1000)",
			Stmt:  func(_ run.Conn, query string, args ...any) run.Stmt { return engine.Bind(query, args, placeJobArg) },
			Text:  func(column string) string { return "CAST(" + column + " AS BLOB)" },
		},
		Transact: func(ctx context.Context, c run.Conn, fn func(context.Context, run.Conn) error) error {
			return writing(ctx, c, schema.Quote(table), fn)
		},
	}}
}

// placeJobArg writes numbers out, because some drivers take a time to bind that
// grows with the square of the number of arguments.
func placeJobArg(st *run.Stmt, arg any) string {
	switch arg := arg.(type) {
	case int64:
		return strconv.FormatInt(arg, 10)
	case []int64:
		return engine.InList(arg)
	case []string:
		st.Args = engine.Args(arg, st.Args...)
		return "(" + engine.Repeat("?", len(arg)) + ")"
	case []byte:
		if arg == nil {
			return "NULL"
		}
		st.Args = append(st.Args, arg)
		return "CAST(? AS TEXT)"
	}
	st.Args = append(st.Args, arg)
	return "?"
}

func (j *jobs) Insert(ctx context.Context, c run.Conn, jobs []*engine.NewJob) error {
	_, err := exec(ctx, c, j.InsertStmt(c, "", jobs...))
	return err
}

func (j *jobs) Add(ctx context.Context, c run.Conn, job *engine.NewJob) (seq int64, err error) {
	err = c.Tx(ctx, &script, func(ctx context.Context, c run.Conn) error {
		result, err := c.Exec(ctx, j.InsertStmt(c, " ON CONFLICT DO NOTHING", job))
		seq = result.InsertID * result.Affected
		return err
	})
	return seq, err
}

func (j *jobs) Save(ctx context.Context, c run.Conn, jobs []engine.Job) (err error) {
	for i := 0; i < len(jobs) && err == nil; i++ {
		err = j.SaveOne(ctx, c, &jobs[i])
	}
	return err
}

func (j *jobs) TakeMark(ctx context.Context, c run.Conn, mark engine.Mark) (engine.Mark, error) {
	return j.TakeMarkWith(ctx, c, mark, "ON CONFLICT DO NOTHING")
}

func (j *jobs) TryMark(ctx context.Context, c run.Conn, mark engine.Mark) (engine.Mark, error) {
	return j.TakeMark(ctx, c, mark)
}

func (j *jobs) DropMarks(ctx context.Context, c run.Conn, marks []engine.Mark) ([]string, error) {
	return j.DropMarksWith(ctx, c, marks, j.Skip, "DELETE FROM "+j.Marks+" WHERE name IN ?")
}
