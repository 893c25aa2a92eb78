package jobs_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/jobs"
)

func TestHTTPShowsOnlyWhatIsPublic(t *testing.T) {
	secret := errors.New(`Get "https://api.example/?key=secret": EOF`)
	cases := map[string]struct {
		err   error
		shown string
	}{
		"unmarked": {secret, "the job failed"},
		"marked":   {jobs.Public("Try later.", secret), "Try later."},
		"wrapped":  {fmt.Errorf("secret: %w", jobs.Public("Try later.", nil)), "Try later."},
		"joined":   {errors.Join(secret, jobs.Public("Try later.", nil)), "Try later."},
		"empty":    {jobs.Public("", secret), "the job failed"},
	}
	each(t, func(t *testing.T, here, there *jobs.Manager) {
		for id, c := range cases {
			require.NoError(t, here.Start(t.Context(), id, returning(nil, c.err)))
			assert.Equal(t, c.err.Error(), end(t, there, id).Error)
			assert.Contains(t, get(t, there, id).Error, "secret")
			for _, route := range []string{"", "/events"} {
				body := serve(there.Handler("/jobs", anybody), http.MethodGet, "/jobs/"+id+route).Body.String()
				assert.Contains(t, body, `"error":"`+c.shown+`"`)
				assert.NotContains(t, body, "secret")
			}
		}
	})
}

func TestAPublicErrorKeepsItsCause(t *testing.T) {
	assert.ErrorIs(t, jobs.Public("Try later.", io.EOF), io.EOF)
}
