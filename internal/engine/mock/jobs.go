package mock

import (
	"context"
	"errors"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// jobs has SQL that no mock expects. Nothing gets as far as sending it, since setting the tables up fails.
type jobs struct{ engine.Jobs }

// Jobs implements [engine.Engine].
func (e Engine) Jobs(table, marks string) engine.Jobs { return jobs{e.Engine.Jobs(table, marks)} }

func (jobs) Tx(context.Context, run.Conn, func(context.Context, run.Conn) error) error {
	return errors.New("inkanstore: a mock cannot hold a job queue; test jobs on inkanstoretest.NewSQLite")
}
