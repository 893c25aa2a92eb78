package mock

import (
	"context"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// jobs sets itself up without a statement, so that an app on a mock can make a
// Manager. Its other calls send the dialect's own SQL.
type jobs struct{ engine.Jobs }

// Jobs implements [engine.Engine].
func (e Engine) Jobs(table, marks string) engine.Jobs { return jobs{e.Engine.Jobs(table, marks)} }

func (jobs) ReadMark(context.Context, run.Conn, string) (engine.Mark, error) {
	return engine.Mark{Number: engine.JobsVersion}, nil
}
