package main

import (
	"context"
	"encoding/xml"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/testdb"
)

func TestMain(m *testing.M) {
	serveIfPeer()
	os.Exit(m.Run())
}

// tiny is a run of everything that measures nothing. It skips the test if a server is missing.
func tiny(t *testing.T) *options {
	t.Helper()
	t.Setenv("INKAN_TEST_DSN", testdb.MySQL(t))
	testdb.Postgres(t)
	install := exec.Command("../scripts/install-server", "redis")
	install.Stderr = t.Output()
	redis, err := install.Output()
	require.NoError(t, err)
	o, err := parse([]string{"-redis", strings.TrimSpace(string(redis)), "-rounds", "1", "-length", "1ms"}, t.Output())
	require.NoError(t, err)
	o.shrink = 250
	return o
}

func TestEveryRowRunsAndReachesThePage(t *testing.T) {
	measured, err := run(t.Context(), tiny(t), t.Output())
	require.NoError(t, err)
	require.Len(t, measured.rows, len(experiments()))

	folder := t.TempDir()
	saved := filepath.Join(folder, resultsFile)
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join(folder, name))
		require.NoError(t, err)
		return string(text)
	}
	first := measured.rows[0].scores[0].figures
	first["ratio"], first["low"], first["high"], first["rate"] = 0.5, 0.25, 12.34, 123456
	require.NoError(t, measured.save(saved))
	require.NoError(t, writePage(saved, folder))
	page, chart := read("performance.md"), read("performance.svg")
	require.Contains(t, page, "| 1 caller | 0.50× (0.25× to 12×) | 123,000 |")
	require.Contains(t, chart, ">123,000<")
	require.NotRegexp(t, "NaN|Inf", read(resultsFile))
	require.NoError(t, xml.Unmarshal([]byte(chart), new(struct{})))

	measured.rows = measured.rows[:len(measured.rows)-2]
	require.NoError(t, measured.save(saved))
	require.ErrorContains(t, writePage(saved, folder), `no row "sweep/rate"`)
	require.Equal(t, page, read("performance.md"))
}

// A ratio means something only if both sides do the same work.
func TestContendersDoTheSameWork(t *testing.T) {
	var open closers
	defer func() {
		var err error
		open.closeInto(&err)
		require.NoError(t, err)
	}()
	ctx := t.Context()
	l, err := openLab(ctx, tiny(t), &open)
	require.NoError(t, err)
	for _, name := range []string{"plugin", "recipe", "inkan", "redis", "plugin on postgres", "recipe on postgres", "plugin on sqlite", "recipe on sqlite"} {
		t.Run(name, func(t *testing.T) {
			contender, engine, _ := strings.Cut(name, " on ")
			server := l.serverOf(contender, engine)
			c, err := openClient(ctx, contender, server.address, 2, &open)
			require.NoError(t, err)
			require.NoError(t, server.clear(ctx))
			if contender != byRedis { // which keeps no expired key
				require.NoError(t, server.put(ctx, []string{"key", "count"}, "7", -ttl))
			}
			expectValue := func(read func(context.Context, string, any) (bool, error), key string, want any) {
				t.Helper()
				var got any
				_, err := read(ctx, key, &got)
				require.NoError(t, err)
				require.EqualValues(t, want, got)
			}

			expectValue(c.Get, "key", nil)
			require.NoError(t, must(c.Add(ctx, "key", "first", ttl)))
			require.ErrorIs(t, must(c.Add(ctx, "key", "second", ttl)), errNotDone)
			expectValue(c.Get, "key", "first")
			require.NoError(t, c.Set(ctx, "key", "third", ttl))
			expectValue(c.Get, "key", "third")
			for _, key := range []string{"count", "new count"} {
				for _, want := range []int64{2, 4} {
					count, err := c.Increment(ctx, key, 2, ttl)
					require.NoError(t, err)
					require.Equal(t, want, count)
				}
				expectValue(c.Get, key, 4.0)
			}
			require.NoError(t, c.Delete(ctx, "count"))
			expectValue(c.Get, "count", nil)
			if engine == onSQLite {
				return
			}

			expectValue(c.Take, "key", "third")
			expectValue(c.Take, "key", nil)
			for range 2 {
				unlock, err := c.tryLock(ctx, "lock")
				require.NoError(t, err)
				_, err = c.tryLock(ctx, "lock")
				require.Error(t, err)
				require.NoError(t, unlock(ctx))
			}
		})
	}
}

// tally counts calls, and does nothing else.
type tally struct {
	client
	made map[string]int
}

func (t tally) note(call string) error { t.made[call]++; return nil }

func (t tally) Delete(context.Context, ...string) error               { return t.note("Delete") }
func (t tally) Set(context.Context, string, any, time.Duration) error { return t.note("Set") }
func (t tally) Get(context.Context, string, any) (bool, error)        { return true, t.note("Get") }
func (t tally) Add(context.Context, string, any, time.Duration) (bool, error) {
	return true, t.note("Add")
}

func (t tally) Increment(context.Context, string, int64, time.Duration) (int64, error) {
	return 1, t.note("Increment")
}

func TestTheBlendHasItsShares(t *testing.T) {
	calls := tally{made: map[string]int{}}
	c := &caller{client: calls, contents: contents{Values: 1, Size: len(`""`), Counts: 1}, added: list(4, valueKey)}
	_, err := shift{First: 1234, Limit: 100, Length: time.Hour}.run(t.Context(), []*caller{c}, blend)
	require.NoError(t, err)
	require.Equal(t, map[string]int{"Get": 55, "Increment": 20, "Set": 13, "Add": 8, "Delete": 4}, calls.made)

	c.Size++
	require.ErrorIs(t, get(t.Context(), c), errNotDone, "a value that is not whole")
}

func TestOnlyAFullRunWritesThePage(t *testing.T) {
	t.Setenv("INKAN_TEST_DSN", "unused")
	for line, full := range map[string]bool{"-redis server": true, "": false, "-redis server -rows Get": false, "-redis server -length 1s": false} {
		o, err := parse(strings.Fields(line), io.Discard)
		require.NoError(t, err)
		require.Equal(t, full, o.full, line)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	t.Setenv("INKAN_TEST_DSN", "unused")
	for line, want := range map[string]string{
		"-rows (": "-rows", "-rows nothing": "nothing matches", "-contenders memcached": "nothing matches",
		"-against memcached": "memcached", "-rounds -1": "-rounds", "-length -1s": "-length", "Get": "Get",
	} {
		require.ErrorContains(t, command(t.Context(), strings.Fields(line), io.Discard), want)
	}
}

func TestRatiosAreTakenRoundByRound(t *testing.T) {
	// Each first round warms up. The ratio of the medians would be 2.
	rates := map[string][]float64{byPlugin: {1000, 10, 40, 60}, byRecipe: {1, 10, 20, 60}}
	var turns []string
	measured, err := new(lab).measure(t.Context(), experiment{
		contenders: []string{byPlugin, byRecipe}, compare: "rate", against: byRecipe, pace: pace{3, time.Second},
		enter: func(_ context.Context, _ *lab, contender string, _ *closers) (round, error) {
			return func(context.Context, time.Duration) (figures, error) {
				rate := rates[contender][0]
				rates[contender], turns = rates[contender][1:], append(turns, contender[:1])
				return figures{"rate": rate}, nil
			}, nil
		},
	})
	require.NoError(t, err)
	require.Equal(t, "| plugin ratio=1 low=1 high=2 rate=40 | recipe rate=20", strings.TrimSpace(measured.String()))
	require.Equal(t, "prrprppr", strings.Join(turns, ""))
}

func TestKeysInTurnAreAllDifferent(t *testing.T) {
	c := usual("Take", 1, 1).Contents
	keys := list(c.Values, func(i int) string { return c.keyInTurn(1234 + i) })
	slices.Sort(keys)
	require.Equal(t, list(c.Values, valueKey), keys)
}
