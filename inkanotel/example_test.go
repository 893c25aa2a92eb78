package inkanotel_test

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/inkanotel"
)

func ExampleObserver() {
	plugin := inkanstore.New(inkanstore.WithObserver(inkanotel.Observer(otel.GetMeterProvider())))
	defer plugin.Close()
}

func ExampleObserver_withYourOwn() {
	logErrors := func(_ context.Context, o inkanstore.Observation) {
		if o.Outcome == inkanstore.OutcomeError {
			fmt.Println(o.Operation, o.Err)
		}
	}
	plugin := inkanstore.New(inkanstore.WithObserver(inkanotel.Observer(otel.GetMeterProvider(), logErrors)))
	defer plugin.Close()
}
