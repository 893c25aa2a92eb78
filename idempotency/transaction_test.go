package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/idempotency"
	"github.com/inkanstore/inkanstore/inkanstoretest"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/internal/testproc"
)

// payment has no unique key, so only Transaction stands between it and a duplicate.
type payment struct {
	ID  int64
	Ref string
}

func order(key string) idempotency.Request {
	return idempotency.Request{Caller: "alice", Key: key, Payload: []byte("10 EUR")}
}

// pay writes a payment, and calls then before the commit.
func (p *process) pay(ctx context.Context, req idempotency.Request, then func() error) (payment, bool, error) {
	return idempotency.Transaction(ctx, p.keys, p.db, req, func(tx *gorm.DB) (payment, error) {
		row := payment{Ref: req.Key}
		if err := tx.Create(&row).Error; err != nil {
			return row, err
		}
		return row, then()
	})
}

func succeed() error { return nil }

func startPaying(t *testing.T, dsn string) *process {
	p := start(t, dsn)
	require.NoError(t, p.db.AutoMigrate(&payment{}))
	return p
}

func (p *process) requirePayments(want ...payment) {
	p.t.Helper()
	var rows []payment
	require.NoError(p.t, p.db.Find(&rows).Error)
	require.ElementsMatch(p.t, want, rows)
}

func (p *process) requirePays(req idempotency.Request, wantReplayed bool) payment {
	p.t.Helper()
	row, replayed, err := p.pay(p.t.Context(), req, succeed)
	require.NoError(p.t, err)
	require.Equal(p.t, wantReplayed, replayed)
	return row
}

// payRole pays with the keys 0, 1, 2… It says when it has written a row and when
// it has committed, and stops for ever at the line that its argument names.
func payRole(args []string) (err error) {
	var p process
	if p.db, _, err = testdb.Connect(args[0]); err != nil {
		return err
	}
	if p.keys, err = idempotency.New(inkanstore.From(p.db)); err != nil {
		return err
	}
	say := func(line string) {
		if fmt.Println(line); line == args[1] {
			testproc.Next()
		}
	}
	for i := 0; err == nil; i++ {
		key := strconv.Itoa(i)
		if _, _, err = p.pay(context.Background(), order(key), func() error { say("written " + key); return nil }); err == nil {
			say("committed " + key)
		}
	}
	return err
}

func awaitLine(child *testproc.Child, want string) {
	for line := ""; line != want; {
		line = child.Line()
	}
}

func TestATransactionKilledBeforeOrAfterItsCommit(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := startPaying(t, dsn)
		child := testproc.Start(t, "pay", dsn, "written 0")
		awaitLine(child, "written 0")
		// The child never commits, so a duplicate that waited for it would never return.
		_, _, err := p.pay(t.Context(), order("0"), succeed)
		require.ErrorIs(t, err, idempotency.ErrInProgress)
		child.Kill()
		inkanstoretest.Advance(t, p.db, 30*time.Second)
		first := p.requirePays(order("0"), false)

		child = testproc.Start(t, "pay", dsn, "committed 1")
		awaitLine(child, "committed 1")
		child.Kill()
		p.requirePayments(first, p.requirePays(order("1"), true))
	})
}

func TestTransactionsKilledAtAnyMomentCommitOnce(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := startPaying(t, dsn)
		var rows []payment
		for round := range 6 {
			child := testproc.Start(t, "pay", dsn, "never")
			awaitLine(child, "written "+strconv.Itoa(len(rows)+1))
			time.Sleep(time.Duration(round) * time.Millisecond)
			child.Kill()
			inkanstoretest.Advance(t, p.db, 30*time.Second)
			// Retry every key that the child had reached: up to the first that it did not commit.
			for replayed := true; replayed; {
				row, again, err := p.pay(t.Context(), order(strconv.Itoa(len(rows))), succeed)
				if errors.Is(err, idempotency.ErrInProgress) { // the server had yet to run the child's last statement
					inkanstoretest.Advance(t, p.db, 30*time.Second)
					continue
				}
				require.NoError(t, err)
				rows, replayed = append(rows, row), again
			}
		}
		p.requirePayments(rows...)
	})
}

func TestOfFiftyTransactionsAtOnceOneCommits(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		processes := []*process{startPaying(t, dsn), start(t, dsn)}
		ran := make(chan payment, 50)
		var calls sync.WaitGroup
		for i := range 50 {
			calls.Go(func() {
				row, replayed, err := processes[i%2].pay(t.Context(), order("k"), succeed)
				if !errors.Is(err, idempotency.ErrInProgress) && assert.NoError(t, err) && !replayed {
					ran <- row
				}
			})
		}
		calls.Wait()
		require.Len(t, ran, 1)
		row := <-ran
		require.Equal(t, row, processes[1].requirePays(order("k"), true))
		processes[0].requirePayments(row)
	})
}

func TestATransactionThatOutlastsItsClaimStillHoldsOffADuplicate(t *testing.T) {
	t.Parallel()
	dsn := testdb.MySQL(t) // on SQLite the duplicate would wait for the one writer
	p, other := startPaying(t, dsn), start(t, dsn)
	row, _, err := p.pay(t.Context(), order("k"), func() error {
		require.NoError(t, other.db.Exec("UPDATE inkan_locks SET expires = '2000-01-01' WHERE owner <> 0").Error)
		_, _, err := other.pay(t.Context(), order("k"), succeed)
		require.ErrorIs(t, err, idempotency.ErrInProgress)
		return nil
	})
	require.NoError(t, err)
	p.requirePayments(row)
}

func TestATransactionThatFailsLeavesNothing(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p, declined := startPaying(t, dsn), errors.New("declined")
		row, _, err := p.pay(t.Context(), order("k"), func() error { return declined })
		require.ErrorIs(t, err, declined)
		require.Zero(t, row)
		require.Panics(t, func() { _, _, _ = p.pay(t.Context(), order("k"), func() error { panic("bug") }) })

		// Results that cannot be encoded, and cannot be decoded.
		for _, result := range []fmt.Stringer{infinite(math.Inf(1)), time.Second} {
			_, _, err = idempotency.Transaction(t.Context(), p.keys, p.db, order("k"), func(tx *gorm.DB) (fmt.Stringer, error) {
				return result, tx.Create(&payment{}).Error
			})
			require.ErrorContains(t, err, "inkanstore: cannot")
		}
		p.requirePayments(p.requirePays(order("k"), false))
	})
}

type infinite float64

func (infinite) String() string { return "∞" }

func TestATransactionsKeyIsOneCallersForOnePayloadAndOneDay(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := startPaying(t, dsn)
		pool, err := p.db.DB()
		require.NoError(t, err)
		pool.SetMaxOpenConns(1)
		first := p.requirePays(order("k"), false)

		other := order("k")
		other.Payload = []byte("20 EUR")
		_, _, err = idempotency.Transaction(t.Context(), p.keys, p.db, other, func(*gorm.DB) (int, error) { return 1, nil })
		require.ErrorIs(t, err, idempotency.ErrMismatch)
		other.Caller = "bob"
		bobs := p.requirePays(other, false)
		send(t.Context(), p.serve(echo), key("k")).require(t, 201, "alice:order", false)

		inkanstoretest.Advance(t, p.db, 23*time.Hour)
		require.Equal(t, first, p.requirePays(order("k"), true))
		inkanstoretest.Advance(t, p.db, time.Hour)
		p.requirePayments(first, bobs, p.requirePays(order("k"), false))
	})
}

func TestTransactionRefusesWhatItCannotMakeOnce(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := startPaying(t, dsn)
		_, _, err := p.pay(t.Context(), idempotency.Request{Key: "k"}, succeed)
		require.ErrorIs(t, err, idempotency.ErrNoCaller)
		for _, key := range []string{"", strings.Repeat("x", 256)} {
			_, _, err = p.pay(t.Context(), order(key), succeed)
			require.ErrorIs(t, err, idempotency.ErrInvalidKey)
		}
		require.ErrorIs(t, p.db.Transaction(func(tx *gorm.DB) error {
			_, _, err := (&process{db: tx, keys: p.keys}).pay(t.Context(), order("k"), succeed)
			return err
		}), inkanstore.ErrInTransaction)
		_, _, err = idempotency.Transaction[int](t.Context(), p.keys, p.db, order("k"), nil)
		require.ErrorContains(t, err, "nil")
		p.requirePayments()
	})
}
