package inkanstore_test

import (
	"context"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
)

var hookBehaviours = []behaviour{
	everywhere(modelsHideDeadRows),
	everywhere(modelsReadUTCTimes),
	everywhere(handleConditionsHaveNoEffect),
	perEngine(modelsUseTheConfiguredTables),
	perEngine(modelWritesAreScopedToo),
	perEngine(otherQueriesAreUntouched),
	perEngine(modelTimesAreExactInAnyLoc, mysqlServer),
	perEngine(plainTimesAreLeftToTheDriver, aServer),
	perEngine(observerSeesEachOperation),
	perEngine(backgroundFailuresAreReported),
}

func (f *fixture) found(query *gorm.DB) int {
	f.t.Helper()
	var n int64
	f.NoError(query.Count(&n).Error)
	return int(n)
}

func modelsHideDeadRows(f *fixture) {
	f.litter()
	f.set("forever", 1, 0)
	entries := f.db.Model(&inkanstore.StoreEntry{}).Where("k LIKE ?", f.prefix+"%").Session(&gorm.Session{})
	locks := f.db.Model(&inkanstore.Lock{}).Where("lock_name LIKE ?", f.prefix+"%").Session(&gorm.Session{})
	f.Equal([]int{2, 3}, []int{f.found(entries), f.found(entries.Unscoped())})
	f.Equal([]int{1, 3}, []int{f.found(locks), f.found(locks.Unscoped())})
	f.Equal(2, f.found(entries.Or("k = ?", f.prefix+"expired")))
	f.ErrorIs(f.db.First(&inkanstore.StoreEntry{Key: inkanstore.Key(f.prefix + "expired")}).Error, gorm.ErrRecordNotFound)

	var names []string
	f.NoError(locks.Select("lock_name").Scan(&names).Error)
	f.Equal([]string{f.prefix + "live"}, names)
}

func modelsReadUTCTimes(f *fixture) {
	f.set("key", "value", long)
	f.publish(f.store, "channel", "message")
	lease := f.lock(f.store, "name", inkanstore.LockTTL(long), inkanstore.LockDescription("why"))
	var entry inkanstore.StoreEntry
	var event inkanstore.Event
	var lock inkanstore.Lock
	f.NoError(f.db.Take(&entry, "k = ?", f.prefix+"key").Error)
	f.NoError(f.db.Take(&event, "c = ?", f.prefix+"channel").Error)
	f.NoError(f.db.Take(&lock, "lock_name = ?", f.prefix+"name").Error)
	f.Equal([]inkanstore.Text{`"value"`, `"message"`, "why"}, []inkanstore.Text{entry.Value, event.Message, lock.Description})
	f.Equal(lease.Token(), lock.Token)
	for _, written := range []time.Time{entry.Expires.Add(-long), event.At.Time, lock.Expires.Add(-long)} {
		f.WithinDuration(time.Now(), written, 2*patience)
	}
}

func handleConditionsHaveNoEffect(f *fixture) {
	handle := f.db.WithContext(cancelled()).Table("elsewhere").Where("1 = 0").Scopes(func(db *gorm.DB) *gorm.DB { return db.Limit(0) })
	f.ErrorIs(handle.AddError(errApp), errApp)
	store := inkanstore.From(handle).WithPrefix(f.prefix)
	f.NoError(store.Set(f.ctx, "key", 1, 0))
	f.holdsIn(store, "key", 1)
	f.NoError(store.WithLock(f.ctx, "name", doNothing))
}

func modelsUseTheConfiguredTables(f *fixture) {
	// Reserved words, so that an unquoted name would fail.
	n := f.open(inkanstore.WithTable("select"), inkanstore.WithEventsTable("index"), inkanstore.WithLocksTable("Table"))
	sub := f.subscribe(n.store, "channel")
	f.distinct(n.store, "taken", "deleted")
	f.writeEachWay(n.store)
	f.receives(sub, "inside")
	f.NoError(n.store.LockedTransaction(f.ctx, "released", func(*gorm.DB) error { return nil }))
	f.lock(n.store, "name")
	f.Equal(1, f.number(n.store.Sweep(f.ctx)))
	f.NoError(n.db.Create(&inkanstore.StoreEntry{Key: inkanstore.Key(f.prefix + "created"), Value: "7"}).Error)
	f.holdsIn(n.store, "created", 7)
	for model, want := range map[any]int{&inkanstore.StoreEntry{}: 4, &inkanstore.Event{}: 1, &inkanstore.Lock{}: 1} {
		f.Equal(want, f.found(n.db.Model(model)), "%T", model)
		f.Zero(f.found(f.db.Model(model).Unscoped().Where("1 = 1")), "%T in the default table", model)
	}
}

func modelWritesAreScopedToo(f *fixture) {
	f.unswept()
	f.setExpired("expired")
	f.set("live", 1, 0)
	f.ErrorIs(f.db.Delete(&inkanstore.StoreEntry{}).Error, gorm.ErrMissingWhereClause)
	f.NoError(f.db.Model(&inkanstore.StoreEntry{}).Where("1 = 1").Updates(map[string]any{"v": "2", "e": nil}).Error)
	f.holds("live", 2)
	f.misses("expired")
	f.NoError(f.db.Where("1 = 1").Delete(&inkanstore.StoreEntry{}).Error)
	f.Equal(1, f.rows("inkan_store"))
	f.NoError(f.db.Unscoped().Where("1 = 1").Delete(&inkanstore.StoreEntry{}).Error)
	f.Zero(f.rows("inkan_store"))
}

func otherQueriesAreUntouched(f *fixture) {
	without := f.site.connect(f.t).db
	for _, query := range []func(*gorm.DB) *gorm.DB{
		func(db *gorm.DB) *gorm.DB { return db.Where("id = 1").Or("id = 2").Find(&[]order{}) },
		func(db *gorm.DB) *gorm.DB { return db.Delete(&order{ID: 1}) },
		func(db *gorm.DB) *gorm.DB {
			return db.Raw("SELECT * FROM inkan_store").Find(&[]inkanstore.StoreEntry{})
		},
	} {
		f.Contains(f.db.ToSQL(query), "FROM")
		f.Equal(without.ToSQL(query), f.db.ToSQL(query))
	}
}

// The driver would read UTC's digits as being in loc, where one hour a year does not exist.
func modelTimesAreExactInAnyLoc(f *fixture) {
	for loc, skipped := range map[string]time.Time{
		"America%2FNew_York":    time.Date(2037, 3, 8, 2, 30, 0, 5e6, time.UTC),
		"Europe%2FBerlin":       time.Date(2037, 3, 29, 2, 0, 0, 0, time.UTC),
		"Australia%2FLord_Howe": time.Date(2036, 10, 5, 2, 15, 0, 0, time.UTC),
	} {
		f.NoError(f.db.Save(&inkanstore.StoreEntry{Key: "key", Value: "1", Expires: inkanstore.Time{Time: skipped}}).Error)
		for _, params := range []string{"", "parseTime=true"} {
			f.readsTime(f.openWith(params).db, skipped)
		}
		db := f.openWith("parseTime=true&loc=" + loc).db
		f.readsTime(db, skipped)

		// The app's own SQL is not changed, so there it is an error or the right time.
		var entry inkanstore.StoreEntry
		f.ErrorContains(db.Raw("SELECT * FROM inkan_store").Scan(&entry).Error, "CAST(column AS CHAR)")
		f.NoError(db.Raw("SELECT CAST(e AS CHAR) AS e FROM inkan_store").Scan(&entry).Error)
		f.Equal(skipped, entry.Expires.Time)
		for _, hours := range []time.Duration{-2, 2} {
			f.NoError(db.Raw("SELECT e + INTERVAL ? HOUR AS e FROM inkan_store", int(hours)).Scan(&entry).Error)
			f.Equal(skipped.Add(hours*time.Hour), entry.Expires.Time)
		}
	}
}

// readsTime reads the one key's expiry in each way that GORM has.
func (f *fixture) readsTime(db *gorm.DB, want time.Time) {
	model := db.Model(&inkanstore.StoreEntry{}).Session(&gorm.Session{})
	for i, read := range []func(dest any) *gorm.DB{
		func(dest any) *gorm.DB { return db.First(dest) },
		func(dest any) *gorm.DB { return db.Unscoped().Order("e").Distinct().Find(dest) },
		func(dest any) *gorm.DB { return db.Omit("v").Find(dest) },
		func(dest any) *gorm.DB { return db.Select("k", "Expires").Find(dest) },
		func(dest any) *gorm.DB { return db.Select("k, e").Find(dest) },
		func(dest any) *gorm.DB {
			return db.Table("inkan_store s").Joins("JOIN (SELECT 1 AS e) other").Find(dest)
		},
		func(dest any) *gorm.DB { return model.Count(new(int64)).Find(dest) },
		model.Scan,
	} {
		var entry inkanstore.StoreEntry
		f.NoError(read(&entry).Error, i)
		f.Equal(want, entry.Expires.Time, i)
	}
	var part struct{ E *inkanstore.Time }
	var plucked []inkanstore.Time
	f.NoError(model.Take(&part).Error)
	f.NoError(model.Pluck("e", &plucked).Error)
	f.Equal([]inkanstore.Time{{Time: want}, {Time: want}}, append(plucked, *part.E))
}

func plainTimesAreLeftToTheDriver(f *fixture) {
	f.set("key", 1, long)
	model := f.openWith(pick(f.onMySQL(), "parseTime=true", "")).db.Model(&inkanstore.StoreEntry{}).Session(&gorm.Session{})
	var part struct{ E time.Time }
	var plucked []time.Time
	var scanned time.Time
	f.NoError(model.Take(&part).Error)
	f.NoError(model.Pluck("e", &plucked).Error)
	f.NoError(model.Select("e").Row().Scan(&scanned))
	f.Equal([]time.Time{scanned, scanned}, append(plucked, part.E))
	f.WithinDuration(time.Now().Add(long), scanned, 2*patience)
}

type requestID struct{}

func observerSeesEachOperation(f *fixture) {
	var mu sync.Mutex
	var last inkanstore.Observation
	var request any
	store := f.open(inkanstore.WithObserver(func(ctx context.Context, o inkanstore.Observation) {
		mu.Lock()
		defer mu.Unlock()
		last, request = o, ctx.Value(requestID{})
	})).store.Namespace("a").Namespace("b")
	ctx := context.WithValue(f.ctx, requestID{}, 7)
	saw := func(operation string, outcome inkanstore.Outcome, err error) inkanstore.Observation {
		mu.Lock()
		defer mu.Unlock()
		f.Equal(inkanstore.Observation{
			Operation: operation, Namespace: "a/b", Outcome: outcome, Err: err, Waited: last.Waited, Duration: last.Duration,
		}, last)
		f.Equal(7, request)
		f.Greater(last.Duration, last.Waited)
		return last
	}
	saw("get", inkanstore.OutcomeMiss, errOf(store.Get(ctx, "key", nil)))
	saw("set", inkanstore.OutcomeOK, store.Set(ctx, "key", "text", 0))
	saw("add", inkanstore.OutcomeMiss, errOf(store.Add(ctx, "key", 1, 0)))
	saw("increment", inkanstore.OutcomeError, errOf(store.Increment(ctx, "key", 1, 0)))
	saw("publish", inkanstore.OutcomeOK, store.Publish(ctx, "channel", 1))
	saw("lock", inkanstore.OutcomeOK, errOf(store.Lock(ctx, "name", inkanstore.LockTTL(long))))
	saw("lock", inkanstore.OutcomeMiss, errOf(store.Lock(ctx, "name")))
	wait := saw("wait_lock", inkanstore.OutcomeMiss, errOf(store.WaitLock(ctx, "name", inkanstore.LockTimeout(brief))))
	f.GreaterOrEqual(wait.Waited, brief)
}

func backgroundFailuresAreReported(f *fixture) {
	observer, failed := failures("sweep")
	observed, logged := f.open(observer, inkanstore.WithSweepInterval(brief)), f.open(inkanstore.WithSweepInterval(brief))
	f.exec("DROP TABLE inkan_events")
	failure := await(f, failed)
	f.Equal(inkanstore.OutcomeError, failure.Outcome)
	f.Error(failure.Err)
	f.until("the failure is logged", func() bool { return logged.log.count("background sweep failed") > 0 })
	f.Empty(observed.log.all())

	f.setExpired("key")
	f.until("the other tables are still swept", func() bool { return f.rows("inkan_store") == 0 })
}
