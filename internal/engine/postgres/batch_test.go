package postgres_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomValue(random *rand.Rand) []byte {
	return []byte(oneOf(random, "0", "7", "-0", "-12", `"1-2"`, "42.0", "1.5", "999999999999999999", "9223372036854775807", "null", `"a\\\"{,}"`))
}

func randomOp(random *rand.Rand, key string, lastKind engine.Kind) engine.Op {
	op := engine.Op{Kind: engine.Kind(random.IntN(int(lastKind) + 1)), Key: key, TTL: oneOf(random, 0, time.Hour, 2*time.Hour)}
	if random.IntN(4) == 0 {
		op.Kind = engine.IncrementIf
		op.Bounds = engine.Bounds{Floor: oneOf[int64](random, math.MinInt64, 0, 7), Ceiling: oneOf[int64](random, 8, 9, 13, math.MaxInt64), MustExist: random.IntN(3) == 0}
	}
	switch op.Kind {
	case engine.Set, engine.Add, engine.Replace:
		op.Value = randomValue(random)
	case engine.Increment, engine.IncrementIf:
		op.By = oneOf[int64](random, 0, 1, 1, -1, -7, 5, 1e15, math.MaxInt64)
	case engine.DeleteIf:
		op.Old = randomValue(random)
	case engine.Fill:
		op.Value, op.Old = randomValue(random), randomValue(random)
	case engine.Stake:
		op.Value, op.Old, op.TTL = randomValue(random), oneOf(random, nil, randomValue(random)), engine.ClaimTTL
	case engine.Void: // Apply makes another op of it
		op.Kind = engine.Delete
	}
	return op
}

// seen is what a later call can tell of a row.
func seen(row engine.Entry) string {
	if !row.Live() && !row.Claimed() {
		return "missing"
	}
	return fmt.Sprintf("%s for %v", row.Value, row.Left.Round(time.Hour))
}

// changed returns a row after a change.
func changed(row engine.Entry, change engine.Change) engine.Entry {
	if change.Value != nil {
		row.Value = change.Value
	}
	if !change.KeepTTL {
		row.Left = change.TTL
	}
	if row.Exists = true; change.Remove {
		return engine.Entry{}
	}
	return row
}

// The statements write by rules of their own, in SQL, while Decide gives the callers their answers.
func TestStatementsAgreeWithDecide(t *testing.T) {
	db, _ := testdb.Open(t, testdb.Postgres(t), inkanstore.WithSweepInterval(0))
	ctx, plugin, random := t.Context(), core.Of(db), rand.New(rand.NewPCG(1, 2))
	store, pool := plugin.Engine.Store("inkan_store"), plugin.Tables[core.StoreTable].Background()

	for round := range 1500 {
		read := &engine.Read{Kind: engine.GetMany}
		rows := map[string]engine.Entry{}
		var stored []engine.Change
		var ops, model []*engine.Op
		lastKind := oneOf(random, engine.Delete, engine.Stake) // several of the later kinds on a key take a transaction
		for i := range 1 + random.IntN(3) {
			key := fmt.Sprint(round, "\x00\\", i)
			read.Keys, read.Entries = append(read.Keys, key), append(read.Entries, engine.Entry{})
			if random.IntN(4) > 0 {
				row := engine.Change{Key: key, Value: randomValue(random), TTL: oneOf(random, 0, 3*time.Hour, engine.Expired, engine.ClaimTTL)}
				rows[key], stored = changed(engine.Entry{}, row), append(stored, row)
			}
			for range oneOf(random, 1, 1, 2, 4) {
				op := randomOp(random, key, lastKind)
				if row := rows[key]; op.Old != nil && row.Exists && random.IntN(2) == 0 {
					op.Old = row.Value
				}
				twin := op
				ops, model = append(ops, &op), append(model, &twin)
			}
		}
		about := fmt.Sprintf("round %d, on %v", round, rows)
		for _, change := range engine.Decide(model, rows) {
			rows[change.Key] = changed(rows[change.Key], change)
		}

		c, err := pool.Reserve(ctx, oneOf(random, run.WriteBatch, run.Direct))
		require.NoError(t, err)
		require.NoError(t, store.SetAll(ctx, c, stored))
		require.NoError(t, store.Apply(ctx, c, ops), about)
		require.NoError(t, store.Get(ctx, c, []*engine.Read{read}, math.MaxInt32))
		c.Release()

		for i, op := range ops {
			require.NoError(t, op.Err, about)
			require.Equal(t, []any{model[i].Count, model[i].Refusal}, []any{op.Count, op.Refusal}, about)
			if op.Kind != engine.Delete && op.Kind != engine.Increment { // they have no condition
				require.Equal(t, model[i].Done, op.Done, about)
			}
		}
		for i, key := range read.Keys {
			require.Equal(t, seen(rows[key]), seen(read.Entries[i]), about)
		}
	}
}
