package inkanstoretest

import (
	"slices"
	"sync/atomic"
	"testing"

	"github.com/DATA-DOG/go-sqlmock"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	mockengine "github.com/inkanstore/inkanstore/internal/engine/mock"
	"github.com/inkanstore/inkanstore/internal/keys"
)

// Mock is a sqlmock that also takes expectations of the plugin's calls. Each
// checks the key, channel or lock name, with its prefix and namespaces, and is
// the same inside and outside a transaction. Any that is still unmet when the
// test ends fails it.
//
// On a mock the plugin sends nothing at start-up and nothing in the background,
// so leases are not renewed. Subscribe, Listen and Sweep need [NewSQLite].
type Mock struct {
	sqlmock.Sqlmock
	*script
	space keys.Space
}

// script is what all views of a Mock share.
type script struct {
	t     testing.TB
	token int64 // the last that was handed out
	// mismatch is the last argument that differed, in words. Sqlmock prints JSON
	// as a list of numbers, and only in an error that the app may drop.
	mismatch atomic.Pointer[string]
}

// NewMock returns a MySQL *gorm.DB with the plugin on it, and the mock behind it.
func NewMock(t testing.TB, opts ...inkanstore.Option) (*gorm.DB, *Mock) {
	t.Helper()
	pool, mock, err := sqlmock.New()
	must(t, "sqlmock.New", err)
	db := connect(t, mysql.New(mysql.Config{Conn: pool, SkipInitializeWithVersion: true}))
	return db, Attach(t, db, mock, opts...)
}

// Attach registers the plugin on a db that the test has opened on mock, in place
// of db.Use. Both of sqlmock's query matchers work.
func Attach(t testing.TB, db *gorm.DB, mock sqlmock.Sqlmock, opts ...inkanstore.Option) *Mock {
	t.Helper()
	use(t, db, append(slices.Clip(opts), inkanstore.WithSweepInterval(0), func(c *core.Config) {
		c.Engine = func(dialect string) (engine.Engine, error) {
			usual, err := core.EngineFor(dialect)
			return mockengine.Engine{Engine: usual}, err
		}
	}))
	m := &Mock{Sqlmock: mock, space: core.Of(db).Space, script: &script{t: t, token: FirstToken - 1}}
	t.Cleanup(m.verify)
	return m
}

func (m *Mock) verify() {
	m.t.Helper()
	err := m.ExpectationsWereMet()
	if err == nil {
		return
	}
	m.t.Errorf("inkanstoretest: %v", err)
	if mismatch := m.mismatch.Load(); mismatch != nil {
		m.t.Errorf("inkanstoretest: the last call that did not match: %s", *mismatch)
	}
}

// Namespace returns a view whose expectations are of [inkanstore.Store.Namespace].
func (m *Mock) Namespace(name string) *Mock {
	m.t.Helper()
	space, err := m.space.Namespace(name)
	must(m.t, "Namespace", err)
	return m.in(space)
}

// WithPrefix returns a view whose expectations are of [inkanstore.Store.WithPrefix].
func (m *Mock) WithPrefix(prefix string) *Mock {
	m.t.Helper()
	space, err := m.space.WithPrefix(prefix)
	must(m.t, "WithPrefix", err)
	return m.in(space)
}

func (m *Mock) in(space keys.Space) *Mock {
	return &Mock{Sqlmock: m.Sqlmock, script: m.script, space: space}
}

// stored returns a key, channel or lock name as the plugin sends it.
func (m *Mock) stored(key string) string {
	m.t.Helper()
	stored, err := m.space.Encode("key", key)
	must(m.t, "an expectation", err)
	return stored
}
