// Package mock is the engine that package inkanstoretest puts on go-sqlmock. It
// sends each call as one statement, whose text is only the call's name. What the
// plugin does unasked succeeds without a statement.
package mock

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/schema"
)

// SQL is the text of a statement. It has no character that a regular expression
// treats specially, so it suits any query matcher.
func SQL(name string) string { return "inkanstore " + name + ";" }

var errNeedsDatabase = fmt.Errorf("inkanstore: %w: a mock cannot be polled or swept; test Subscribe, Listen and Sweep on SQLite", errors.ErrUnsupported)

// Engine implements [engine.Engine]. The engine inside it sorts the errors that
// it is given, and writes the SQL in the app's own queries of the models.
type Engine struct{ engine.Engine }

// Traits implements [run.Dialect].
func (Engine) Traits() run.Traits { return run.Traits{OneConnection: true} }

// Identity implements [run.Dialect].
func (Engine) Identity() string { return "" }

// SetUp implements [engine.Engine].
func (Engine) SetUp(context.Context, run.Conn, *schema.Table, bool) (run.Limits, error) {
	return run.Limits{MaxPacket: math.MaxInt}, nil
}

// Store implements [engine.Engine].
func (Engine) Store(string) engine.Store { return store{} }

// Locks implements [engine.Engine].
func (Engine) Locks(string) engine.Locks { return locks{} }

// Events implements [engine.Engine].
func (Engine) Events(string) engine.Events { return events{} }

// write sends a statement whose result is its insert id.
func write(ctx context.Context, c run.Conn, name string, args ...any) (int64, error) {
	result, err := c.Exec(ctx, run.SQL(SQL(name), args...))
	return result.InsertID, err
}

type upkeep struct{}

func (upkeep) Sweep(context.Context, run.Conn, int64) (int64, error) { return 0, errNeedsDatabase }
func (upkeep) Age(context.Context, run.Conn, time.Duration) error    { return errNeedsDatabase }

type store struct{ upkeep }

var (
	readNames  = map[engine.ReadKind]string{engine.Get: "get", engine.Peek: "get", engine.GetMany: "get many", engine.TTL: "ttl"}
	writeNames = map[engine.Kind]string{
		engine.Set: "set", engine.Fill: "set", engine.Add: "add", engine.Replace: "replace", engine.Expire: "expire",
		engine.Increment: "increment", engine.Delete: "delete", engine.DeleteIf: "take",
		engine.IncrementIf: "increment if", engine.Meter: "meter",
	}
	lockNames = map[engine.LockKind]string{engine.Acquire: "lock", engine.Renew: "renew", engine.Release: "unlock", engine.Evict: "force unlock"}
)

func (store) ReadSQL(r *engine.Read) string { return SQL(readNames[r.Kind]) }
func (store) WriteSQL(op *engine.Op) string { return SQL(writeNames[op.Kind]) }

func (s store) Get(ctx context.Context, c run.Conn, reads []*engine.Read, _ int) error {
	for _, r := range reads {
		r.Err = engine.GetEach(ctx, c, []*engine.Read{r}, 0, func(keys []string, _ int) run.Stmt { return run.SQL(s.ReadSQL(r), engine.Args(keys)...) })
	}
	return nil
}

func (store) Apply(ctx context.Context, c run.Conn, ops []*engine.Op) error {
	for _, op := range ops {
		args := []any{op.Key}
		switch {
		case op.TTL < 0 || op.Kind == engine.Void: // a claim
			op.Done = true
			continue
		case op.Kind == engine.IncrementIf || op.Kind == engine.Meter:
			st := run.SQL(SQL(writeNames[op.Kind]), op.Key, op.By, engine.Micros(op.TTL))
			st.Writes = true
			_, op.Err = c.Row(ctx, st, &op.Done, &op.Found, &op.Count)
			continue
		case op.Kind == engine.Increment:
			args = append(args, op.By, engine.Micros(op.TTL))
		case op.Kind == engine.Expire:
			args = append(args, engine.Micros(op.TTL))
		case op.Value != nil:
			args = append(args, op.Value, engine.Micros(op.TTL))
		}
		op.Count, op.Err = write(ctx, c, writeNames[op.Kind], args...)
		op.Done = op.Count != 0
	}
	return nil
}

func (store) SetAll(ctx context.Context, c run.Conn, rows []engine.Change) error {
	name, args := "set", []any(nil)
	for _, row := range rows {
		if args = append(args, row.Key); row.TTL < 0 { // how a cache deletes in a transaction
			name = "delete"
		} else {
			args = append(args, row.Value, engine.Micros(row.TTL))
		}
	}
	_, err := write(ctx, c, name, args...)
	return err
}

func (store) DeleteAll(ctx context.Context, c run.Conn, keys []string) error {
	_, err := write(ctx, c, "delete", engine.Args(keys)...)
	return err
}

func (s store) Update(ctx context.Context, c run.Conn, key string, decide func(engine.Entry) *engine.Change) error {
	rows := map[string]engine.Entry{}
	err := engine.ScanEntries(ctx, c, run.SQL(SQL("get"), key), rows)
	if err != nil {
		return err
	}
	switch change := decide(rows[key]); {
	case change == nil:
	case change.Remove:
		_, err = write(ctx, c, "take", key)
	case change.KeepTTL:
		_, err = write(ctx, c, "rewrite", key, change.Value)
	default:
		err = s.SetAll(ctx, c, []engine.Change{*change})
	}
	return err
}

func (store) Keys(ctx context.Context, c run.Conn, from, to string) ([]string, error) {
	return run.Column[string](ctx, c, run.SQL(SQL("keys"), from, to))
}

func (store) List(ctx context.Context, c run.Conn, from, to string, _ bool) ([]engine.Pair, error) {
	return engine.ScanPairs(ctx, c, run.SQL(SQL("list keys"), from, to))
}

type locks struct{ upkeep }

func (locks) WriteSQL(op *engine.LockOp) string { return SQL(lockNames[op.Kind]) }

func (locks) Apply(ctx context.Context, c run.Conn, ops []*engine.LockOp) error {
	for _, op := range ops {
		args := []any{op.Name}
		switch {
		case c.Background():
			op.Done = true
			continue
		case op.Kind == engine.Acquire:
			args = append(args, op.Metadata, engine.Micros(op.TTL))
		case op.Kind == engine.Renew:
			args = append(args, engine.Micros(op.TTL))
		}
		op.Token, op.Err = write(ctx, c, lockNames[op.Kind], args...)
		if op.Done = op.Token != 0; op.Waits && !op.Done && op.Err == nil {
			op.Err = fmt.Errorf("%w: %w", fault.ErrTimeout, context.DeadlineExceeded) // nobody frees a mock's lock
		}
	}
	return nil
}

func (locks) Guard(ctx context.Context, tx run.Conn, name string, _ int64) (bool, error) {
	held, err := write(ctx, tx, "guard", name)
	return held != 0, err
}

func (locks) List(ctx context.Context, c run.Conn, from, to string) ([]engine.LockInfo, error) {
	return engine.ScanLockInfo(ctx, c, run.SQL(SQL("list locks"), from, to))
}

// Watch finds every lock free, which sends each waiter in this process to try.
func (locks) Watch(context.Context, run.Conn, []string) (map[string]engine.LockRow, error) {
	return map[string]engine.LockRow{}, nil
}

func (locks) Claim(context.Context, run.Conn, []engine.Claim, int64, time.Duration) error { return nil }
func (locks) Withdraw(context.Context, run.Conn, []string, int64) error                   { return nil }

// events fails the first step of a poll and of a sweep, so the later ones are never reached.
type events struct{ engine.Events }

func (events) AppendSQL() string { return SQL("publish") }

func (events) Append(ctx context.Context, c run.Conn, messages []*engine.Message) error {
	for _, m := range messages {
		_, m.Err = write(ctx, c, "publish", m.Channel, m.Body)
	}
	return nil
}

func (events) Heads(context.Context, run.Conn, []engine.Span, int64, int64) ([]engine.Head, error) {
	return nil, errNeedsDatabase
}

func (events) SweepOlder(context.Context, run.Conn, time.Duration, int64) (int64, error) {
	return 0, errNeedsDatabase
}
