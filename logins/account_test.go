package logins

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/testdb"
)

// A spelling that finds a user's row but has a count of its own is a way round the limit.
func TestWhatTheServerTakesForAnASCIINameHasNoCountOfItsOwn(t *testing.T) {
	db, _ := testdb.Open(t, testdb.MySQL(t))
	type name struct{ Name string }
	require.NoError(t, db.Exec("CREATE TABLE names (name VARCHAR(8), KEY (name)) CHARACTER SET utf8mb4").Error)
	var names []name
	for r := rune(0); r < 0x1f200; r++ {
		if r < 0x3400 || (r >= 0xa000 && r < 0xac00) || r >= 0xf900 {
			names = append(names, name{"x" + string(r) + "x"})
		}
	}
	require.NoError(t, db.CreateInBatches(names, 5000).Error)
	var pairs []struct{ Plain, Other string }
	// NUL stands for all the control characters, which are alike to the server.
	require.NoError(t, db.Raw("SELECT a.name AS plain, b.name AS other FROM names a JOIN names b USING (name) "+
		"WHERE LENGTH(a.name) = 3 AND LENGTH(b.name) > 3 AND HEX(a.name) NOT BETWEEN '780178' AND '781F78' AND HEX(a.name) <> '787F78'").Scan(&pairs).Error)
	require.NotEmpty(t, pairs)
	var apart []string
	for _, pair := range pairs {
		keys, err := countKeys(pair.Other)
		require.NoError(t, err)
		if !slices.Contains(keys, digest(accountKey(pair.Plain))) && keys[0] != digest(unranked) {
			apart = append(apart, fmt.Sprintf("%+q", pair))
		}
	}
	require.Empty(t, apart)
}
