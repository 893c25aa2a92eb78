package postgres

import (
	"context"
	"database/sql"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// countSQL is a lone statement for a count with a condition. It locks the row of
// the key $1, writes the count and expiry that next selects, if any, and returns the
// row as it was, with a value of up to $2 bytes.
//
// Next reads the one row of met. Its count is 0 for a key that is not live, and NULL
// for a value that is for [engine.Decide] to judge.
func countSQL(t, next string) string {
	return `WITH met AS MATERIALIZED (
		SELECT t.k IS NOT NULL AS found, t.k IS NOT NULL AND ` + live + ` AS live, t.v, t.e,
			CASE WHEN t.k IS NULL OR NOT ` + live + ` THEN 0 WHEN t.v ~ '^-?[0-8]?[0-9]{1,18}$' THEN t.v::numeric END AS count
		FROM (SELECT) one LEFT JOIN (SELECT k, v, e FROM ` + t + ` WHERE k = $1 FOR NO KEY UPDATE) t ON true
	), written AS (
		INSERT INTO ` + t + ` (k, v, e) SELECT $1, count::text, e FROM (` + next + `) next (count, e)
		ON CONFLICT (k) DO UPDATE SET v = excluded.v, e = excluded.e WHERE (SELECT found FROM met)
		RETURNING k
	)
	SELECT found, EXISTS (SELECT FROM written), CASE WHEN octet_length(v) <= $2 THEN v END, ` + between(now, "e") + ` FROM met`
}

// incrementIfSQL goes on to take by, the TTL, the floor, the ceiling, and whether the key must exist.
func incrementIfSQL(t string) string {
	return countSQL(t, `SELECT count + $3::bigint, CASE WHEN live THEN e ELSE `+later("$4")+` END FROM met
		WHERE count + $3::bigint BETWEEN $5::bigint AND $6::bigint AND (live OR NOT $7::bool)`)
}

// meterSQL goes on to take by, the TTL, the ceiling, the drain and the tick.
func meterSQL(t string) string {
	return countSQL(t, `SELECT sum, CASE WHEN live THEN e + ticks * $7::bigint * interval '1 microsecond' ELSE `+later("$4")+` END
		FROM met,
			LATERAL (SELECT GREATEST(`+between("e", later("$4"))+`, 0) / $7::bigint) a (ticks),
			LATERAL (SELECT GREATEST(count - ticks::numeric * $6::bigint, 0) + $3::bigint) b (sum)
		WHERE sum <= $5::bigint AND count IS NOT NULL AND (e IS NOT NULL OR NOT live)`)
}

// countAlone runs a statement from countSQL. It leaves the op undecided if that
// wrote nothing and should have, as when another has just created the key.
func countAlone(ctx context.Context, c run.Conn, st run.Stmt, op *engine.Op) (decided bool, err error) {
	var row engine.Entry
	var written bool
	var micros sql.NullInt64
	if _, err := returning(ctx, c, st, &row.Exists, &written, &row.Value, &micros); err != nil {
		return false, err
	}
	row.Left = engine.Left(micros)
	changes := engine.Decide([]*engine.Op{op}, map[string]engine.Entry{op.Key: row})
	return written || len(changes) == 0, nil
}
