package formats_test

import (
	"context"
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// tokensAhead is added to the stored fencing tokens. Tokens follow the clock, so
// without it a new one would be higher even if the old ones were never read.
const tokensAhead = 1 << 52

// old is today's plugin on the tables of an earlier release.
type old struct {
	*require.Assertions
	ctx   context.Context
	db    *gorm.DB
	store *inkanstore.Store
	// given is what the app handed out then, such as cookies and tokens.
	given map[string]string
}

// each runs a test on the engines that the release had.
func each(t *testing.T, test func(o old)) {
	t.Parallel()
	for name, database := range map[string]func(testing.TB) string{"mysql": testdb.MySQL, "sqlite": testdb.SQLite} {
		t.Run(name, func(t *testing.T) {
			dsn := database(t)
			given := load(t, dsn)
			db, _ := testdb.Open(t, dsn)
			test(old{require.New(t), t.Context(), db, inkanstore.From(db), given})
		})
	}
}

// load makes the tables as they were. Each time moves on by the age of the
// file, so that a row always has as long left as it had then.
func load(t *testing.T, dsn string) (given map[string]string) {
	db, err := gorm.Open(testdb.Dialector(dsn), &gorm.Config{Logger: logger.Discard})
	require.NoError(t, err)
	pool, err := db.DB()
	require.NoError(t, err)
	defer pool.Close()
	file, err := os.Open("testdata/2815919/" + db.Name() + ".jsonl")
	require.NoError(t, err)
	defer file.Close()

	lines := json.NewDecoder(file)
	var head struct {
		Written time.Time
		Schema  []string
		Given   map[string]string
	}
	require.NoError(t, lines.Decode(&head))
	for _, statement := range head.Schema {
		require.NoError(t, db.Exec(statement).Error)
	}
	age := time.Since(head.Written)
	require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
		for lines.More() {
			var line struct {
				Table string
				Row   map[string]any
			}
			require.NoError(t, lines.Decode(&line))
			for _, column := range []string{"e", "at", "expires", "next_since"} {
				if text, ok := line.Row[column].(string); ok {
					then, err := time.Parse(time.DateTime, text)
					require.NoError(t, err)
					line.Row[column] = then.Add(age).Format(time.DateTime + ".000")
				}
			}
			require.NoError(t, tx.Table(line.Table).Create(line.Row).Error)
		}
		return nil
	}))
	// The floor is in next_grace, in the one row that has no token.
	require.NoError(t, db.Exec("UPDATE inkan_locks SET next_grace = next_grace + ? WHERE token = 0", tokensAhead).Error)
	require.NoError(t, db.Exec("UPDATE inkan_locks SET token = token + ? WHERE token > 0", tokensAhead).Error)
	return head.Given
}

// aboutAnHour checks a time left that was an hour when it was stored.
func (o old) aboutAnHour(left time.Duration) { o.InDelta(55, left.Minutes(), 5.1) }
