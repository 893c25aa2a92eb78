package ratelimit

import (
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
)

var (
	// longestWindows has an *atomic.Int64 for each view in which this process keeps counts.
	longestWindows sync.Map
	// noHandle makes views of one plugin and namespace equal, whichever handle they came from.
	noHandle = &gorm.DB{Config: &gorm.Config{}, Statement: &gorm.Statement{}}
)

// noteWindow returns the longest window of this process's limiters that count in store.
func noteWindow(store *inkanstore.Store, window time.Duration) *atomic.Int64 {
	entry, _ := longestWindows.LoadOrStore(*store.WithTx(noHandle), new(atomic.Int64))
	longest, _ := entry.(*atomic.Int64)
	for old := longest.Load(); old < int64(window) && !longest.CompareAndSwap(old, int64(window)); {
		old = longest.Load()
	}
	return longest
}

// storedKey returns where id's count is. Of limiters with one name, all but the
// longest window count apart, or they would take its windows for an earlier
// release's and replace them. The order in which they were made plays no part.
func (f *fixed) storedKey(id digest) string {
	if int64(f.length) < f.longest.Load() {
		return id.String() + ":" + f.length.String()
	}
	return id.String()
}
