package engine

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/inkanstore/inkanstore/internal/run"
)

// maxUnion is the most parts of a UNION. SQLite allows 500.
const maxUnion = 200

// SteppedJobs has the operations of [Jobs] for an engine without arrays, which
// lists what it wants and takes a statement for each step.
type SteppedJobs struct {
	JobTables
	// Transact is the engine's Tx.
	Transact func(context.Context, run.Conn, func(context.Context, run.Conn) error) error
}

// InList writes numbers out, in brackets.
func InList(numbers []int64) string {
	text := []byte{'('}
	for _, n := range numbers {
		text = append(strconv.AppendInt(text, n, 10), ',')
	}
	text[len(text)-1] = ')'
	return string(text)
}

// Tx implements [Jobs].
func (t *SteppedJobs) Tx(ctx context.Context, c run.Conn, fn func(context.Context, run.Conn) error) error {
	return t.Transact(ctx, c, fn)
}

// union runs a query of places for each share. The first place that it returns has only the time, as its turn.
func (t *SteppedJobs) union(ctx context.Context, c run.Conn, query string, shares []Share, argsOf func(Share) []any) (places []Place, now int64, _ error) {
	for some := range slices.Chunk(shares, maxUnion) {
		var args []any
		for _, s := range some {
			args = append(args, argsOf(s)...)
		}
		found, err := ScanPlaces(ctx, c, t.Stmt(c, "SELECT 0, "+t.Clock+", 0"+strings.Repeat(" UNION ALL SELECT * FROM ("+query+") head", len(some)), args...))
		if err != nil {
			return nil, 0, err
		}
		places = append(places, found...)
	}
	places, now = TakeTime(places)
	return places, now, nil
}

// TakeTime takes out the places in line 0, whose turn is the time.
func TakeTime(places []Place) (_ []Place, now int64) {
	places = slices.DeleteFunc(places, func(p Place) bool {
		if p.Line == 0 {
			now = p.Turn
		}
		return p.Line == 0
	})
	return places, now
}

// Peek implements [Jobs].
func (t *SteppedJobs) Peek(ctx context.Context, c run.Conn, shares []Share) ([]Place, int64, error) {
	return t.union(ctx, c, "SELECT line, turn, seq FROM "+t.InLines()+"line = ? ORDER BY turn, seq LIMIT ?", shares,
		func(s Share) []any { return []any{s.Line, s.Count} })
}

// AtGates implements [Jobs].
func (t *SteppedJobs) AtGates(ctx context.Context, c run.Conn, shares []Share) ([]Place, error) {
	places, _, err := t.union(ctx, c, "SELECT gate, 0, seq FROM "+t.Jobs+t.ByGate+" WHERE (gate > 0) AND gate BETWEEN ? AND ? ORDER BY gate, seq LIMIT ?", shares,
		func(s Share) []any { return []any{s.Line, s.Line + 1, s.Count} })
	return places, err
}

// Claim implements [Jobs].
func (t *SteppedJobs) Claim(ctx context.Context, c run.Conn, shares []Share, worker, turn int64) (jobs []Job, err error) {
	pick := "SELECT " + t.Columns(ToRun) + " FROM " + t.InLines() + "line = ? AND turn >= ? ORDER BY turn, seq LIMIT ?" + t.Locking(c)
	err = t.Tx(ctx, c, func(ctx context.Context, c run.Conn) error {
		jobs = nil
		for _, s := range shares {
			picked, err := ScanJobs(ctx, c, t.Stmt(c, pick, s.Line, s.From, s.Count), ToRun)
			if jobs = append(jobs, picked...); err != nil {
				return err
			}
		}
		for some := range slices.Chunk(jobs, MaxList) {
			if err := t.Exec(ctx, c, "UPDATE "+t.Jobs+t.ByKey+" SET state = ?, line = ?, turn = ?, attempts = attempts + 1, started = "+t.Clock+
				" WHERE seq IN ?", JobRunning, worker, turn, Seqs(some)); err != nil {
				return err
			}
		}
		return nil
	})
	return jobs, err
}

// Seqs returns each job's Seq.
func Seqs(jobs []Job) []int64 {
	seqs := make([]int64, len(jobs))
	for i := range jobs {
		seqs[i] = jobs[i].Seq
	}
	return seqs
}

// Succeed implements [Jobs].
func (t *SteppedJobs) Succeed(ctx context.Context, c run.Conn, places []Place, like *Job) (done []int64, err error) {
	if p := places[0]; len(places) == 1 && c.Direct() && !c.Traits().OneWriter {
		result, err := c.Exec(ctx, t.SucceedOne(c, p, like))
		return []int64{p.Seq}[:result.Affected], err
	}
	seqs, wanted := make([]int64, len(places)), make(map[Place]bool, len(places))
	for i, p := range places {
		seqs[i], wanted[p] = p.Seq, true
	}
	err = t.Tx(ctx, c, func(ctx context.Context, c run.Conn) error {
		found, err := ScanPlaces(ctx, c, t.Stmt(c, "SELECT line, turn, seq FROM "+t.Jobs+t.ByKey+" WHERE seq IN ?"+t.Locking(c), seqs))
		done = nil
		for _, p := range found {
			if wanted[p] {
				done = append(done, p.Seq)
			}
		}
		if err != nil || len(done) == 0 {
			return err
		}
		return t.Exec(ctx, c, t.SucceedSQL()+" WHERE seq IN ?", SucceedArgs(like, done)...)
	})
	return done, err
}
