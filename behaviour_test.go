package inkanstore_test

import (
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// An ability is something that a promise rests on, and that some set-ups lack.
// It is the only reason for which a behaviour is skipped.
type ability string

const (
	rowLocks         ability = "row locks: with one writer, a call waits for any open transaction"
	aServer          ability = "a server, with its sessions, settings and grants"
	mysqlServer      ability = "MySQL or MariaDB, whose own features it is about"
	postgresServer   ability = "PostgreSQL, whose own features it is about"
	latestRows       ability = "writes that see past the snapshot; PostgreSQL has them only at READ COMMITTED"
	secondConnection ability = "a second connection, while a transaction holds the first"
	exactJSON        ability = "a text column: MySQL's JSON type rewrites what it stores"
	appDatabase      ability = "the tables in the app's database, for its transactions to include them"
	snapshots        ability = "REPEATABLE READ"
	lockFreeReads    ability = "reads that take no locks, as at SERIALIZABLE they do"
)

// A behaviour is one promise, tested in the same way on every set-up.
type behaviour struct {
	run   func(*fixture)
	needs []ability
	// once marks one that is slow, starts processes or needs empty tables.
	once bool
}

func everywhere(run func(*fixture), needs ...ability) behaviour {
	return behaviour{run: run, needs: needs}
}

func perEngine(run func(*fixture), needs ...ability) behaviour {
	return behaviour{run: run, needs: needs, once: true}
}

// name is that of the function. It starts with "reported" for a fault that
// users of a similar library met.
func (b behaviour) name() string {
	full := runtime.FuncForPC(reflect.ValueOf(b.run).Pointer()).Name()
	return full[strings.LastIndex(full, ".")+1:]
}

func (s setup) has(a ability) bool {
	switch a {
	case mysqlServer:
		return !s.postgres && s.has(aServer)
	case postgresServer:
		return s.postgres
	}
	return !slices.Contains(s.lacks, a)
}

func (b behaviour) skipUnlessKept(t *testing.T, s setup) {
	t.Helper()
	for _, need := range b.needs {
		if !s.has(need) {
			t.Skip("needs " + need)
		}
	}
}
