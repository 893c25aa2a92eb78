package load

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
)

// JournalLock is the lock that guards the journal.
const JournalLock = "journal"

// Entry is a row of the journal, a table of the app's. Nothing but the lock
// keeps two transactions from taking the same Position.
type Entry struct {
	ID       int64 `gorm:"primaryKey;autoIncrement:false"`
	Position int64 `gorm:"index"`
	Token    uint64
}

// NextEntry reads, without locking, what the journal's next entry would be.
func NextEntry(tx *gorm.DB, id int64) (Entry, error) {
	entry := Entry{ID: id}
	err := tx.Raw("SELECT (SELECT COALESCE(MAX(position), 0) + 1 FROM entries), COALESCE((SELECT token FROM inkan_locks WHERE lock_name = ?), 0)",
		stored(JournalLock)).Row().Scan(&entry.Position, &entry.Token)
	return entry, err
}

// journal is guarded transactions that each read the journal, pause, and append
// to it. They also publish, which makes for messages that commit late.
type journal struct {
	messages *messages
	outcomes sync.Map // by entry id
}

func (j *journal) turn(app *App, random *rand.Rand) {
	pause := time.Duration(random.Int64N(int64(50 * time.Millisecond)))
	j.messages.send(publisher{app, -1}, func(id int64) error {
		err := app.call(opGuarded, func(ctx context.Context) error {
			return app.Store.LockedTransaction(ctx, JournalLock, func(tx *gorm.DB) error {
				var entry Entry
				if err := within(ctx, func() (err error) { entry, err = NextEntry(tx, id); return err }); err != nil {
					return err
				}
				if err := inkanstore.From(tx).Publish(ctx, channel, id); err != nil {
					return err
				}
				time.Sleep(pause)
				return within(ctx, func() error { return tx.Create(&entry).Error })
			}, inkanstore.LockTTL(TTL))
		})
		j.outcomes.Store(id, outcomeOf(err))
		return err
	})
}

// within holds one of the app's own statements to a deadline, which lib/pq does not.
func within(ctx context.Context, statement func() error) error {
	done := make(chan error, 1)
	go func() { done <- statement() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (j *journal) check(t testing.TB, db *gorm.DB) (err error) {
	var entries []Entry
	require.NoError(t, db.Order("position").Find(&entries).Error)
	written := map[int64]int{}
	var last Entry
	for _, entry := range entries {
		if entry.Position != last.Position+1 || entry.Token <= last.Token {
			return fmt.Errorf("%+v follows %+v", entry, last)
		}
		last = entry
		written[entry.ID]++
	}
	for id, o := range j.outcomes.Range {
		if n := written[id.(int64)]; !o.(outcome).allows(n) {
			return fmt.Errorf("entry %d was %s, and is there %d times", id, o, n)
		}
	}
	return nil
}
