package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/inkanstore/inkanstore/internal/run"
)

// server is what differs between servers.
type server struct {
	// snapshots is set if the default isolation level is above READ COMMITTED.
	snapshots bool
}

func readServer(ctx context.Context, c run.Conn) (limits run.Limits, _ error) {
	var version, encoding, clientEncoding string
	var standby, escapes bool
	var number int
	var s server
	var waitMillis sql.NullInt64
	_, err := c.Row(ctx, run.SQL("SELECT version(), current_setting('server_version_num')::int, current_setting('server_encoding'), "+
		"current_setting('client_encoding'), pg_is_in_recovery(), current_setting('bytea_output') = 'escape', "+
		"current_setting('default_transaction_isolation') IN ('repeatable read', 'serializable'), "+
		"(SELECT min(NULLIF(setting::bigint, 0)) FROM pg_settings WHERE name IN ('lock_timeout', 'statement_timeout'))"),
		&version, &number, &encoding, &clientEncoding, &standby, &escapes, &s.snapshots, &waitMillis)
	switch {
	case err != nil:
		return limits, err
	case !strings.HasPrefix(version, "PostgreSQL") || strings.Contains(version, "-YB-"):
		return limits, fmt.Errorf("inkanstore: the server is %.40q, whose row locks are not PostgreSQL's; use PostgreSQL 14 or later", version)
	case number < 14_00_00:
		return limits, fmt.Errorf("inkanstore: the server is %.40q; use PostgreSQL 14 or later", version)
	case standby: // its reads are old, and it does not show pollers the locks of open publishers
		return limits, errors.New("inkanstore: the server is a standby; register the plugin on the primary")
	case encoding == "UTF8" && clientEncoding != encoding:
		return limits, fmt.Errorf("inkanstore: client_encoding is %s, which would garble text; put client_encoding=UTF8 in the DSN", clientEncoding)
	case escapes: // pgx reads only the hex form, where it does not use the binary one
		if _, err := c.Row(ctx, run.SQL("SELECT 'key'::bytea"), new([]byte)); err != nil {
			return limits, fmt.Errorf("inkanstore: cannot read keys while bytea_output is escape; set it to hex: %w", err)
		}
	}
	// Both drivers have the server cancel a statement whose context has ended.
	limits = run.Limits{MaxPacket: 1 << 29, ASCII: encoding != "UTF8", LockWait: math.MaxInt64, Abandoned: 100 * time.Millisecond, Server: s}
	if waitMillis.Valid {
		limits.LockWait = time.Duration(waitMillis.Int64) * time.Millisecond
	}
	return limits, nil
}
