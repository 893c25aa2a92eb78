package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/inkanstore/inkanstore/internal/run"
)

// Asking this way for a variable that a server lacks is no error.
const settings = "SHOW SESSION VARIABLES WHERE Variable_name IN ('version', 'autocommit', 'completion_type', " +
	"'transaction_isolation', 'tx_isolation', 'log_bin', 'sql_log_bin', 'binlog_format', 'sql_safe_updates', 'sql_select_limit', " +
	"'sql_mode', 'max_allowed_packet', 'innodb_lock_wait_timeout', 'innodb_snapshot_isolation', 'innodb_rollback_on_timeout')"

func readServer(ctx context.Context, c run.Conn) (run.Limits, error) {
	variables := map[string]string{}
	err := c.Each(ctx, run.SQL(settings), func(rows *sql.Rows) error {
		var name, value string
		err := rows.Scan(&name, &value)
		variables[name] = value
		return err
	})
	if err != nil {
		return run.Limits{}, err
	}
	isolation := "transaction_isolation"
	if variables[isolation] == "" {
		isolation = "tx_isolation"
	}
	_, snapshots := variables["innodb_snapshot_isolation"]
	mariaDB := strings.Contains(variables["version"], "MariaDB")
	packet, _ := strconv.Atoi(variables["max_allowed_packet"])
	wait, _ := strconv.Atoi(variables["innodb_lock_wait_timeout"])
	return run.Limits{
		MaxPacket: packet, LockWait: time.Duration(wait) * time.Second, Abandoned: time.Duration(wait) * time.Second,
		Server: server{
			scripts: scriptsFor[isolation], mariaDB: mariaDB, snapshots: snapshots,
			noWaitRollsBack: mariaDB && variables["innodb_rollback_on_timeout"] == "ON",
		},
	}, refusal(variables)
}

// refusal names the fix for a server on which results would be wrong.
func refusal(v map[string]string) error {
	var major, minor int
	_, _ = fmt.Sscanf(strings.TrimPrefix(v["version"], "5.5.5-"), "%d.%d", &major, &minor) // 0 is refused below
	mariaDB := strings.Contains(v["version"], "MariaDB")
	rows, _ := strconv.ParseUint(v["sql_select_limit"], 10, 64)
	for _, rule := range []struct {
		broken bool
		fix    string
	}{
		{strings.Contains(v["version"], "TiDB"), "TiDB has no shared row lock, so Guard would guard nothing; use MySQL or MariaDB"},
		{major < 8 || (mariaDB && major*100+minor < 1006), "the server is version " + v["version"] + ", which has no SKIP LOCKED; use MySQL 8 or MariaDB 10.6, or later"},
		{v["autocommit"] != "ON", "autocommit is off, so no write would ever commit; put autocommit=1 in the DSN"},
		{v["completion_type"] != "NO_CHAIN", "completion_type is " + v["completion_type"] + ", so a connection is not ready for a write after a commit; put completion_type=0 in the DSN"},
		{
			v["transaction_isolation"] == "READ-UNCOMMITTED" || v["tx_isolation"] == "READ-UNCOMMITTED",
			"the isolation level is READ UNCOMMITTED, so reads would see writes that roll back; use READ COMMITTED or above",
		},
		{
			v["log_bin"] == "ON" && v["sql_log_bin"] == "ON" && v["binlog_format"] == "STATEMENT",
			"binlog_format is STATEMENT, which cannot record the plugin's writes; set it to ROW or MIXED",
		},
		{mariaDB && v["sql_safe_updates"] == "ON", "sql_safe_updates is on, and MariaDB then refuses some of the plugin's writes; put sql_safe_updates=0 in the DSN"},
		{rows < math.MaxInt32, "sql_select_limit would cut reads short; put sql_select_limit=18446744073709551615 in the DSN"},
		{strings.Contains(v["sql_mode"], "EMPTY_STRING_IS_NULL"), "sql_mode has EMPTY_STRING_IS_NULL, so empty text cannot be stored; take that out in the DSN"},
	} {
		if rule.broken {
			return errors.New("inkanstore: " + rule.fix)
		}
	}
	return nil
}
