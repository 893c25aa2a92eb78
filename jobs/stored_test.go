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

		// The finished ones are in the table, and no id is given out twice.
		list, _, err := m.List(t.Context(), jobs.Filter{State: jobs.Failed})
		require.NoError(t, err)
		assert.Equal(t, []string{"1 key=secret"}, errorsOf(list[0]))
		for _, id := range []string{"running", "succeeded"} {
			require.ErrorIs(t, m.Start(t.Context(), id, returning(1, nil)), jobs.ErrExists)
		}
		require.NoError(t, m.Delete(t.Context(), "succeeded"))
		require.NoError(t, m.Start(t.Context(), "succeeded", returning(1, nil)))

		// The old process hears of a cancel, and its end comes over.
		require.ErrorIs(t, m.Delete(t.Context(), "running"), jobs.ErrWrongState)
		cancels, err := old.Subscribe(t.Context(), "cancel:D")
		require.NoError(t, err)
		last := watchUntil(t, m, "running", func(status jobs.Status) bool {
			if status.State == jobs.Running {
				require.NoError(t, m.Cancel(t.Context(), "running"))
				receive(t, cancels.Messages())
				require.NoError(t, old.Set(t.Context(), "job:running", json.RawMessage(`{"run":"D","state":"canceled"}`), time.Hour))
			}
			return false
		})
		assert.Equal(t, jobs.Canceled, last.State)
		require.NoError(t, old.Clear(t.Context()))
		assert.Equal(t, last, get(t, m, "running"))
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
