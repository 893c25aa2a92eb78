package inkanstore

import (
	gormschema "gorm.io/gorm/schema"

	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/keys"
	"github.com/inkanstore/inkanstore/internal/schema"
)

var models = [core.TableCount]gormschema.Tabler{&StoreEntry{}, &Event{}, &Lock{}}

// StoreEntry is a row of the key-value table. Queries on it hide expired rows
// unless they are Unscoped.
type StoreEntry struct {
	// Key has its prefix, and is a hash if it is long.
	Key Key `gorm:"column:k;primaryKey;not null"`
	// Value is JSON.
	Value Text `gorm:"column:v;not null"`
	// Expires is zero if the key never does.
	Expires Time `gorm:"column:e;index:inkan_e"`
}

// TableName returns the default name. The plugin's hooks put in the configured one.
func (StoreEntry) TableName() string { return "inkan_store" }

// Event is a row of the messages table.
type Event struct {
	// ID is in the order of insertion, which need not be that of commit.
	ID uint64 `gorm:"column:id;primaryKey;autoIncrement"`
	// Channel has its prefix, and is a hash if it is long.
	Channel Key `gorm:"column:c;not null"`
	// Message is JSON.
	Message Text `gorm:"column:m;not null"`
	// At is when the row was inserted.
	At Time `gorm:"column:at;not null;index:inkan_at"`
}

// TableName returns the default name. The plugin's hooks put in the configured one.
func (Event) TableName() string { return "inkan_events" }

// Lock is a row of the locks table. Queries on it hide expired and released
// rows unless they are Unscoped. To free a lock, use [Store.ForceUnlock].
type Lock struct {
	// Name has its prefix, and is a hash if it is long.
	Name Key `gorm:"column:lock_name;primaryKey;not null;uniqueIndex:inkan_fence,priority:2"`
	// Token is the fencing token.
	Token uint64 `gorm:"column:token;not null;uniqueIndex:inkan_fence,priority:1"`
	// Owner is a random number that the lease knows, and 0 once it is released.
	Owner int64 `gorm:"column:owner;not null"`
	// Holder is the host name and process id of the last holder.
	Holder Text `gorm:"column:holder;not null"`
	// Description is from [LockDescription].
	Description Text `gorm:"column:description;not null"`
	// Metadata is the JSON from [LockMetadata].
	Metadata Text `gorm:"column:metadata;not null"`
	// Expires is when the lease ends, or when it was released.
	Expires Time `gorm:"column:expires;not null"`
	// NextOwner is the waiting plugin that gets the lock next, or 0.
	NextOwner int64 `gorm:"column:next_owner;not null"`
	// NextSince is when that one began to wait.
	NextSince Time `gorm:"column:next_since"`
	// NextGrace is the microseconds for which a free lock is kept for it.
	NextGrace int64 `gorm:"column:next_grace;not null"`
}

// TableName returns the default name. The plugin's hooks put in the configured one.
func (Lock) TableName() string { return "inkan_locks" }

// DDL returns the statements that create the tables, for teams that migrate
// with SQL files. The dialect is "mysql", which covers MariaDB, "postgres" or
// "sqlite". It needs no database.
func DDL(dialectName string, opts ...Option) ([]string, error) {
	_, tables, err := describe(newConfig(opts))
	if err != nil {
		return nil, err
	}
	engine, err := core.EngineFor(dialectName)
	if err != nil {
		return nil, err
	}
	var statements []string
	for _, t := range tables {
		statements = append(statements, engine.DDL(t)...)
	}
	return statements, nil
}

// describe checks the options, and returns the keys' prefix and the tables.
func describe(c config) (space keys.Space, tables [core.TableCount]*schema.Table, err error) {
	space, err = checkConfig(c)
	for i := 0; i < len(tables) && err == nil; i++ {
		tables[i], err = schema.Parse(c.Tables[i], models[i])
	}
	return space, tables, err
}
