package jobs_test

import (
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/jobs"
)

// The records are as commit 2815919 wrote them.
func TestRecordsOfAnEarlierReleaseOpen(t *testing.T) {
	eachDSN(t, func(t *testing.T, dsn string) {
		store := testdb.Store(t, dsn)
		old, m := store.Namespace("jobs"), manager(t, store)
		for key, value := range map[string]string{
			"job:succeeded": `{"run":"A","state":"succeeded","reports":0,"progress":{"done":2,"total":2,"message":"rows"},"result":"a.csv"}`,
			"job:failed":    `{"run":"B","state":"failed","reports":0,"progress":{"done":0,"total":0},"error":"key=secret"}`,
			"job:canceled":  `{"run":"C","state":"canceled","reports":0,"progress":{"done":0,"total":0}}`,
			"job:running":   `{"run":"D","state":"running","reports":0,"progress":{"done":0,"total":0}}`,
			"progress:D":    `{"run":"D","state":"running","reports":1,"progress":{"done":1,"total":2}}`,
		} {
			require.NoError(t, old.Set(t.Context(), key, json.RawMessage(value), time.Hour))
		}
		_, err := old.Lock(t.Context(), "D")
		require.NoError(t, err)

		for _, want := range []jobs.Status{
			{State: jobs.Succeeded, Progress: jobs.Progress{Done: 2, Total: 2, Message: "rows"}, Result: []byte(`"a.csv"`)},
			{State: jobs.Failed, Error: "key=secret"},
			{State: jobs.Canceled},
			{State: jobs.Running, Progress: jobs.Progress{Done: 1, Total: 2}},
		} {
			want.ID = string(want.State)
			assert.Equal(t, want, get(t, m, want.ID))
		}
		assert.Contains(t, serve(m.Handler("/", anybody), http.MethodGet, "/failed").Body.String(), `"error":"the job failed"`)
	})
}

func TestAResultOutlivesAChangeOfItsType(t *testing.T) {
	type file struct{ Name string }
	each(t, func(t *testing.T, oldRelease, newRelease *jobs.Manager) {
		require.NoError(t, oldRelease.Start(t.Context(), "old", returning("a.csv", nil)))
		require.NoError(t, newRelease.Start(t.Context(), "new", returning([]file{{"b.csv"}}, nil)))
		for id, want := range map[string]string{"old": `"a.csv"`, "new": `[{"Name":"b.csv"}]`} {
			for _, m := range []*jobs.Manager{oldRelease, newRelease} {
				assert.Equal(t, want, string(end(t, m, id).Result))
				assert.Contains(t, serve(m.Handler("/", anybody), http.MethodGet, "/"+id).Body.String(), `"result":`+want)
			}
		}
	})
}
