package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/schema"
)

// jobRow describes the jobs table. [engine.Job] says what the columns mean.
type jobRow struct {
	Seq         int64          `gorm:"primaryKey;autoIncrement;index:inkan_jobs_line,priority:3;index:inkan_jobs_gate,priority:2"`
	Scope       int64          `gorm:"not null;uniqueIndex:inkan_jobs_id,priority:2"`
	State       int64          `gorm:"not null"`
	Line        int64          `gorm:"not null;index:inkan_jobs_line,priority:1,where:line <> 0"`
	Turn        int64          `gorm:"not null;index:inkan_jobs_line,priority:2"`
	Gate        int64          `gorm:"not null;index:inkan_jobs_gate,priority:1,where:gate > 0"`
	LimitCount  int64          `gorm:"not null"`
	Priority    int64          `gorm:"not null"`
	Attempts    int64          `gorm:"not null"`
	MaxAttempts int64          `gorm:"not null"`
	Created     int64          `gorm:"not null"`
	Due         int64          `gorm:"not null"`
	Started     int64          `gorm:"not null"`
	Finished    int64          `gorm:"not null"`
	Retention   int64          `gorm:"not null"`
	ID          inkanstore.Key `gorm:"uniqueIndex:inkan_jobs_id,priority:1"`
	Queue       inkanstore.Key `gorm:"not null"`
	Kind        inkanstore.Key `gorm:"not null"`
	UniqueKey   inkanstore.Key `gorm:"not null"`
	LimitKey    inkanstore.Key `gorm:"not null"`
	Args        inkanstore.Text
	Notes       inkanstore.Text
	Result      inkanstore.Text
}

// TableName returns the default name.
func (jobRow) TableName() string { return DefaultName }

// markRow describes the table of [engine.Mark].
type markRow struct {
	Name   inkanstore.Key `gorm:"primaryKey;not null"`
	JobID  inkanstore.Key `gorm:"not null"`
	Number int64          `gorm:"not null"`
	Ahead  int64          `gorm:"not null"`
}

const (
	// DefaultName is the jobs table's.
	DefaultName = "inkan_jobs"
	// marksSuffix makes the second table's name of the first's.
	marksSuffix = "_marks"
	// versionMark has the number of the last migration that the tables have had, and
	// as its JobID the name of the table with the workers' leases.
	versionMark = "version"
)

func describe(name string) ([]*schema.Table, error) {
	marks, err := schema.Parse(name+marksSuffix, &markRow{})
	jobs, other := schema.Parse(name, &jobRow{})
	if err = errors.Join(err, other); err != nil {
		return nil, err
	}
	jobs.Moves = true // to a worker's line, and on to its last
	return []*schema.Table{marks, jobs}, nil
}

// Migrations returns the statements of each migration, the first first. A
// migration never changes once it is released.
func Migrations(e engine.Engine, name string) ([][]string, error) {
	tables, err := describe(name)
	if err != nil {
		return nil, err
	}
	return [][]string{append(e.DDL(tables[0]), e.DDL(tables[1])...)}, nil
}

// setUp creates or checks both tables, and notes their version.
func (t *Table) setUp(ctx context.Context, c run.Conn) (limits run.Limits, _ error) {
	migrations, err := Migrations(t.core.Engine, t.name)
	if err != nil {
		return limits, err
	}
	tables, err := describe(t.name)
	for i := 0; i < len(tables) && err == nil; i++ {
		limits, err = t.core.Engine.SetUp(ctx, c, tables[i], t.core.Config.AutoMigrate)
	}
	if errors.Is(err, fault.ErrSchema) {
		return limits, &schemaError{err, slices.Concat(migrations...)}
	} else if err != nil {
		return limits, err
	}
	c.Limits = &limits
	const known = engine.JobsVersion
	leases := t.core.Config.Tables[core.LocksTable]
	version, err := t.rows.ReadMark(ctx, c, versionMark)
	if err == nil && version.Number < known {
		err = t.rows.Tx(ctx, c, func(ctx context.Context, c run.Conn) (err error) {
			version, err = t.rows.TakeMark(ctx, c, engine.Mark{Name: versionMark, JobID: leases, Number: known})
			return err
		})
	}
	switch {
	case err != nil:
		return limits, err
	case version.Number > known:
		return limits, tables[1].Problem("has had migration %d, and this release knows only %d; run a later release", version.Number, known)
	case version.JobID != "" && version.JobID != leases: // each side would take the other's workers for dead
		return limits, tables[1].Problem("has its workers' leases in table %s, not %s; give this plugin's jobs another table with jobs.WithTable, "+
			"or once no process uses the former, delete the row named %q from %s", version.JobID, leases, versionMark, tables[0].Name)
	}
	return limits, nil
}

// schemaError is an engine's complaint, with the statements that these tables need.
type schemaError struct {
	error
	ddl []string
}

func (e *schemaError) Unwrap() error { return e.error }

func (e *schemaError) Error() string {
	return fmt.Sprintf("%s\njobs.DDL returns:\n%s;", strings.ReplaceAll(e.error.Error(), "inkanstore.DDL", "jobs.DDL"), strings.Join(e.ddl, ";\n"))
}
