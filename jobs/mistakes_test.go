package jobs_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/inkanstoretest"
	"github.com/inkanstore/inkanstore/jobs"
	"github.com/inkanstore/inkanstore/jobs/jobstest"
)

func TestWorkersForAMisspeltQueueAreLogged(t *testing.T) {
	var log strings.Builder
	m := manager(t, inkanstore.From(inkanstoretest.NewSQLite(t)), jobs.WithLogger(slog.New(slog.NewTextHandler(&log, nil))),
		jobs.WithWorkers("mails", 1), jobs.WithWorkers("mail", 1), jobs.WithWorkers("video", 0))
	jobs.Define(m, "k", failIfBad, jobs.Queue("mail"))
	jobstest.RunDue(t, m)
	assert.Contains(t, log.String(), "queue=mails")
	assert.Equal(t, 1, strings.Count(log.String(), "queue="))
}

func TestASecondTransactionOfAnAttemptIsToldWhyItFails(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		require.NoError(t, a.db.AutoMigrate(&effect{}))
		write := func(tx *gorm.DB) error { return tx.Create(&effect{}).Error }
		id := a.enqueue(a.define("k", func(ctx context.Context, job *task) error {
			assert.NoError(t, job.Transaction(ctx, write))
			assert.ErrorContains(t, job.Transaction(ctx, write), "completed it already")
			return nil
		}), "x")
		assert.Equal(t, "x", a.drain())
		assert.Equal(t, jobs.Succeeded, a.info(id).State)
		assert.EqualValues(t, 1, a.count("effects"))
	})
}
