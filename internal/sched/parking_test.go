package sched_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/fault"
)

var errHeld = &mysql.MySQLError{Number: 1205}

// server answers a rig's statements. Until it is freed, it holds the keys that
// start with "held", and a statement that may wait for one takes a second.
type server struct {
	*rig
	freed   bool
	waiting map[*statement]time.Time
	applied map[*call]int
	// The statements so far, and the most that have waited at once.
	statements, mostWaiting int
}

func withServer(t *testing.T, test func(*testing.T, *server)) {
	withRig(t, writes, func(t *testing.T, r *rig) {
		test(t, &server{rig: r, waiting: map[*statement]time.Time{}, applied: map[*call]int{}})
	})
}

func (s *server) holds(c *call) bool { return !s.freed && strings.HasPrefix(c.key, "held") }

func (s *server) runFor(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(max(time.Millisecond, d/1000)) {
		for _, st := range s.news() {
			s.statements++
			s.waiting[st] = time.Now()
		}
		for st, since := range s.waiting {
			if st.ctx.Err() == nil && st.waits && slices.ContainsFunc(st.calls, s.holds) && time.Since(since) < time.Second {
				continue
			}
			if delete(s.waiting, st); st.ctx.Err() == nil {
				s.answer(st)
			}
		}
		s.mostWaiting = max(s.mostWaiting, len(s.waiting))
	}
}

func (s *server) answer(st *statement) {
	for _, c := range st.calls {
		if s.holds(c) {
			c.Err = errHeld
		} else {
			s.applied[c]++
		}
	}
	st.reply <- nil
}

func heldKeys(n int) []string {
	keys := numbered(n)
	for i := range keys {
		keys[i] = "held " + keys[i]
	}
	return keys
}

func TestHeldKeysHoldUpNoOtherAndEachCallIsAppliedOnce(t *testing.T) {
	for _, keys := range [][]string{heldKeys(300), slices.Repeat(heldKeys(1), 300)} {
		withServer(t, func(t *testing.T, s *server) {
			stuck := s.doAll(1, keys...)
			for range 10 {
				others := s.doAll(1, numbered(10)...)
				s.runFor(100 * time.Millisecond)
				for _, c := range others {
					require.NoError(t, c.result())
				}
			}
			require.ErrorIs(t, stuck[0].result(), errPending)
			s.freed = true
			s.runFor(time.Second)
			for _, c := range stuck {
				require.NoError(t, c.result())
				require.Equal(t, 1, s.applied[c])
			}
			require.LessOrEqual(t, s.mostWaiting, 4)
		})
	}
}

func TestALongWaitIsCheapAndEndsAsTheServersWould(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		stuck := s.doAll(1, heldKeys(maxKeys)...)
		s.runFor(lockWait - 10*time.Second)
		s.statements = 0
		s.runFor(9 * time.Second)
		require.Less(t, s.statements, 9*maxKeys, "under one a second for each key")
		for _, c := range stuck {
			require.ErrorIs(t, c.result(), errPending)
		}
		s.runFor(3 * time.Second)
		for _, c := range stuck {
			require.ErrorIs(t, c.result(), errHeld)
		}
	})
}

func TestACallThatLeavesAHeldKeyIsNeverApplied(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		stuck := s.doAll(1, heldKeys(20)...)
		s.runFor(2 * time.Second)
		for _, c := range stuck[1:] {
			c.cancel()
			require.ErrorIs(t, c.result(), context.Canceled)
		}
		s.freed = true
		s.runFor(time.Second)
		require.NoError(t, stuck[0].result())
		require.Equal(t, map[*call]int{stuck[0]: 1}, s.applied)
	})
}

func TestCloseEndsTheCallsOnHeldKeys(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		stuck := s.doAll(1, heldKeys(20)...)
		s.runFor(2 * time.Second)
		s.group.Close()
		for _, c := range stuck {
			require.ErrorIs(t, c.result(), fault.ErrClosed)
		}
	})
}
