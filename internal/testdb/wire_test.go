package testdb

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWireSeesEachStatementOnce(t *testing.T) {
	Each(t, func(t *testing.T, dsn string) {
		if IsPostgres(dsn) {
			t.Skip("its parameters are spelled $1; the behaviour suite uses the wire there")
		}
		var seen []string
		refused := errors.New("refused")
		wire := &Wire{
			Before: func(_ context.Context, st Statement) error {
				if seen = append(seen, fmt.Sprint(st.SQL, st.Args)); st.SQL == "DROP TABLE t" {
					return refused
				}
				return nil
			},
			After: func(_ context.Context, st Statement) { seen = append(seen, fmt.Sprint(st.Err)) },
		}
		pool, err := wire.Open(map[bool]string{false: "mysql", true: "sqlite"}[IsSQLite(dsn)], dsn)
		require.NoError(t, err)
		defer pool.Close()
		exec := func(query string, args ...any) error { _, err := pool.Exec(query, args...); return err }
		require.NoError(t, exec("CREATE TABLE t (n INT)"))
		require.NoError(t, exec("INSERT INTO t VALUES (?)", 7))
		require.ErrorIs(t, exec("DROP TABLE t"), refused)
		tx, err := pool.Begin()
		require.NoError(t, err)
		require.NoError(t, tx.QueryRow("SELECT n FROM t WHERE n = ?", 7).Scan(new(int)))
		require.NoError(t, tx.Commit())
		require.Equal(t, []string{
			"CREATE TABLE t (n INT)[]", "<nil>", "INSERT INTO t VALUES (?)[7]", "<nil>", "DROP TABLE t[]", "refused",
			"BEGIN[]", "<nil>", "SELECT n FROM t WHERE n = ?[7]", "<nil>", "COMMIT[]", "<nil>",
		}, seen)
	})
}
