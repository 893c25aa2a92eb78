// An app that uses the OpenTelemetry module, for check-consumer.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/inkanotel"
)

func main() {
	ctx, reader := context.Background(), metric.NewManualReader()
	provider := metric.NewMeterProvider(metric.WithReader(reader))
	db, err := gorm.Open(mysql.Open(os.Getenv("MYSQL_DSN")))
	check(err)
	check(db.Use(inkanstore.New(inkanstore.WithObserver(inkanotel.Observer(provider)))))
	check(inkanstore.From(db).Delete(ctx, "greeting"))

	var all metricdata.ResourceMetrics
	check(reader.Collect(ctx, &all))
	fmt.Println(all.ScopeMetrics[0].Metrics[0].Name)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
