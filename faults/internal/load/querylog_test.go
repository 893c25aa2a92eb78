package load

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/faults/internal/dialect"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

func TestTheQueryLogCountsOnlyWhatItIsSureOf(t *testing.T) {
	for script, want := range map[string]int{
		"SELECT k, INSERT k, COMMIT":                     1,
		"SELECT k, BEGIN, SELECT k, COMMIT":              1,
		"SELECT k, ROLLBACK, SELECT k, INSERT k, COMMIT": 1,
		"INSERT k, DELETE k":                             0,
		"SELECT k, INSERT k, COMMIT, SELECT k, COMMIT":   0,
		"INSERT k, BEGIN, SELECT k, DELETE k, COMMIT":    0,
		"SELECT other, INSERT other, COMMIT, SELECT k":   0,
		"SELECT k, INSERT k, COMMIT, BEGIN, DELETE k":    0,
	} {
		seen := batches{dialect: dialect.MySQL}
		log := newQueryLog(&seen)
		set, remove := log.follow(opSet, "k"), log.follow(opDelete, "k")
		for text := range strings.SplitSeq(script, ", ") {
			st := testdb.Statement{SQL: text}
			if _, arg, ok := strings.Cut(text, " "); ok {
				st.Args = []any{arg}
			}
			require.NoError(t, log.before(t.Context(), st))
			log.after(t.Context(), st)
		}
		set.end(true)
		remove.end(true)
		require.Equal(t, want, seen.pairs[sighting{opSet, "another kind for its key"}], script)
	}
}
