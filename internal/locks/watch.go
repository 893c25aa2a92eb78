package locks

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
)

const (
	// Polling slows as a wait goes on. The pause is 1/48 of the time since the lock
	// last changed hands: 4 ms after 200 ms. A hand-over is then never slow next to
	// the wait, and a long wait is cheap.
	pauseShare = 48
	restShare  = 8
	minPause   = 2 * time.Millisecond
	// maxWatch keeps a poll under the limits on a statement's parameters.
	maxWatch = 10_000
	// maxClaims is small because the server searches a list of them for each row.
	maxClaims = 128
)

// watch is hurry for a caller that does not hold m.mu.
func (m *Manager) watch() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hurry()
}

// hurry makes sure that the poller runs, and at the pace of the newest head.
func (m *Manager) hurry() {
	if m.polling {
		group.Nudge(m.wake)
	} else {
		m.polling = m.group.Go(m.pollLoop)
	}
}

func (m *Manager) pollLoop() {
	ctx := m.group.Context()
	for last, took := time.Now(), time.Duration(0); ctx.Err() == nil; {
		m.sendWithdrawals(ctx)
		pause, needed := m.pause()
		if !needed {
			return
		}
		// At least as long as the query took, so that many names cannot hog a connection.
		if left := max(pause, took) - time.Since(last); left > 0 {
			group.Sleep(ctx, left, m.wake)
			continue
		}
		began := time.Now()
		m.pollOnce(ctx)
		last, took = time.Now(), min(time.Since(began), m.poll)
	}
}

// pause returns the time between polls, or stops the poller if nobody waits.
func (m *Manager) pause() (pause time.Duration, needed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	pause, now := m.poll, time.Now()
	for _, ln := range m.lines {
		pause = min(pause, max(now.Sub(ln.since)/pauseShare, ln.rest, minPause))
	}
	m.polling = len(m.lines) > 0 || m.withdrawals != nil
	return pause, m.polling
}

// pollOnce reads every name that is waited for. It wakes the heads whose lock is
// free, and claims to be next where a head has waited longest.
func (m *Manager) pollOnce(ctx context.Context) {
	m.mu.Lock()
	names := slices.Collect(maps.Keys(m.lines))
	m.mu.Unlock()
	slices.Sort(names)
	rows := map[string]engine.LockRow{}
	for some := range slices.Chunk(names, maxWatch) {
		found, err := m.Watch(ctx, m.table.Background(), some)
		m.group.Report("wait", err)
		maps.Copy(rows, found)
	}

	var claims []engine.Claim
	m.mu.Lock()
	for _, name := range names {
		ln := m.lines[name]
		if ln == nil {
			continue
		}
		// With no row it is free. After an error, the head's own attempt finds out
		// whether the database is down.
		row, exists := rows[name]
		head, free, changedHands := ln.head(), row.FreeFor(m.id), ln.token != 0 && ln.token != row.Token
		if free || (head.curious && (changedHands || !row.Held())) {
			group.Nudge(head.try)
		}
		if ln.token, ln.rest = row.Token, 0; changedHands {
			ln.since = time.Now()
		}
		waited := time.Since(head.began)
		outranks := row.Next == 0 || (row.Next != m.id && waited > row.Waited+minPause)
		if !outranks && row.Next != m.id {
			// One that came a second after the next has about a second to go. The share
			// of its own wait spreads out a crowd that came all at once.
			ln.rest = max((row.Waited-waited)/2, waited/restShare)
		}
		// A lock that looks free is worth a claim only if it did so last time too.
		if exists && outranks && (!free || ln.lookedFree) {
			claims, ln.claiming = append(claims, engine.Claim{Name: name, Waited: waited}), true
		}
		ln.lookedFree = free
	}
	m.mu.Unlock()
	for some := range slices.Chunk(claims, maxClaims) {
		m.claim(ctx, some)
	}
}

// claim and sendWithdrawals run on the poller, so that they cannot overtake
// each other, and so that any number of waiters needs one connection.
func (m *Manager) claim(ctx context.Context, claims []engine.Claim) {
	// The grace covers this process's longest pause, and a slow statement.
	m.writeClaims(ctx, func(c run.Conn) error { return m.Claim(ctx, c, claims, m.id, 2*m.poll+100*time.Millisecond) })
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range claims {
		if ln := m.lines[c.Name]; ln != nil {
			ln.claims, ln.claiming = ln.claims+1, false
		}
	}
}

// writeClaims takes its connection as a renewal does, so that large writes cannot hold up the poller.
func (m *Manager) writeClaims(ctx context.Context, write func(run.Conn) error) {
	if c, err := m.table.Background().Reserve(ctx, run.Renewal); err == nil {
		defer c.Release()
		m.group.Report("claim", write(c))
	}
}

// withdrawals is the names whose claims the poller is yet to give up.
type withdrawals struct {
	names []string
	sent  chan struct{}
}

// withdraw returns a channel that is closed once that has been tried. If it
// fails, the claim lapses. The caller holds m.mu.
func (m *Manager) withdraw(name string) <-chan struct{} {
	if m.withdrawals == nil {
		m.withdrawals = &withdrawals{sent: make(chan struct{})}
	}
	m.withdrawals.names = append(m.withdrawals.names, name)
	m.hurry()
	return m.withdrawals.sent
}

func (m *Manager) sendWithdrawals(ctx context.Context) {
	m.mu.Lock()
	due := m.withdrawals
	m.withdrawals = nil
	m.mu.Unlock()
	if due == nil {
		return
	}
	defer close(due.sent)
	for names := range slices.Chunk(due.names, engine.MaxList) {
		m.writeClaims(ctx, func(c run.Conn) error { return m.Withdraw(ctx, c, names, m.id) })
	}
}
