package faults

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/faults/internal/dialect"
	"github.com/inkanstore/inkanstore/faults/internal/link"
	"github.com/inkanstore/inkanstore/faults/internal/load"
	"github.com/inkanstore/inkanstore/internal/testproc"
)

var seed uint64

func TestMain(m *testing.M) {
	// The driver would report each broken connection.
	if err := mysql.SetLogger(&mysql.NopLogger{}); err != nil {
		log.Fatal(err)
	}
	testproc.Dispatch(map[string]testproc.Role{"holder": holder, "batcher": batcher, "worker": worker})
	text := cmp.Or(os.Getenv("INKAN_FAULTS_SEED"), "1")
	var err error
	// To rapid, 0 means a random seed.
	if seed, err = strconv.ParseUint(text, 10, 64); err != nil || seed == 0 {
		log.Fatalf("INKAN_FAULTS_SEED is %q, and must be a whole number above 0", text)
	}
	fmt.Println("INKAN_FAULTS_SEED=" + text)
	for _, err := range []error{flag.Set("rapid.seed", text), flag.Set("rapid.nofailfile", "true")} {
		if err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}

func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("left out by -short")
	}
}

var engines = []dialect.Dialect{dialect.MySQL, dialect.Postgres}

// onEngines runs a test on each engine, beside other tests, since they mostly wait.
func onEngines(t *testing.T, test func(*testing.T, dialect.Dialect)) { inParallel(t, engines, test) }

// onDrivers is onEngines for a fault of the link, which each driver reports in its own way.
func onDrivers(t *testing.T, test func(*testing.T, dialect.Dialect)) {
	inParallel(t, append([]dialect.Dialect{dialect.LibPQ}, engines...), test)
}

func inParallel(t *testing.T, dialects []dialect.Dialect, test func(*testing.T, dialect.Dialect)) {
	t.Parallel()
	for _, d := range dialects {
		t.Run(d.Name, func(t *testing.T) {
			t.Parallel()
			test(t, d)
		})
	}
}

// aloneOnEngines is onEngines for a test that needs the whole machine.
func aloneOnEngines(t *testing.T, test func(*testing.T, dialect.Dialect)) {
	for _, d := range engines {
		t.Run(d.Name, func(t *testing.T) { test(t, d) })
	}
}

// rig is three apps under load, each with a link of its own to the database.
type rig struct {
	*load.Load
	links []*link.Link
}

// underLoad lets a fault strike a load that is on the tuned paths. Afterwards
// the same apps must work again, and every guarantee must have held throughout.
func underLoad(t *testing.T, dsn string, fault func(rig)) {
	t.Helper()
	r := startRig(t, dsn)
	fault(r)
	ended := time.Now()
	r.AwaitHealthy()
	t.Logf("every call worked again within %v", time.Since(ended).Round(time.Millisecond))
	require.NoError(t, r.Check())
}

func startRig(t *testing.T, dsn string) rig {
	t.Helper()
	links := []*link.Link{link.New(t, dsn), link.New(t, dsn), link.New(t, dsn)}
	r := rig{load.New(t, links[0].DSN, links[1].DSN, links[2].DSN), links}
	r.Start(seed)
	// Before the load's own clean-up, which would wait for calls that are stuck.
	t.Cleanup(func() { r.eachLink((*link.Link).Mend) })
	r.AwaitHealthy()
	r.AwaitBatches()
	return r
}

func (r rig) eachLink(fn func(*link.Link)) {
	for _, l := range r.links {
		fn(l)
	}
}
