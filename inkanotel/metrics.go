// Package inkanotel reports inkanstore's operations as OpenTelemetry metrics.
package inkanotel

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	"github.com/inkanstore/inkanstore"
)

const scope = "github.com/inkanstore/inkanstore/inkanotel"

// buckets are in seconds. OpenTelemetry's own are made for milliseconds.
var buckets = metric.WithExplicitBucketBoundaries(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)

// Observer returns an observer for [inkanstore.WithObserver] that records these
// metrics with provider, or with the global one if that is nil:
//
//   - inkanstore.operation.duration, a histogram of each call
//   - inkanstore.lock.wait.duration, a histogram of each call that waited for a lock
//   - inkanstore.background.failures, a count
//
// It then tells the app's own observers, if there are any. Without one, it logs
// background failures to [log/slog.Default].
func Observer(provider metric.MeterProvider, own ...inkanstore.Observer) inkanstore.Observer {
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	own = slices.DeleteFunc(slices.Clone(own), func(o inkanstore.Observer) bool { return o == nil })
	if len(own) == 0 {
		own = append(own, logFailure)
	}
	m := newMetrics(provider.Meter(scope))
	return func(ctx context.Context, o inkanstore.Observation) {
		m.record(ctx, o)
		for _, observer := range own {
			observer(ctx, o)
		}
	}
}

// logFailure stands in for GORM's logger, which a plugin with an observer does not tell.
func logFailure(ctx context.Context, o inkanstore.Observation) {
	if o.Background {
		slog.ErrorContext(ctx, "inkanstore: background work failed", "operation", o.Operation, "error", o.Err)
	}
}

type metrics struct {
	duration, waited metric.Float64Histogram
	failures         metric.Int64Counter
	labels           labels
}

func newMetrics(meter metric.Meter) *metrics {
	duration, durationErr := meter.Float64Histogram("inkanstore.operation.duration", metric.WithUnit("s"), buckets,
		metric.WithDescription("How long a call took."))
	waited, waitedErr := meter.Float64Histogram("inkanstore.lock.wait.duration", metric.WithUnit("s"), buckets,
		metric.WithDescription("How long a call waited for a lock."))
	failures, failuresErr := meter.Int64Counter("inkanstore.background.failures", metric.WithUnit("{failure}"),
		metric.WithDescription("Failures that no call returned, such as a sweep's or a renewal's."))
	if err := errors.Join(durationErr, waitedErr, failuresErr); err != nil {
		otel.Handle(err) // the instruments can still be called
	}
	return &metrics{duration: duration, waited: waited, failures: failures, labels: labels{namespaces: map[string]bool{}}}
}

func (m *metrics) record(ctx context.Context, o inkanstore.Observation) {
	labels := m.labels.of(o)
	if o.Background {
		m.failures.Add(ctx, 1, labels)
		return
	}
	m.duration.Record(ctx, o.Duration.Seconds(), labels)
	if o.Waited > 0 {
		m.waited.Record(ctx, o.Waited.Seconds(), labels)
	}
}
