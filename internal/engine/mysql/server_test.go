package mysql

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
)

// usual returns a new server's variables, with some changed.
func usual(version string, changes map[string]string) map[string]string {
	variables := map[string]string{
		"version": version, "autocommit": "ON", "completion_type": "NO_CHAIN", "transaction_isolation": "REPEATABLE-READ",
		"log_bin": "ON", "sql_log_bin": "ON", "binlog_format": "ROW", "sql_safe_updates": "OFF",
		"sql_select_limit": "18446744073709551615", "sql_mode": "STRICT_TRANS_TABLES",
	}
	maps.Copy(variables, changes)
	return variables
}

func TestVersions(t *testing.T) {
	for _, version := range []string{
		"8.0.11", "8.0.36-0ubuntu0.22.04.1", "8.4.2-2", "9.6.0", "10.0.1",
		"10.6.0-MariaDB", "5.5.5-10.11.6-MariaDB-0+deb12u1-log", "11.0.2-MariaDB", "12.1.2-MariaDB-ubu2404",
	} {
		assert.NoError(t, refusal(usual(version, nil)), version)
	}
	for _, version := range []string{"5.6.51", "5.7.44-log", "10.5.27-MariaDB", "5.5.5-10.3.39-MariaDB", "5.5.68-MariaDB", ""} {
		assert.ErrorContains(t, refusal(usual(version, nil)), "use MySQL 8 or MariaDB 10.6", version)
	}
	for _, version := range []string{"8.0.11-TiDB-v8.5.0", "5.7.25-TiDB-v6.5.0"} {
		assert.ErrorContains(t, refusal(usual(version, nil)), "TiDB has no shared row lock", version)
	}
}

func TestSettings(t *testing.T) {
	const mySQL, mariaDB = "8.4.2", "10.11.6-MariaDB"
	type set = map[string]string
	for _, c := range []struct {
		version string
		changes set
		fix     string // "" if it works
	}{
		{mySQL, set{"autocommit": "OFF"}, "autocommit=1"},
		{mySQL, set{"completion_type": "CHAIN"}, "completion_type=0"},
		{mySQL, set{"completion_type": "RELEASE"}, "completion_type=0"},
		{mySQL, set{"transaction_isolation": "READ-UNCOMMITTED"}, "READ COMMITTED"},
		{mariaDB, set{"transaction_isolation": "", "tx_isolation": "READ-UNCOMMITTED"}, "READ COMMITTED"},
		{mySQL, set{"binlog_format": "STATEMENT"}, "ROW or MIXED"},
		{mySQL, set{"binlog_format": "STATEMENT", "log_bin": "OFF"}, ""},
		{mySQL, set{"binlog_format": "STATEMENT", "sql_log_bin": "OFF"}, ""},
		{mariaDB, set{"binlog_format": "MIXED"}, ""},
		{mariaDB, set{"sql_safe_updates": "ON"}, "sql_safe_updates=0"},
		{mySQL, set{"sql_safe_updates": "ON"}, ""},
		{mySQL, set{"sql_select_limit": "1000"}, "sql_select_limit="},
		{mariaDB, set{"sql_mode": "ANSI_QUOTES,EMPTY_STRING_IS_NULL"}, "EMPTY_STRING_IS_NULL"},
		{mariaDB, set{"innodb_snapshot_isolation": "ON"}, ""},
	} {
		if err := refusal(usual(c.version, c.changes)); c.fix == "" {
			assert.NoError(t, err, c)
		} else {
			assert.ErrorContains(t, err, c.fix, c)
		}
	}
}
