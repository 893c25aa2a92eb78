package queue

import (
	"context"
	"math"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// List returns up to s.Limit jobs of s.Scope in s.State, with their notes. It
// searches only the lines where such jobs stand.
func (t *Table) List(ctx context.Context, c run.Conn, s engine.Search) (jobs []*Job, _ error) {
	var spans [][2]int64
	switch {
	case s.State == engine.JobRunning:
		spans = [][2]int64{{engine.LineWorkers, math.MaxInt64}}
	case s.State != engine.JobWaiting:
		spans, s.Descending = [][2]int64{{engine.LineReleasing, engine.LineReleasing}, {s.State, s.State}}, true
	case s.Filter.Early:
		spans = [][2]int64{{engine.LineTimed, engine.LineTimed}}
	default:
		spans = [][2]int64{{engine.LineTimed, engine.LineWorkers - 1}}
	}
	s.MaxTurn, s.Detail = math.MaxInt64, engine.WithNotes
	var running []engine.Job
	for i := 0; i < len(spans) && s.Limit > 0; i++ {
		s.First, s.Last = spans[i][0], spans[i][1]
		rows, err := t.rows.Search(ctx, c, s)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			jobs = append(jobs, decode(row))
		}
		running, s.Limit = rows, s.Limit-int64(len(rows))
	}
	progress, err := t.progressOf(ctx, running)
	for _, j := range jobs {
		j.takeProgress(progress[j.Seq])
	}
	return jobs, err
}
