package jobs_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/inkanstoretest"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/jobs"
	"github.com/inkanstore/inkanstore/jobs/jobstest"
)

func enqueueOf[T any](t *testing.T, store *inkanstore.Store, args T) error {
	_, err := jobs.Define[T](manager(t, store), "k", nil).Enqueue(t.Context(), args)
	return err
}

func TestArgumentsComeBackWholeOrAreRefused(t *testing.T) {
	store := inkanstore.From(inkanstoretest.NewSQLite(t, inkanstore.WithMaxValueSize(1000)))
	type tagged struct {
		Secret string `json:"-"`
	}
	type private struct{ secret string }
	type stringer struct{ Value fmt.Stringer }
	for cause, err := range map[string]error{
		"too large":           enqueueOf(t, store, strings.Repeat("x", 1000)),
		"UTF-8":               enqueueOf(t, store, "caf\xe9"),
		"NaN":                 enqueueOf(t, store, math.NaN()),
		"Secret":              enqueueOf(t, store, tagged{"s"}),
		"secret":              enqueueOf(t, store, private{"s"}),
		"cannot decode":       enqueueOf(t, store, stringer{time.Second}),
		"int in an interface": enqueueOf(t, store, map[string]any{"n": 1}),
	} {
		assert.ErrorContains(t, err, cause)
	}

	type whole struct {
		Big   int64
		When  time.Time
		Bytes []byte
		Free  map[string]any
		Next  *whole
	}
	m, want := manager(t, store), whole{math.MaxInt64, time.Unix(1e9, 1).UTC(), []byte{0, 255}, map[string]any{"a": []any{1.5, "b", nil}}, &whole{}}
	kind := jobs.Define[whole](m, "k", nil)
	_, err := kind.Enqueue(t.Context(), want)
	require.NoError(t, err)
	assert.Equal(t, []whole{want}, jobstest.Enqueued(t, m, kind))
}

func TestLargeArgumentsArrive(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		large := strings.Repeat("é", 1<<19)
		a.enqueue(a.define("k", nil), large)
		assert.True(t, large == a.drain())
	})
}

func TestArgumentsThatNoLongerDecodeFailTheJobOnce(t *testing.T) {
	eachApp(t, func(t *testing.T, old *app) {
		id := old.enqueue(old.define("k", nil), "secret")
		next := newApp(t, old.dsn)
		jobs.Define(next.Manager, "k", func(context.Context, *jobs.Job[int]) error { return nil })
		assert.Equal(t, 1, jobstest.RunDue(t, next.Manager))
		status := get(t, next.Manager, id)
		assert.Equal(t, jobs.Failed, status.State)
		assert.Contains(t, status.Error, "no longer decode")
		assert.NotContains(t, status.Error, "secret")

		require.NoError(t, old.Retry(t.Context(), id))
		assert.Equal(t, "secret", old.drain())
	})
}

func TestBadDefinitionsAndOptionsAreRefused(t *testing.T) {
	db := inkanstoretest.NewSQLite(t)
	for cause, define := range map[string]func(*jobs.Manager) *jobs.Kind[int]{
		"twice": func(m *jobs.Manager) *jobs.Kind[int] {
			jobs.Define[string](m, "k", nil)
			return jobs.Define[int](m, "k", nil)
		},
		"kind's name":  func(m *jobs.Manager) *jobs.Kind[int] { return jobs.Define[int](m, "", nil) },
		"queue's name": func(m *jobs.Manager) *jobs.Kind[int] { return jobs.Define[int](m, "k", nil, jobs.Queue("\x00")) },
		"Timeout":      func(m *jobs.Manager) *jobs.Kind[int] { return jobs.Define[int](m, "k", nil, jobs.Timeout(30)) },
		"Backoff":      func(m *jobs.Manager) *jobs.Kind[int] { return jobs.Define[int](m, "k", nil, jobs.Backoff(nil)) },
	} {
		m := manager(t, inkanstore.From(db))
		_, err := define(m).Enqueue(t.Context(), 1)
		assert.ErrorContains(t, err, cause)
		assert.ErrorContains(t, m.Work(t.Context()), cause)
	}

	m := manager(t, inkanstore.From(db))
	kind := jobs.Define[int](m, "k", nil)
	for cause, option := range map[string]jobs.EnqueueOption{
		"nil option": nil, "MaxAttempts": jobs.MaxAttempts(0), "Priority": jobs.Priority(101), "Limit": jobs.Limit("key", 0),
		"Unique": jobs.Unique(""), "255 bytes": jobs.ID(strings.Repeat("x", 256)), "hundred years": jobs.At(time.Unix(1<<40, 0)),
	} {
		_, err := kind.Enqueue(t.Context(), 1, option)
		assert.ErrorContains(t, err, cause)
	}
	for _, expression := range []string{"", "* * *", "61 * * * *", "0 0 30 2 *", "TZ=UTC", "@every 0s", "@every soon", "@sometimes", ", * * * *"} {
		assert.ErrorIs(t, kind.Schedule("s", expression, nil, 1), jobs.ErrInvalid, expression)
	}
	require.ErrorIs(t, kind.Schedule("s", "@daily", nil, 1, jobs.ID("id")), jobs.ErrInvalid)
	require.NoError(t, kind.Schedule("s", "@daily", nil, 1))
	require.ErrorContains(t, kind.Schedule("s", "@hourly", nil, 1), "two schedules")
	assert.Empty(t, jobstest.Enqueued(t, m, kind))

	require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
		assert.ErrorIs(t, manager(t, inkanstore.From(tx)).Work(t.Context()), inkanstore.ErrInTransaction)
		return nil
	}))
	_, err := jobs.Define[int](manager(t, inkanstore.From(nil)), "k", nil).Enqueue(t.Context(), 1)
	assert.ErrorIs(t, err, inkanstore.ErrNotRegistered)
}

func TestTablesByHand(t *testing.T) {
	eachDSN(t, func(t *testing.T, dsn string) {
		first, _ := testdb.Open(t, dsn)
		assert.False(t, first.Migrator().HasTable("inkan_jobs"), "an app without jobs")
		db, _ := testdb.Open(t, dsn, inkanstore.WithAutoMigrate(false))
		ddl, err := jobs.DDL(db.Name(), jobs.WithTable("work"))
		require.NoError(t, err)
		_, err = jobs.New(inkanstore.From(db), jobs.WithTable("work"))
		require.ErrorIs(t, err, inkanstore.ErrSchema)
		assert.NotContains(t, err.Error(), "inkanstore.DDL")
		for _, statement := range ddl {
			assert.ErrorContains(t, err, statement)
			require.NoError(t, db.Exec(statement).Error)
		}
		a := &app{Manager: manager(t, inkanstore.From(db), jobs.WithTable("work")), t: t, db: db}
		a.enqueue(a.define("k", nil), "x", jobs.Limit("key", 1), jobs.Unique("u"))
		assert.Equal(t, "x", a.drain())

		migrations, err := jobs.Migrations(db.Name())
		require.NoError(t, err)
		var version int
		require.NoError(t, db.Raw("SELECT MAX(number) FROM work_marks").Scan(&version).Error)
		assert.Equal(t, migrations[len(migrations)-1].Version, version)
		require.NoError(t, db.Exec("UPDATE work_marks SET number = number + 1").Error)
		_, err = jobs.New(inkanstore.From(first), jobs.WithTable("work"))
		assert.ErrorContains(t, err, "later release")
	})
}

func TestPluginsOnOtherTablesShareNoJobs(t *testing.T) {
	dsn := testdb.SQLite(t)
	require.NoError(t, manager(t, testdb.Store(t, dsn)).Start(t.Context(), "job", stepping(nil)))
	_, err := manager(t, testdb.Store(t, dsn, inkanstore.WithTable("other"), inkanstore.WithLocksTable("other_locks"))).Get(t.Context(), "job")
	assert.ErrorIs(t, err, jobs.ErrNotFound)
}
