package inkanstore

import (
	"context"
	"fmt"

	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Sweep deletes expired keys, the rows of free locks, and messages that an
// earlier sweep saw committed a retention ago. It covers every prefix, and at
// most a million rows of each table. Nothing depends on it but disk space, and
// the plugin runs it in the background unless told not to.
func (s *Store) Sweep(ctx context.Context) (deleted int64, err error) {
	_, err = s.do(ctx, "sweep", core.StoreTable, func(c run.Conn) (bool, error) {
		if c.InTx() {
			return false, fmt.Errorf("%w: Sweep would hold its locks until the commit", ErrInTransaction)
		}
		var err error
		deleted, _, err = s.view().Core.Sweep(ctx, func(t *run.Table) (run.Conn, error) { return t.Conn(ctx, s.view().DB) })
		return true, err
	})
	return deleted, err
}
