package faults

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/faults/internal/dialect"
	"github.com/inkanstore/inkanstore/faults/internal/load"
	"github.com/inkanstore/inkanstore/faults/internal/local"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/internal/testproc"
)

// Where the holder pauses.
const beforeGuard, afterGuard = "before Guard", "after Guard"

// holderEntry is the id of the holder's entry in the journal.
const holderEntry = -1

// holder is a process that appends to the load's journal. At the place in
// args[1] it prints its token and waits for a line. Then it prints how its
// context, its transaction and its Unlock fared.
func holder(args []string) error {
	db, _, err := testdb.Connect(args[0])
	if err != nil {
		return err
	}
	for paused := false; !paused; { // a busy machine can cost it the lease on the way
		lease, err := inkanstore.From(db).WaitLock(context.Background(), load.JournalLock, inkanstore.LockTTL(load.TTL), inkanstore.LockRenew())
		if err != nil {
			return err
		}
		pause := func(place string) {
			if place == args[1] {
				paused = true
				fmt.Println(lease.Token())
				testproc.Next()
				fmt.Println(context.Cause(lease.Context()))
			}
		}
		written := db.Transaction(func(tx *gorm.DB) error {
			pause(beforeGuard)
			if err := lease.Guard(tx); err != nil {
				return err
			}
			entry, err := load.NextEntry(tx, holderEntry)
			if err != nil {
				return err
			}
			pause(afterGuard)
			return tx.Create(&entry).Error
		})
		if unlocked := lease.Unlock(context.Background()); paused {
			fmt.Printf("%v\n%v\n", written, unlocked)
		}
	}
	return nil
}

func TestHolderFaults(t *testing.T) { onEngines(t, testHolderFaults) }

func testHolderFaults(t *testing.T, d dialect.Dialect) {
	dsn := d.Database(t)
	lost := inkanstore.ErrLockLost.Error()
	underLoad(t, dsn, func(r rig) {
		db := r.Apps[0].DB

		t.Log("Stopped past its TTL: others go on, and it cannot commit over them.")
		child, token := startHolder(t, dsn, beforeGuard)
		child.Signal(syscall.SIGSTOP)
		awaitSuccessor(t, db, token)
		require.Equal(t, []string{lost, lost, lost}, resume(child))
		require.Zero(t, countEntries(t, db, "id = ?", holderEntry))

		t.Log("Killed in a guarded transaction: others go on.")
		child, token = startHolder(t, dsn, afterGuard)
		child.Kill()
		awaitSuccessor(t, db, token)
		require.Zero(t, countEntries(t, db, "id = ?", holderEntry))

		t.Log("Stopped past its TTL in a guarded transaction: others wait for its commit.")
		child, token = startHolder(t, dsn, afterGuard)
		child.Signal(syscall.SIGSTOP)
		local.Await(t, "the lease to expire", func() error {
			held, err := inkanstore.From(db).IsLocked(t.Context(), load.JournalLock)
			if held {
				return inkanstore.ErrLockTaken
			}
			return err
		})
		r.AwaitTurns()
		require.Zero(t, countEntries(t, db, "token > ?", token))
		require.Equal(t, []string{lost, "<nil>", lost}, resume(child))
		require.EqualValues(t, 1, countEntries(t, db, "id = ?", holderEntry))
	})
}

func startHolder(t *testing.T, dsn, place string) (*testproc.Child, uint64) {
	t.Helper()
	child := testproc.Start(t, "holder", dsn, place)
	token, err := strconv.ParseUint(child.Line(), 10, 64)
	require.NoError(t, err)
	return child, token
}

// resume lets a stopped holder finish, and returns what it prints.
func resume(child *testproc.Child) []string {
	child.Send("go on")
	child.Signal(syscall.SIGCONT)
	defer child.Wait()
	return []string{child.Line(), child.Line(), child.Line()}
}

func awaitSuccessor(t *testing.T, db *gorm.DB, token uint64) {
	t.Helper()
	local.Await(t, "a successor", func() error {
		if countEntries(t, db, "token > ?", token) == 0 {
			return errors.New("nobody has written with a higher token")
		}
		return nil
	})
}

func countEntries(t *testing.T, db *gorm.DB, condition string, arg any) (n int64) {
	t.Helper()
	require.NoError(t, db.Model(&load.Entry{}).Where(condition, arg).Count(&n).Error)
	return n
}
