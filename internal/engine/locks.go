package engine

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/inkanstore/inkanstore/internal/keys"
	"github.com/inkanstore/inkanstore/internal/run"
)

// FloorName names the row that holds the floor, which is at least the token of
// every swept lock. It is in next_grace, which no index has, so that no guard
// can be in the way of raising it.
const FloorName = keys.Reserved + "floor"

// Locks is the table of locks.
//
// A new token is above the row's last, or for a new row above the floor, and is
// at least the clock in microseconds. That keeps tokens rising after somebody has
// deleted rows by hand.
type Locks interface {
	// Apply runs ops in one commit.
	Apply(ctx context.Context, c run.Conn, ops []*LockOp) error
	// Guard reports whether a token is current, and keeps it so until the
	// caller's transaction ends. Renewing and releasing must go on meanwhile.
	Guard(ctx context.Context, tx run.Conn, name string, token int64) (bool, error)
	// Watch returns the rows of names, without Guarded.
	Watch(ctx context.Context, c run.Conn, names []string) (map[string]LockRow, error)
	// Claim makes the claimant next for each name, unless another has waited
	// longer. A claim lapses grace after the lock comes free, so a dead waiter
	// needs no clean-up and a live one no renewal.
	Claim(ctx context.Context, c run.Conn, claims []Claim, claimant int64, grace time.Duration) error
	// Withdraw gives up claims.
	Withdraw(ctx context.Context, c run.Conn, names []string, claimant int64) error
	// List returns the held locks with from <= name < to, in order.
	List(ctx context.Context, c run.Conn, from, to string) ([]LockInfo, error)
	// Sweep deletes about limit rows of free locks at most, and waits for none.
	Sweep(ctx context.Context, c run.Conn, limit int64) (deleted int64, err error)
	// Age moves every expiry back, as if d had passed.
	Age(ctx context.Context, c run.Conn, d time.Duration) error
	// WriteSQL is what logs and traces show for an op.
	WriteSQL(*LockOp) string
}

// LockKind is what a LockOp does.
type LockKind int

// The kinds of LockOp.
const (
	// Acquire takes a lock that is free for the Claimant, and not guarded.
	Acquire LockKind = iota
	// Renew makes the Owner's lock last at least TTL more.
	Renew
	// Release frees the Owner's lock.
	Release
	// Evict frees anybody's lock unless it is guarded, and retires its token.
	Evict
)

// LockOp is a write to one lock.
type LockOp struct {
	Outcome
	Kind LockKind
	Name string
	// Owner is random for each attempt, so that a caller can release a lock whose
	// token it never heard.
	Owner int64
	// Claimant is the plugin, if it may use its claim to be next; else 0.
	Claimant int64
	// Waits is set if the caller tries again when the lock is taken.
	Waits               bool
	TTL                 time.Duration
	Holder, Description string
	Metadata            []byte

	// Done says whether the op had its effect, and Guarded that a guard was in the way.
	Done, Guarded bool
	// Token is the new token, after Acquire and Evict.
	Token int64
}

// LockRow is a lock's row.
type LockRow struct {
	Token, Owner int64
	// Left is the time until the lease ends, and negative after that or a release.
	Left time.Duration
	// Next is the plugin that has claimed the lock, or 0. It has waited for Waited,
	// and the lock is kept for it for Grace.
	Next          int64
	Waited, Grace time.Duration
	// Clock is the database's, in microseconds.
	Clock   int64
	Guarded bool
}

// Held reports whether a lease has the lock.
func (r LockRow) Held() bool { return r.Owner != 0 && r.Left > 0 }

// FreeFor reports whether the lock is neither held nor kept for somebody else.
func (r LockRow) FreeFor(claimant int64) bool {
	return !r.Held() && (r.Next == 0 || r.Next == claimant || r.Left+r.Grace <= 0)
}

// ScanLocks runs a read of a name and then each field of LockRow, into rows.
// Durations are in microseconds.
func ScanLocks(ctx context.Context, c run.Conn, st run.Stmt, rows map[string]LockRow) error {
	return c.Each(ctx, st, func(found *sql.Rows) error {
		var name string
		var r LockRow
		err := found.Scan(&name, &r.Token, &r.Owner, &r.Left, &r.Next, &r.Waited, &r.Grace, &r.Clock, &r.Guarded)
		r.Left, r.Waited, r.Grace = r.Left*time.Microsecond, r.Waited*time.Microsecond, r.Grace*time.Microsecond
		rows[name] = r
		return err
	})
}

// LockChange is what to write to a lock's row.
type LockChange struct {
	Name         string
	Token, Owner int64
	// TTL is from now, and 0 for a release.
	TTL time.Duration
	// By is the op that acquired it, whose notes replace the row's and which wipes
	// the claim. It is nil if the row keeps both.
	By *LockOp
	// New is set if the name had no row.
	New bool
}

// LockNames returns the sorted names of ops.
func LockNames(ops []*LockOp) []string {
	names := make([]string, len(ops))
	for i, op := range ops {
		names[i] = op.Name
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// NeedsFloor reports whether DecideLocks may have to create a row.
func NeedsFloor(ops []*LockOp, rows map[string]LockRow) bool {
	return slices.ContainsFunc(ops, func(op *LockOp) bool {
		_, exists := rows[op.Name]
		return !exists && op.Kind == Acquire && op.Err == nil
	})
}

// DecideLocks is [Decide] for locks. A name without a row gets firstToken.
func DecideLocks(ops []*LockOp, rows map[string]LockRow, firstToken int64) (changes []LockChange) {
	for _, ops := range ByKey(ops, func(op *LockOp) string { return op.Name }) {
		name := ops[0].Name
		row, exists := rows[name]
		if !exists {
			row.Clock = firstToken
		}
		change, changed := LockChange{Name: name, New: !exists}, false
		for _, op := range ops {
			if op.Done = row.apply(op); op.Done && op.Kind == Acquire {
				change.By = op
			}
			changed = changed || op.Done
		}
		if change.Token, change.Owner, change.TTL = row.Token, row.Owner, row.Left; changed {
			changes = append(changes, change)
		}
	}
	return changes
}

func (r *LockRow) apply(op *LockOp) (done bool) {
	mine, newToken := r.Held() && r.Owner == op.Owner, max(r.Token+1, r.Clock)
	op.Guarded = false
	switch {
	case op.Kind == Acquire && r.FreeFor(op.Claimant) && !r.Guarded:
		r.Token, r.Owner, r.Left, r.Next = newToken, op.Owner, op.TTL, 0
	case op.Kind == Renew && mine:
		r.Left = max(r.Left, op.TTL)
	case op.Kind == Release && mine:
		r.Owner, r.Left = 0, 0
	case op.Kind == Evict && r.Held() && !r.Guarded:
		r.Token, r.Owner, r.Left = newToken, 0, 0
	default:
		op.Guarded = r.Guarded && r.Held()
		return false
	}
	op.Token = r.Token
	return true
}

// Claim is how long a plugin has waited for a name.
type Claim struct {
	Name   string
	Waited time.Duration
}

// LockInfo is a held lock.
type LockInfo struct {
	Name, Holder, Description string
	Metadata                  []byte
	Token                     uint64
	Left                      time.Duration
}

// ScanLockInfo runs a read of name, token, holder, description, metadata and
// microseconds left.
func ScanLockInfo(ctx context.Context, c run.Conn, st run.Stmt) ([]LockInfo, error) {
	return run.Collect(ctx, c, st, func(rows *sql.Rows, info *LockInfo) error {
		var description []byte // some drivers give an empty blob as NULL
		err := rows.Scan(&info.Name, &info.Token, &info.Holder, &description, &info.Metadata, &info.Left)
		info.Description, info.Left = string(description), info.Left*time.Microsecond
		return err
	})
}
