package inkanstoretest

import "github.com/inkanstore/inkanstore/internal/once"

// Body stands for the function that the app gives to a call. It states what
// that function does to the database, and returns an error if the function
// will. A nil Body does nothing and succeeds.
type Body func() error

func (b Body) succeeds() bool { return b == nil || b() == nil }

// ExpectLockedTransaction expects a LockedTransaction that acquires its lock,
// and commits unless fn returns an error. It returns the acquisition's Call, for
// WithTTL and WithValue.
//
// It is short for ExpectLock, ExpectBegin, ExpectGuard, fn, ExpectCommit or
// ExpectRollback, and ExpectUnlock. To make one of those fail, spell them out.
func (m *Mock) ExpectLockedTransaction(name string, fn Body) *Call {
	m.t.Helper()
	lock := m.ExpectLock(name, Acquired)
	m.ExpectBegin()
	m.ExpectGuard(name, Held)
	if fn.succeeds() {
		m.ExpectCommit()
	} else {
		m.ExpectRollback()
	}
	m.ExpectUnlock(name, Held)
	lock.fail = m.refuseError("use ExpectLock alone")
	return lock
}

// ExpectRemember expects a Remember that misses, computes, and stores the result
// unless compute returns an error. It returns the Call that stores. A Remember
// that finds its key, or fails to read it, is [Mock.ExpectGet].
func (m *Mock) ExpectRemember(key string, compute Body) *Call {
	m.t.Helper()
	return m.after(m.ExpectGet(key, Missing), compute, func() *Call { return m.ExpectSet(key) })
}

// ExpectRunOnce expects a RunOnce that runs fn, and records that unless fn
// returns an error. It returns the Call that records, whose TTL is the period.
func (m *Mock) ExpectRunOnce(key string, fn Body) *Call {
	m.t.Helper()
	done, last := once.Records(m.space, key)
	locks, name := m.in(m.space.Private("run_once")), "."+key
	// The plugin looks for a result before it waits, before it tries the lock, and when it has it.
	m.expectRecords(key, Missing)
	m.expectRecords(key, Missing)
	locks.ExpectLock(name, Acquired)
	defer locks.ExpectUnlock(name, Held)
	return m.after(m.expectRecords(key, Missing), fn, func() *Call {
		if last < done {
			return m.write("set", 1, last, anything, anything, done, anyValue, anyPeriod)
		}
		return m.write("set", 1, done, anyValue, anyPeriod, last, anything, anything)
	})
}

// ExpectRunOnceSkipped expects a RunOnce that finds the work done.
func (m *Mock) ExpectRunOnceSkipped(key string) *Call {
	m.t.Helper()
	return m.expectRecords(key, true)
}

// expectRecords expects RunOnce to look at what has been done.
func (m *Mock) expectRecords(key string, found any) *Call {
	m.t.Helper()
	done, last := once.Records(m.space, key)
	return m.expectEntries("get many", map[string]any{done: found, last: Missing})
}

// after expects fn to follow a miss, and then store, unless fn fails.
func (m *Mock) after(miss *Call, fn Body, store func() *Call) *Call {
	m.t.Helper()
	if fn.succeeds() {
		return store()
	}
	miss.fail = m.refuseError("the function's error is the call's")
	return miss
}

// refuseError is for a Call whose failure would leave later expectations unmet.
func (m *Mock) refuseError(advice string) func(error) {
	return func(error) {
		m.t.Helper()
		m.t.Fatalf("inkanstoretest: WillReturnError does not apply here: %s", advice)
	}
}
