package sqlite

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/inkanstore/inkanstore/internal/fault"
)

func TestClassify(t *testing.T) {
	for text, want := range map[string]fault.Class{
		"no such table: inkan_store":                                        fault.Other,
		"constraint failed: UNIQUE constraint failed: inkan_store.k (1555)": fault.Refused,
		"database is locked (5) (SQLITE_BUSY)":                              fault.Busy,
		"database table is locked: database is deadlocked (6)":              fault.Busy,
		"database table is locked: inkan_store":                             fault.TableBusy,
		"database schema is locked: main":                                   fault.TableBusy,
	} {
		assert.Equal(t, want, Engine{}.Classify(fmt.Errorf("wrapped: %w", errors.New(text))), text)
	}
	assert.Equal(t, fault.Broken, Engine{}.Classify(context.Canceled))
}
