package inkanstoretest

import (
	"database/sql/driver"

	"github.com/inkanstore/inkanstore"
)

// FirstToken is the fencing token of a mock's first lease. Each that is
// expected after it has the next.
const FirstToken = 101

// Attempt is how an attempt to acquire a lock ends.
type Attempt int

const (
	// Acquired gives a lease.
	Acquired Attempt = iota
	// Taken makes Lock and WithLock return [inkanstore.ErrLockTaken].
	Taken
	// TimedOut makes the calls that wait return [inkanstore.ErrTimeout], at once.
	TimedOut
)

// Hold is whether a lease still has its lock.
type Hold int

const (
	// Held makes the call succeed.
	Held Hold = iota
	// Lost makes it return [inkanstore.ErrLockLost], and ends the lease's context.
	// After that only Unlock reaches the database, and needs an expectation.
	Lost
)

// ExpectLock expects Lock or WaitLock. WithLock and WithWaitLock are this, then
// whatever their function does, then [Mock.ExpectUnlock].
func (m *Mock) ExpectLock(name string, attempt Attempt) *Call {
	m.t.Helper()
	return m.write("lock", m.tokenIf(attempt == Acquired), m.stored(name), anyValue, anyTTL)
}

// ExpectGuard expects a lease's Guard.
func (m *Mock) ExpectGuard(name string, hold Hold) *Call {
	m.t.Helper()
	return m.write("guard", oneIf(hold == Held), m.stored(name))
}

// ExpectExtend expects a lease's Extend.
func (m *Mock) ExpectExtend(name string, hold Hold) *Call {
	m.t.Helper()
	return m.write("renew", oneIf(hold == Held), m.stored(name), anyTTL)
}

// ExpectUnlock expects a lease's Unlock.
func (m *Mock) ExpectUnlock(name string, hold Hold) *Call {
	m.t.Helper()
	return m.write("unlock", oneIf(hold == Held), m.stored(name))
}

// ExpectForceUnlock expects a ForceUnlock that returns freed.
func (m *Mock) ExpectForceUnlock(name string, freed bool) *Call {
	m.t.Helper()
	return m.write("force unlock", m.tokenIf(freed), m.stored(name))
}

// ExpectInspectLock expects an IsLocked or InspectLock that finds info, whatever
// its Name, or that finds the lock free if info is nil.
func (m *Mock) ExpectInspectLock(name string, info *inkanstore.LockInfo) *Call {
	m.t.Helper()
	only := []any{m.stored(name), m.stored(name) + "\x00"}
	if info == nil {
		return m.read("list locks", only)
	}
	return m.read("list locks", only, m.infoRow(name, *info))
}

// ExpectListLocks expects a ListLocks that returns held.
func (m *Mock) ExpectListLocks(held ...inkanstore.LockInfo) *Call {
	m.t.Helper()
	rows := make([][]driver.Value, len(held))
	for i, info := range held {
		rows[i] = m.infoRow(info.Name, info)
	}
	from, to := m.space.Range()
	return m.read("list locks", []any{from, to}, rows...)
}

// tokenIf is the result of a write that does or does not hand out the next token.
func (m *Mock) tokenIf(done bool) int64 {
	m.token += oneIf(done)
	return m.token * oneIf(done)
}

func (m *Mock) infoRow(name string, info inkanstore.LockInfo) []driver.Value {
	m.t.Helper()
	metadata := m.encode(info.Metadata)
	return []driver.Value{m.stored(name), info.Token, info.Holder, info.Description, metadata, info.TTL.Microseconds()}
}
