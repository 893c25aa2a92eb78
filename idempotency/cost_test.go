package idempotency_test

import (
	"math"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/idempotency"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

func TestStatementsOnTheServer(t *testing.T) {
	p := start(t, testdb.MySQL(t))
	pool, err := p.db.DB()
	require.NoError(t, err)
	pool.SetMaxOpenConns(1) // so that one session's counter sees them all
	asked := func() (n int) {
		require.NoError(t, pool.QueryRow("SHOW SESSION STATUS LIKE 'Questions'").Scan(new(string), &n))
		return n
	}
	// The least of several keys, as the plugin's background work may fall into one.
	cost := func(use func(key string)) int {
		least := math.MaxInt
		for i := range 5 {
			before := asked()
			use(strconv.Itoa(i))
			least = min(least, asked()-before-1)
		}
		return least
	}
	url := p.serve(echo)
	post := func(replayed bool) func(string) {
		return func(k string) { send(t.Context(), url, key(k)).require(t, 201, "alice:order", replayed) }
	}
	commit := func(k string) {
		_, _, err := idempotency.Transaction(t.Context(), p.keys, p.db, order(k), func(*gorm.DB) (int, error) { return 1, nil })
		require.NoError(t, err)
	}
	assert.Equal(t, 3, cost(post(false)), "a new key")
	assert.Equal(t, 1, cost(post(true)), "a replay")
	assert.LessOrEqual(t, cost(commit), 9, "a new transaction, with its BEGIN and COMMIT")
	assert.Equal(t, 1, cost(commit), "a replayed transaction")
}
