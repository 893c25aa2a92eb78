package inkanstore_test

import (
	"context"
	"database/sql"
	"encoding/hex"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/testdb"
)

// A tap sees what a node's driver is given, batches and background work
// included, and can hold it up. It knows a batch by its arguments, not its SQL.
type tap struct {
	transcript
	before, after atomic.Pointer[func(statement)]
	open          sync.Map // for each connection, the keys of its transaction so far
}

type statement struct {
	testdb.Statement
	// keys has the numbers of the marked keys among its arguments. After a COMMIT,
	// it has those of the whole transaction.
	keys []int
}

// These match a tap's lines for the statements that serve several marked keys.
const (
	manyKeys   = ` -- several keys`
	manyWrites = `(?s)^(COMMIT|INSERT|UPDATE|DELETE|WITH).*` + manyKeys
)

var (
	rounds   atomic.Int64
	mark     = regexp.MustCompile(`#(\d+)#`)
	hexKey   = regexp.MustCompile(`\\x([0-9a-f]+)`)
	boundary = regexp.MustCompile(`^(BEGIN|COMMIT|ROLLBACK|SET (@|SESSION))`)
)

// marked returns n new keys, which a tap can tell apart.
func marked(n int) []string {
	keys, round := make([]string, n), rounds.Add(1)
	for i := range keys {
		keys[i] = fmt.Sprintf("%d%s#%d#", round, awkward, i)
	}
	return keys
}

func marksIn(st testdb.Statement) map[int]bool {
	found := map[int]bool{}
	for _, arg := range st.Args {
		if raw, ok := arg.([]byte); ok && len(raw) < 1000 {
			arg = string(raw)
		}
		text, _ := arg.(string)
		if strings.HasPrefix(text, `{\\x`) { // an array of keys, for PostgreSQL
			text = hexKey.ReplaceAllStringFunc(text, func(key string) string { raw, _ := hex.DecodeString(key[2:]); return string(raw) })
		}
		if len(text) < 1000 || text[0] == '{' && len(text) < 100_000 {
			for _, match := range mark.FindAllStringSubmatch(text, -1) {
				i, _ := strconv.Atoi(match[1])
				found[i] = true
			}
		}
	}
	return found
}

// pool opens a DSN through the tap, for as long as the test lasts.
func (p *tap) pool(t testing.TB, driverName, dsn string) *sql.DB {
	t.Helper()
	wire := &testdb.Wire{}
	wire.Before = func(_ context.Context, st testdb.Statement) error {
		if fn := p.before.Load(); fn != nil {
			(*fn)(statement{st, slices.Collect(maps.Keys(marksIn(st)))})
		}
		return nil
	}
	wire.After = func(_ context.Context, st testdb.Statement) { p.record([2]any{wire, st.Conn}, st) }
	pool, err := wire.Open(driverName, dsn)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, pool.Close()) })
	return pool
}

func (p *tap) record(connection any, st testdb.Statement) {
	keys := marksIn(st)
	known, _ := p.open.LoadOrStore(connection, map[int]bool{})
	soFar := known.(map[int]bool)
	if maps.Copy(soFar, keys); st.SQL == "COMMIT" {
		keys = soFar
	}
	if boundary.MatchString(st.SQL) {
		p.open.Delete(connection)
	}
	p.Printf("%s%s: %v", strings.ReplaceAll(fmt.Sprintf("%.400s", st.SQL), "\n", " "), pick(len(keys) > 1, manyKeys, ""), pick(codeOf(st.Err) == "", fmt.Sprint(st.Err), "Error "+codeOf(st.Err)))
	if fn := p.after.Load(); fn != nil {
		(*fn)(statement{st, slices.Collect(maps.Keys(keys))})
	}
}

// hook has a tap call fn for each statement from now on.
func hook(at *atomic.Pointer[func(statement)], fn func(statement)) { at.Store(&fn) }

// lag makes each statement take a moment, as on a network, so that calls queue up.
func lag(statement) { time.Sleep(2 * time.Millisecond) }

// batched makes calls over a slow link, and reports whether a statement matched.
func (f *fixture) batched(pattern string, calls func()) bool {
	f.t.Helper()
	hook(&f.tap.before, lag)
	defer f.tap.before.Store(nil)
	f.tap.reset()
	calls()
	return f.tap.count(pattern) > 0
}

// untilBatched runs rounds until one has had a statement that matches.
func (f *fixture) untilBatched(pattern string, round func(keys []string)) {
	f.t.Helper()
	f.until("a batch forms: "+pattern, func() bool { return f.batched(pattern, func() { round(marked(crowd)) }) })
}

// A gate holds up the first caller, until it is opened.
type gate struct {
	reached, opened chan struct{}
	taken           atomic.Bool
	open            func()
}

func (f *fixture) gate() *gate {
	g := &gate{reached: make(chan struct{}), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	f.t.Cleanup(g.open)
	return g
}

func (g *gate) hold() {
	if g.taken.CompareAndSwap(false, true) {
		close(g.reached)
		<-g.opened
	}
}

// holdMarked is a hook that holds up the first statement with a marked key.
func (g *gate) holdMarked(st statement) {
	if len(st.keys) > 0 {
		g.hold()
	}
}
