package once

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/sched"
)

const (
	// maxLease is well within the day for which the sweep leaves a claim.
	maxLease = time.Hour
	// batchKeys keeps a batch brief next to a caller's patience.
	batchKeys = 128
)

// claim is the value of a row that marks its key as being loaded; see [engine.ClaimTTL].
//
// Others leave the load to its maker until the row has not been written for a
// lease. One of them then takes over, with the same id and the next turn. So
// while the id is there, nobody has invalidated the key since the first of these
// loads began, and any of them may store its result. Were it only the last, a
// load that always outlasts its claim would never be stored.
type claim struct {
	id    string
	turn  int
	lease time.Duration
}

const claimFormat = `"claim %26s %d %d"`

func newClaim(lease time.Duration) claim { return claim{id: rand.Text()[:26], lease: lease} }

// claimIn returns the claim that a row is, if it is one. A claim that states no
// lease is from a process that guards its load with a lock, and is given lease.
func claimIn(row engine.Entry, lease time.Duration) (c claim, ok bool) {
	if !row.Claimed() {
		return c, false
	}
	c.lease = lease
	_, _ = fmt.Sscanf(string(row.Value), claimFormat, &c.id, &c.turn, &c.lease) // as far as it goes
	return c, true
}

func (c claim) text() []byte { return fmt.Appendf(nil, `"claim %s %d %d"`, c.id, c.turn, c.lease) }

// stake returns the write that claims a key whose row was seen as that, and false
// if somebody else's claim stands.
func stake(key string, seen engine.Entry, lease time.Duration) (op engine.Op, ok bool) {
	op = engine.Op{Kind: engine.Stake, Key: key, TTL: engine.ClaimTTL}
	theirs, claimed := claimIn(seen, lease)
	mine := newClaim(lease)
	if claimed {
		if age := engine.ClaimTTL - seen.Left; age < theirs.lease {
			return op, false
		}
		op.Kind, mine.id, mine.turn = engine.Fill, theirs.id, theirs.turn+1
	}
	if op.Value = mine.text(); claimed || seen.Live() {
		op.Old = seen.Value
	}
	return op, true
}

// release returns the write that gives up a claim.
func release(key string, claim []byte) engine.Op {
	return engine.Op{Kind: engine.Fill, Key: key, Old: claim, Value: []byte("null"), TTL: engine.Expired}
}

// outcome is how a write went. It is late if its row was held, or time ran out.
type outcome struct {
	done, late bool
	err        error
}

// write sends ops, a batch at a time, and gives each batch patience unless that
// is 0. After one that fails as a whole, the rest fail with it.
func (m *Manager) write(ctx context.Context, c run.Conn, ops []engine.Op, patience time.Duration) []outcome {
	sizes := make([]engine.Change, len(ops))
	for i, op := range ops {
		sizes[i].Key, sizes[i].Value = op.Key, op.Value
	}
	outcomes := make([]outcome, 0, len(ops))
	note := func(done bool, err error) {
		late := err != nil && patience > 0 && ctx.Err() == nil && (errors.Is(err, context.DeadlineExceeded) || c.Class(err) == fault.Held)
		outcomes = append(outcomes, outcome{done && err == nil, late, err})
	}
	for some := range slices.Chunk(sizes, batchKeys) {
		for _, chunk := range engine.Chunks(some, c.MaxPacket) {
			batch, err := m.send(ctx, c, ops[len(outcomes):][:len(chunk)], patience)
			for err != nil {
				if note(false, err); len(outcomes) == len(ops) {
					return outcomes
				}
			}
			for _, op := range batch {
				note(op.Done, op.Err)
			}
		}
	}
	return outcomes
}

// send returns copies of ops, with their results. A lone op waits for a held row.
// Several do not, because they would hold the other rows meanwhile, and could
// deadlock with a transaction of the app's.
func (m *Manager) send(ctx context.Context, c run.Conn, ops []engine.Op, patience time.Duration) (batch []*engine.Op, err error) {
	if patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	copies := func() []*engine.Op {
		batch = make([]*engine.Op, len(ops))
		for i, op := range ops {
			batch[i] = &op
		}
		return batch
	}
	if len(ops) == 1 {
		_, err = m.KV.Write(ctx, c, copies()[0])
	} else {
		err = sched.Alone(ctx, c, run.WriteBatch, func(ctx context.Context, c run.Conn) error { return m.KV.Apply(ctx, c, copies()) })
	}
	if err != nil && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		err = errors.Join(err, ctx.Err())
	}
	return batch, err
}

// writeLater sends Fills in the background, for a caller that cannot wait for
// them. They are safe to repeat. If one never succeeds, its claim lapses.
func (m *Manager) writeLater(ops []engine.Op) {
	if len(ops) == 0 {
		return
	}
	m.Group.Go(func() {
		ctx, cancel := context.WithTimeout(m.Group.Context(), recordTimeout)
		defer cancel()
		for {
			var again []engine.Op
			for i, o := range m.write(ctx, m.Table.Background(), ops, recordTimeout) {
				if o.late {
					again = append(again, ops[i])
				}
			}
			if ops = again; len(ops) == 0 || !group.Sleep(ctx, m.Poll, nil) {
				return
			}
		}
	})
}

// renew keeps claims standing until stop is called. Unless the terms' Hold is 0,
// it lets them lapse after that time, and calls overdue once it has ceased.
func (m *Manager) renew(claims []engine.Op, terms Terms, overdue func()) (stop func()) {
	began, pause := time.Now(), terms.Lease/3
	ctx, cancel := context.WithCancel(context.Background())
	loop := func() {
		defer context.AfterFunc(m.Group.Context(), cancel)()
		for ctx.Err() == nil {
			if terms.Hold > 0 && time.Since(began)-pause+terms.Lease >= terms.Hold {
				overdue()
				return
			}
			// Not cut short by stop: that would cost a connection.
			outcomes := m.write(m.Group.Context(), m.Table.Background(), claims, max(pause, time.Second))
			if i := slices.IndexFunc(outcomes, func(o outcome) bool { return o.err != nil && !o.late }); i >= 0 {
				m.Group.Report("renew", outcomes[i].err)
			}
			group.Sleep(ctx, pause, nil)
		}
	}
	timer := time.AfterFunc(pause, func() { m.Group.Go(loop) }) // most loads are over by then
	return func() { timer.Stop(); cancel() }
}
