package testdb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync/atomic"
)

// Statement is what a driver was asked to run. A transaction of database/sql's
// shows as BEGIN, and then COMMIT or ROLLBACK.
type Statement struct {
	SQL  string
	Args []any
	// Conn numbers the connections of a Wire, from 1.
	Conn int64
	// Err is the driver's answer, for [Wire.After].
	Err error
}

// Wire sees statements where they meet the driver. GORM's callbacks cannot: they
// run once for each call, and never see a batch or the background work.
//
// Set the hooks before Open. Either may be nil. They run on many goroutines, and
// hold the statement up for as long as they take.
type Wire struct {
	// Before may fail the statement, which is then not sent.
	Before func(context.Context, Statement) error
	// After runs once the answer is in, which for a read is when its rows are closed.
	After func(context.Context, Statement)

	conns atomic.Int64
}

// Open is [sql.Open] through the Wire. Give the pool to a GORM dialector as its Conn.
func (w *Wire) Open(driverName, dsn string) (*sql.DB, error) {
	plain, err := sql.Open(driverName, dsn)
	if err != nil {
		return nil, err
	}
	var connector driver.Connector = byName{plain.Driver(), dsn}
	if modern, ok := plain.Driver().(driver.DriverContext); ok {
		connector, err = modern.OpenConnector(dsn)
	}
	if err = errors.Join(err, plain.Close()); err != nil {
		return nil, err
	}
	return sql.OpenDB(w.Wrap(connector)), nil
}

// Wrap returns a connector whose statements pass through the Wire. Its driver
// must have the methods that take a context.
func (w *Wire) Wrap(connector driver.Connector) driver.Connector { return wireConnector{connector, w} }

// byName is the connector of a driver that has none.
type byName struct {
	driver driver.Driver
	dsn    string
}

func (c byName) Connect(context.Context) (driver.Conn, error) { return c.driver.Open(c.dsn) }
func (c byName) Driver() driver.Driver                        { return c.driver }

type wireConnector struct {
	driver.Connector
	wire *Wire
}

func (c wireConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	full, ok := conn.(contextConn)
	if !ok {
		return nil, errors.Join(errors.New("testdb: the driver's connections take no context"), conn.Close())
	}
	return &wireConn{contextConn: full, wire: c.wire, id: c.wire.conns.Add(1)}, nil
}
