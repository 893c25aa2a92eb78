package main

// statement is one of those that the hand-written contenders keep prepared.
type statement int

const (
	selectValue statement = iota
	upsertValue
	upsertIfExpired
	upsertCount
	deleteKey
	// The blend needs only those above, so SQLite has no others.
	selectForUpdate
	deleteIfUnchanged
	deleteReturning
	deleteExpired
	insertEvent
	insertLock
	deleteLock
	inkanDeleteIfExpired
	inkanInsert
	inkanUpsertCount
	upsertPlainCount
	statementCount
)

// plainTables are what the hand-written contenders have on MySQL besides the plugin's tables.
var plainTables = []string{
	"CREATE TABLE plain_locks (lock_name VARBINARY(255) PRIMARY KEY, expires DATETIME(3) NOT NULL)",
	"CREATE TABLE plain_counts (k VARBINARY(255) PRIMARY KEY, n BIGINT NOT NULL)",
}

// In MySQL's upserts e is assigned last, so that the assignment to v sees the old expiry.
var mysqlStatements = [statementCount]string{
	selectValue: "SELECT v FROM inkan_store WHERE k = ? AND (e IS NULL OR e > UTC_TIMESTAMP(3))",
	upsertValue: `INSERT INTO inkan_store (k, v, e) VALUES (?, ?, UTC_TIMESTAMP(3) + INTERVAL ? MICROSECOND)
		ON DUPLICATE KEY UPDATE v = VALUES(v), e = VALUES(e)`,
	upsertIfExpired: `INSERT INTO inkan_store (k, v, e) VALUES (?, ?, UTC_TIMESTAMP(3) + INTERVAL ? MICROSECOND)
		ON DUPLICATE KEY UPDATE v = IF(e <= UTC_TIMESTAMP(3), VALUES(v), v), e = IF(e <= UTC_TIMESTAMP(3), VALUES(e), e)`,
	// LAST_INSERT_ID puts the sum in the statement's own reply.
	upsertCount: `INSERT INTO inkan_store (k, v, e) VALUES (?, LAST_INSERT_ID(?), UTC_TIMESTAMP(3) + INTERVAL ? MICROSECOND)
		ON DUPLICATE KEY UPDATE
			v = LAST_INSERT_ID(IF(e <= UTC_TIMESTAMP(3), 0, CAST(v AS SIGNED)) + CAST(VALUES(v) AS SIGNED)),
			e = IF(e <= UTC_TIMESTAMP(3), VALUES(e), e)`,
	deleteKey:         "DELETE FROM inkan_store WHERE k = ?",
	selectForUpdate:   "SELECT v FROM inkan_store WHERE k = ? AND (e IS NULL OR e > UTC_TIMESTAMP(3)) FOR UPDATE",
	deleteIfUnchanged: "DELETE FROM inkan_store WHERE k = ? AND v = CAST(? AS BINARY)",
	// In the index's order, so that MySQL does not scan and lock the live rows.
	deleteExpired: "DELETE FROM inkan_store WHERE e <= UTC_TIMESTAMP(3) ORDER BY e LIMIT 10000",
	insertEvent:   "INSERT INTO inkan_events (c, m, at) VALUES (?, ?, UTC_TIMESTAMP(3))",
	insertLock:    "INSERT IGNORE INTO plain_locks (lock_name, expires) VALUES (?, UTC_TIMESTAMP(3) + INTERVAL ? MICROSECOND)",
	deleteLock:    "DELETE FROM plain_locks WHERE lock_name = ?",

	inkanDeleteIfExpired: "DELETE FROM inkan_store WHERE k = ? AND e <= UTC_TIMESTAMP(3)",
	inkanInsert:          "INSERT IGNORE INTO inkan_store (k, v, e) VALUES (?, ?, UTC_TIMESTAMP(3) + INTERVAL ? MICROSECOND)",
	inkanUpsertCount: `INSERT INTO inkan_store (k, v, e) VALUES (?, ?, UTC_TIMESTAMP(3) + INTERVAL ? MICROSECOND)
		ON DUPLICATE KEY UPDATE
			v = IF(e <= UTC_TIMESTAMP(3), 0, CAST(v AS SIGNED)) + CAST(VALUES(v) AS SIGNED),
			e = IF(e <= UTC_TIMESTAMP(3), VALUES(e), e)`,

	upsertPlainCount: "INSERT INTO plain_counts (k, n) VALUES (?, LAST_INSERT_ID(1)) ON DUPLICATE KEY UPDATE n = LAST_INSERT_ID(n + 1)",
}

const (
	plainPostgresTable = "CREATE TABLE plain_locks (lock_name bytea PRIMARY KEY, expires timestamp(3) NOT NULL)"

	postgresNow    = "(now() AT TIME ZONE 'UTC')"
	postgresLater  = postgresNow + " + $3::bigint * interval '1 microsecond'"
	postgresUpsert = "INSERT INTO inkan_store AS t (k, v, e) VALUES ($1, $2, " + postgresLater + ") ON CONFLICT (k) DO UPDATE SET v = excluded.v, e = excluded.e"
)

var postgresStatements = [statementCount]string{
	selectValue:     "SELECT v FROM inkan_store WHERE k = $1 AND (e IS NULL OR e > " + postgresNow + ")",
	upsertValue:     postgresUpsert,
	upsertIfExpired: postgresUpsert + " WHERE t.e <= " + postgresNow,
	upsertCount: `INSERT INTO inkan_store AS t (k, v, e) VALUES ($1, $2::bigint::text, ` + postgresLater + `) ON CONFLICT (k) DO UPDATE SET
		v = CASE WHEN t.e <= ` + postgresNow + ` THEN excluded.v ELSE (t.v::bigint + $2)::text END,
		e = CASE WHEN t.e <= ` + postgresNow + ` THEN excluded.e ELSE t.e END RETURNING v::bigint`,
	deleteKey:       "DELETE FROM inkan_store WHERE k = $1",
	deleteReturning: "DELETE FROM inkan_store WHERE k = $1 AND (e IS NULL OR e > " + postgresNow + ") RETURNING v",
	insertEvent:     "INSERT INTO inkan_events (c, m, at) VALUES ($1, $2, " + postgresNow + ")",
	insertLock:      "INSERT INTO plain_locks VALUES ($1, " + postgresNow + " + $2::bigint * interval '1 microsecond') ON CONFLICT DO NOTHING",
	deleteLock:      "DELETE FROM plain_locks WHERE lock_name = $1",
}

const (
	sqliteNow    = "strftime('%Y-%m-%d %H:%M:%f', 'now')"
	sqliteUpsert = `INSERT INTO inkan_store (k, v, e)
		VALUES (?, CAST(? AS TEXT), strftime('%Y-%m-%d %H:%M:%f', 'now', (? / 1e6) || ' seconds')) ON CONFLICT (k) DO UPDATE SET `
)

var sqliteStatements = [statementCount]string{
	selectValue:     "SELECT v FROM inkan_store WHERE k = ? AND (e IS NULL OR e > " + sqliteNow + ")",
	upsertValue:     sqliteUpsert + "v = excluded.v, e = excluded.e",
	upsertIfExpired: sqliteUpsert + "v = excluded.v, e = excluded.e WHERE e <= " + sqliteNow,
	upsertCount:     sqliteUpsert + "v = IIF(e <= " + sqliteNow + ", 0, v) + excluded.v, e = IIF(e <= " + sqliteNow + ", excluded.e, e) RETURNING v",
	deleteKey:       "DELETE FROM inkan_store WHERE k = ?",
}
