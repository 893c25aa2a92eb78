package jobs_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/jobs"
)

// Users have run these statements. A change to the tables needs a migration of its own.
func TestTheFirstMigrationNeverChanges(t *testing.T) {
	for _, dialect := range []string{"mysql", "postgres", "sqlite"} {
		migrations, err := jobs.Migrations(dialect)
		require.NoError(t, err)
		want, err := os.ReadFile("testdata/1." + dialect + ".sql")
		require.NoError(t, err)
		require.Equal(t, string(want), strings.Join(migrations[0].Statements, ";\n")+";\n", dialect)
	}
}
