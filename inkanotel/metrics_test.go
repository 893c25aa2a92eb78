package inkanotel_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/inkanotel"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

const (
	durations = "inkanstore.operation.duration"
	waits     = "inkanstore.lock.wait.duration"
	failures  = "inkanstore.background.failures"
)

type meter struct {
	*sdk.MeterProvider
	reader *sdk.ManualReader
}

func newMeter() meter {
	reader := sdk.NewManualReader()
	return meter{sdk.NewMeterProvider(sdk.WithReader(reader)), reader}
}

// read returns a metric's counts by "namespace operation outcome", and the sum of a histogram.
func (m meter) read(t *testing.T, name string) (counts map[string]int, sum float64) {
	var all metricdata.ResourceMetrics
	require.NoError(t, m.reader.Collect(t.Context(), &all))
	counts = map[string]int{}
	add := func(set attribute.Set, n int) {
		var labels []string
		for _, key := range []attribute.Key{"inkanstore.namespace", "inkanstore.operation", "inkanstore.outcome"} {
			value, _ := set.Value(key)
			labels = append(labels, value.AsString())
		}
		require.Equal(t, len(labels), set.Len())
		counts[strings.Join(labels, " ")] += n
	}
	for _, scope := range all.ScopeMetrics {
		for _, metric := range scope.Metrics {
			if metric.Name != name {
				continue
			}
			switch data := metric.Data.(type) {
			case metricdata.Histogram[float64]:
				for _, point := range data.DataPoints {
					add(point.Attributes, int(point.Count))
					sum += point.Sum
				}
			case metricdata.Sum[int64]:
				for _, point := range data.DataPoints {
					add(point.Attributes, int(point.Value))
				}
			}
		}
	}
	return counts, sum
}

func TestEachCallIsMeasuredAndTheAppsObserverToldToo(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		m, ctx := newMeter(), t.Context()
		var told []string
		own := func(_ context.Context, o inkanstore.Observation) { told = append(told, o.Operation) }
		store := testdb.Store(t, dsn, inkanstore.WithSweepInterval(0), inkanstore.WithObserver(inkanotel.Observer(m, own))).Namespace("shop")

		require.NoError(t, store.Set(ctx, "here", 1, 0))
		for _, key := range []string{"here", "here", "missing"} {
			_, err := store.Get(ctx, key, nil)
			require.NoError(t, err)
		}
		gone, cancel := context.WithCancel(ctx)
		cancel()
		require.Error(t, store.Set(gone, "here", 2, 0))

		counts, _ := m.read(t, durations)
		assert.Equal(t, map[string]int{"shop set ok": 1, "shop get ok": 2, "shop get miss": 1, "shop set error": 1}, counts)
		assert.Equal(t, []string{"set", "get", "get", "get", "set"}, told)
		counts, _ = m.read(t, waits)
		assert.Empty(t, counts)
	})
}

func TestTimesAreInSecondsAndNilIsTheGlobalProvider(t *testing.T) {
	m, observe := newMeter(), inkanotel.Observer(nil)
	otel.SetMeterProvider(m) // later, as an app may
	observe(t.Context(), inkanstore.Observation{Operation: "wait_lock", Duration: 1500 * time.Millisecond, Waited: time.Second, Outcome: "ok"})
	for name, want := range map[string]float64{durations: 1.5, waits: 1} {
		counts, sum := m.read(t, name)
		assert.Equal(t, map[string]int{" wait_lock ok": 1}, counts)
		assert.Equal(t, want, sum)
	}
}

func TestABackgroundFailureIsCountedAndStillLogged(t *testing.T) {
	var logged bytes.Buffer
	log.SetOutput(&logged)
	defer log.SetOutput(os.Stderr)
	m := newMeter()
	failure := inkanstore.Observation{Operation: "sweep", Background: true, Outcome: "error", Err: errors.New("no grant")}

	inkanotel.Observer(m, func(context.Context, inkanstore.Observation) {})(t.Context(), failure)
	assert.Empty(t, logged.String(), "that is up to the app's observer")
	inkanotel.Observer(m, nil)(t.Context(), failure)
	assert.Contains(t, logged.String(), "no grant")

	counts, _ := m.read(t, failures)
	assert.Equal(t, map[string]int{" sweep error": 2}, counts)
	counts, _ = m.read(t, durations)
	assert.Empty(t, counts)
}

func TestANamespaceForEachTenantMakesFewSeries(t *testing.T) {
	m := newMeter()
	observer := inkanotel.Observer(m)
	observe := func(namespace, operation string) {
		observer(t.Context(), inkanstore.Observation{Namespace: namespace, Operation: operation, Outcome: "ok"})
	}
	observe("first\xff", "get")
	var tenants sync.WaitGroup
	for i := range 999 {
		tenants.Go(func() { observe(fmt.Sprint("tenant", i), "get") })
	}
	tenants.Wait()
	observe("first\xff", "set")
	observe("", "set")

	counts, _ := m.read(t, durations)
	assert.Len(t, counts, 103)
	assert.Subset(t, counts, map[string]int{"_OTHER get ok": 900, "first\uFFFD set ok": 1, " set ok": 1})
}
