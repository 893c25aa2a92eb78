package inkanotel

import (
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/inkanstore/inkanstore"
)

// An app may have a namespace for each tenant, and each would be a series for ever.
const (
	maxNamespaces  = 100
	otherNamespace = "_OTHER"
)

// labels makes each series' attributes once, since that costs more than recording.
type labels struct {
	sets sync.Map // from series to metric.MeasurementOption

	mu         sync.Mutex
	namespaces map[string]bool
}

type series struct {
	operation, namespace string
	outcome              inkanstore.Outcome
}

func (l *labels) of(o inkanstore.Observation) metric.MeasurementOption {
	s := series{o.Operation, o.Namespace, o.Outcome}
	set, ok := l.sets.Load(s)
	if !ok {
		s.namespace = l.admit(s.namespace)
		set, ok = l.sets.Load(s)
	}
	if !ok {
		set = metric.WithAttributeSet(attribute.NewSet(
			attribute.String("inkanstore.operation", s.operation),
			// Protobuf refuses a whole export for one string that is not UTF-8.
			attribute.String("inkanstore.namespace", strings.ToValidUTF8(s.namespace, "\uFFFD")),
			attribute.String("inkanstore.outcome", string(s.outcome)),
		))
		l.sets.Store(s, set)
	}
	return set.(metric.MeasurementOption) //nolint:forcetypeassert // Nothing else is stored.
}

// admit returns the name under which a namespace is reported.
func (l *labels) admit(namespace string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.namespaces) < maxNamespaces {
		l.namespaces[namespace] = true
	}
	if namespace != "" && !l.namespaces[namespace] {
		return otherNamespace
	}
	return namespace
}
