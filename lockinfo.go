package inkanstore

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// LockInfo describes a lock that was held a moment ago.
type LockInfo struct {
	// Name is without its prefix or namespace.
	Name string
	// Holder is the host name and process id of the holder.
	Holder string
	// Description is from [LockDescription].
	Description string
	// Metadata is from [LockMetadata].
	Metadata json.RawMessage
	// Token is the lease's fencing token.
	Token uint64
	// TTL is the time that it has left unless it is renewed.
	TTL time.Duration
}

func lockInfo(name string, held engine.LockInfo) LockInfo {
	return LockInfo{Name: name, Holder: held.Holder, Description: held.Description, Metadata: held.Metadata, Token: held.Token, TTL: held.Left}
}

// IsLocked reports whether a lease held the lock a moment ago. To act on that,
// acquire the lock instead.
func (s *Store) IsLocked(ctx context.Context, name string) (bool, error) {
	_, held, err := s.InspectLock(ctx, name)
	return held, err
}

// InspectLock describes a lock, if it is held.
func (s *Store) InspectLock(ctx context.Context, name string) (info LockInfo, held bool, err error) {
	held, err = s.onLock(ctx, "inspect_lock", name, func(c run.Conn, stored string) (bool, error) {
		found, err := s.view().Core.Locks.Inspect(ctx, c, stored)
		if len(found) > 0 {
			info = lockInfo(name, found[0])
		}
		return len(found) > 0, err
	})
	return info, held, err
}

// ListLocks describes the held locks of this view, by name. A name that is too
// long to store is listed as its hash in a namespace, and not at all under a
// bare prefix.
func (s *Store) ListLocks(ctx context.Context) (list []LockInfo, err error) {
	_, err = s.do(ctx, "list_locks", core.LocksTable, func(c run.Conn) (bool, error) {
		from, to := s.view().Space.Range()
		found, err := s.view().Core.Locks.List(ctx, c, from, to)
		for _, held := range found {
			if name, ours := s.view().Space.Decode(held.Name); ours {
				list = append(list, lockInfo(name, held))
			}
		}
		return true, err
	})
	return list, err
}

// ForceUnlock frees a lock whoever holds it, and reports whether anybody did.
// A holder in another process goes on until its next renewal, Guard or Unlock.
// While a guarded transaction is open, it returns [ErrLockTaken].
func (s *Store) ForceUnlock(ctx context.Context, name string) (freed bool, err error) {
	return s.onLock(ctx, "force_unlock", name, func(c run.Conn, stored string) (bool, error) {
		if c.InTx() {
			return false, fmt.Errorf("%w: ForceUnlock would block the lock until the commit", ErrInTransaction)
		}
		return s.view().Core.Locks.Evict(ctx, c, stored)
	})
}

func (s *Store) onLock(ctx context.Context, operation, name string, fn func(run.Conn, string) (bool, error)) (bool, error) {
	return s.do(ctx, operation, core.LocksTable, func(c run.Conn) (bool, error) {
		stored, err := s.lockName(name)
		if err != nil {
			return false, err
		}
		return fn(c, stored)
	})
}
