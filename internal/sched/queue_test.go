package sched_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/sched"
)

func TestALoneCallerWaitsForNothing(t *testing.T) {
	withRig(t, writes, func(t *testing.T, r *rig) {
		for range 100 {
			c := r.do("k", 1)
			r.only().reply <- mysql.ErrPktSync
			require.ErrorIs(t, c.result(), mysql.ErrPktSync)
		}
	})
}

func TestCallsThatQueuedShareOneStatement(t *testing.T) {
	for _, use := range []run.Use{reads, writes} {
		withRig(t, use, func(t *testing.T, r *rig) {
			running := r.jam()
			calls := r.doAll(1, "c", "a", "b", "a")
			for _, st := range running {
				st.reply <- nil
			}
			st := r.only()
			require.ElementsMatch(t, calls, st.calls)
			require.Less(t, slices.Index(st.calls, calls[1]), slices.Index(st.calls, calls[3]), "one key's calls keep their order")
			for _, call := range calls {
				require.ErrorIs(t, call.result(), errPending, "not before the reply")
			}
			st.reply <- nil
			for _, call := range calls {
				require.NoError(t, call.result())
			}
		})
	}
}

func TestAReadNeverJoinsAStatementThatBeganBeforeIt(t *testing.T) {
	withRig(t, reads, func(t *testing.T, r *rig) {
		running := r.jam()
		late := r.do(running[0].calls[0].key, 0)
		later := r.drain(running, succeed)
		require.Len(t, later, 1)
		require.Equal(t, []*call{late}, later[0].calls)
	})
}

// behind has n writes queue behind one to the same key, and returns that one's statement.
func (r *rig) behind(n int) (*statement, []*call) {
	r.do("hot", 1)
	first := r.only()
	calls := r.doAll(1, slices.Repeat([]string{"hot"}, n)...)
	require.Empty(r.t, r.news())
	return first, calls
}

func TestACallCancelledInTheQueueIsNeverSent(t *testing.T) {
	withRig(t, writes, func(t *testing.T, r *rig) {
		first, calls := r.behind(3)
		calls[0].cancel()
		require.Equal(t, context.Canceled, calls[0].result(), "and its outcome is known")
		first.reply <- nil
		require.Equal(t, calls[1:], r.only().calls)
	})
}

func TestACallCancelledOnItsWayFailsAlone(t *testing.T) {
	withRig(t, writes, func(t *testing.T, r *rig) {
		first, calls := r.behind(2)
		first.reply <- nil
		st := r.only()
		calls[0].cancel()
		err := calls[0].result()
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, fault.ErrOutcomeUnknown)
		require.NoError(t, st.ctx.Err())
		st.reply <- nil
		require.NoError(t, calls[1].result())
	})
}

func TestAStatementIsCancelledOnceAllItsCallersHaveLeft(t *testing.T) {
	withRig(t, writes, func(t *testing.T, r *rig) {
		first, calls := r.behind(2)
		first.reply <- nil
		st := r.only()
		calls[0].cancel()
		calls[1].cancel()
		synctest.Wait()
		require.Error(t, st.ctx.Err())
	})
}

func TestOneBadCallFailsAlone(t *testing.T) {
	refusal := &mysql.MySQLError{Number: 1690}
	for _, keys := range [][]string{numbered(20), slices.Repeat([]string{"hot"}, 20)} {
		withRig(t, writes, func(t *testing.T, r *rig) {
			running := r.jam()
			calls := r.doAll(1, keys...)
			bad, applied := calls[13], map[*call]int{}
			r.drain(running, func(st *statement) error {
				if slices.Contains(st.calls, bad) {
					return refusal
				}
				for _, c := range st.calls {
					applied[c]++
				}
				return nil
			})
			require.ErrorIs(t, bad.result(), refusal)
			for _, c := range slices.Delete(calls, 13, 14) {
				require.NoError(t, c.result())
				require.Equal(t, 1, applied[c])
			}
		})
	}
}

func TestAFailureThatNoOneCallCausedIsNotSentAgain(t *testing.T) {
	for _, failure := range []error{
		fault.Unknown(mysql.ErrInvalidConn),
		&mysql.MySQLError{Number: 1290}, // read-only
	} {
		withRig(t, writes, func(t *testing.T, r *rig) {
			first, calls := r.behind(2)
			first.reply <- nil
			r.only().reply <- failure
			require.Empty(t, r.news())
			for _, c := range calls {
				require.ErrorIs(t, c.result(), failure)
			}
		})
	}
}

func TestStatementsThatStallHoldUpLaterCallsOnlyBriefly(t *testing.T) {
	withRig(t, writes, func(t *testing.T, r *rig) {
		stalled := r.jam()
		later := r.doAll(1, stalled[0].calls[0].key, "other")
		require.Empty(t, r.news())
		time.Sleep(100 * time.Millisecond)
		require.ElementsMatch(t, later, r.only().calls)
	})
}

func TestStalledStatementsTakeFewConnections(t *testing.T) {
	withRig(t, writes, func(t *testing.T, r *rig) {
		for _, key := range numbered(100) {
			r.do(key, 1)
			time.Sleep(100 * time.Millisecond)
		}
		require.Less(t, len(r.news()), run.MaxConnections)
		_, spare := r.conn.TryReserve(run.Renewal)
		require.True(t, spare)
	})
}

func TestABusyKeyStarvesNoOther(t *testing.T) {
	withRig(t, writes, func(t *testing.T, r *rig) {
		running := r.jam()
		r.doAll(sched.MaxItem, slices.Repeat([]string{"busy"}, 200)...)
		other := r.do("other", sched.MaxItem)
		sent := r.drain(running, succeed)
		require.Less(t, slices.IndexFunc(sent, func(st *statement) bool { return slices.Contains(st.calls, other) }), 2)
	})
}

func TestALargeCallGoesAloneAndAtOnce(t *testing.T) {
	withRig(t, writes, func(t *testing.T, r *rig) {
		r.jam()
		large := r.do("k", sched.MaxItem+1)
		require.Equal(t, []*call{large}, r.only().calls)
	})
}

func TestBatchesAreBounded(t *testing.T) {
	for _, c := range []struct {
		keys       []string
		size, most int
	}{
		{numbered(300), 1, maxKeys},
		{numbered(300), sched.MaxItem, (1 << 20) / sched.MaxItem},
		{slices.Repeat([]string{"hot"}, 1500), 0, 1024},
	} {
		withRig(t, writes, func(t *testing.T, r *rig) {
			running := r.jam()
			calls := r.doAll(c.size, c.keys...)
			sent := 0
			for _, st := range r.drain(running, succeed) {
				require.LessOrEqual(t, len(st.calls), c.most)
				sent += len(st.calls)
			}
			require.Equal(t, len(calls), sent)
			for _, call := range calls {
				require.NoError(t, call.result())
			}
		})
	}
}

func TestCloseEndsTheCallsThatQueue(t *testing.T) {
	withRig(t, writes, func(t *testing.T, r *rig) {
		_, calls := r.behind(2)
		r.group.Close()
		time.Sleep(100 * time.Millisecond)
		require.Empty(t, r.news())
		for _, c := range calls {
			require.Equal(t, fault.ErrClosed, c.result())
		}
	})
}
