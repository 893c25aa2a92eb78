package cache

import (
	"encoding/json"
	"errors"
	"hash/fnv"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/events"
	"github.com/inkanstore/inkanstore/internal/group"
)

const (
	// overhead is about what an entry takes besides its key and value.
	overhead = 192
	// awaitCommit is how long a key stays out of the tier for a transaction of this
	// process that has invalidated it. Nothing tells of a rollback.
	awaitCommit = 10 * time.Second
)

// tier is the values that this process keeps for one cache. All Cache values of
// that name share it, and it lasts as long as the plugin.
type tier struct {
	entries *otter.Cache[uint64, *entry] // by the key's digest
	epoch   time.Time                    // the times below count from here
	bound   time.Duration

	// Hits are served until trustedUntil, which is bound after the last good poll was sent.
	trustedUntil atomic.Int64
	notices      atomic.Pointer[events.Subscription]
	listening    sync.Once

	mu sync.Mutex // guards the next two, and every change to entries
	// drops counts the invalidations of the keys whose digest leads to each counter.
	// A value is kept only if none came while it was on its way.
	drops [1024]uint32
	// all is the placeholder for an InvalidateAll.
	all entry
}

// entry is a value, or else a placeholder that keeps values out until a notice arrives.
type entry struct {
	key     string
	value   any
	size    int
	expires time.Duration
	awaits  string // the notice's id
}

// pending is a value on its way from the shared tier.
type pending struct {
	key   string
	drops uint32
	began time.Duration
	entry *entry
}

func digest(key string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(key)) // never fails
	return h.Sum64()
}

func tierOf(c *core.Core, channel string) *tier {
	found, _ := c.Local.Load(channel)
	t, _ := found.(*tier)
	return t
}

// openTier returns a cache's tier, which has at least that size. If the database
// can be reached, it is ready for use.
func openTier(c *core.Core, channel string, bytes int64) *tier {
	size := uint64(bytes) //nolint:gosec // It is positive.
	if tierOf(c, channel) == nil {
		c.Local.LoadOrStore(channel, &tier{epoch: time.Now(), bound: max(time.Second, 3*c.Config.Poll), entries: otter.Must(&otter.Options[uint64, *entry]{
			MaximumWeight: size,
			Weigher: func(_ uint64, e *entry) uint32 {
				return uint32(min(overhead+len(e.key)+e.size, math.MaxInt32)) //nolint:gosec // It is positive.
			},
		})})
	}
	t := tierOf(c, channel)
	if size > t.entries.GetMaximum() {
		t.entries.SetMaximum(size)
	}
	t.listening.Do(func() {
		tried := make(chan struct{})
		if c.Group.Go(func() { t.listen(c, channel, sync.OnceFunc(func() { close(tried) })) }) {
			<-tried
		}
	})
	return t
}

// listen follows the notices until the plugin closes. The poller reports its own failures.
func (t *tier) listen(c *core.Core, channel string, tried func()) {
	defer t.Forget()
	for ctx := c.Group.Context(); ; {
		ended := make(chan struct{})
		sub, err := c.Feed.Subscribe(ctx, channel, t.receive, func() { close(ended) })
		if err == nil {
			t.Forget() // notices may have been missed
			t.notices.Store(sub)
		}
		if tried(); err == nil {
			<-ended
		}
		if errors.Is(err, errors.ErrUnsupported) || !group.Sleep(ctx, time.Second, nil) {
			return
		}
	}
}

func (t *tier) now() time.Duration { return time.Since(t.epoch) }

func (t *tier) trusted() bool { return t.trustedAt(t.now()) }

// trustedAt reports whether every invalidation that committed over bound ago has been applied.
func (t *tier) trustedAt(now time.Duration) bool {
	if int64(now) < t.trustedUntil.Load() {
		return true
	}
	sub := t.notices.Load()
	if sub == nil {
		return false
	}
	polled, ok := sub.Through()
	until := polled.Sub(t.epoch) + t.bound
	if ok && now < until {
		t.trustedUntil.Store(int64(until))
	}
	return ok && now < until
}

// get returns nil for a miss.
func (t *tier) get(key string) any {
	now := t.now()
	if !t.trustedAt(now) { // first, so that the entry is no older than the trust
		return nil
	}
	if e, ok := t.entries.GetIfPresent(digest(key)); ok && e.key == key && now < e.expires {
		return e.value
	}
	return nil
}

func (t *tier) dropsOf(digest uint64) *uint32 { return &t.drops[digest%uint64(len(t.drops))] }

// begin comes before the shared tier is read.
func (t *tier) begin(keys []string) []pending {
	copies, now := make([]pending, len(keys)), t.now()
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, key := range keys {
		copies[i] = pending{key: key, drops: *t.dropsOf(digest(key)), began: now}
	}
	return copies
}

// fill counts the TTL from the call's start, so that the copy never outlasts the row.
func (p *pending) fill(e *entry, ttl time.Duration) {
	if p.entry, e.key, e.expires = e, strings.Clone(p.key), p.began+ttl; ttl == 0 {
		e.expires = math.MaxInt64
	}
}

// keep stores the copies that were filled, unless they may have been invalidated since begin.
func (t *tier) keep(copies []pending) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.now()
	for _, p := range copies {
		if d := digest(p.key); p.entry != nil && p.drops == *t.dropsOf(d) && t.all.awaited(now) == "" && t.awaited(d, now) == "" {
			t.entries.Set(d, p.entry)
		}
	}
}

// awaited returns the id of the notice that a placeholder still waits for, or "".
func (e *entry) awaited(now time.Duration) string {
	if e == nil || now >= e.expires {
		return ""
	}
	return e.awaits
}

func (t *tier) awaited(digest uint64, now time.Duration) string {
	e, _ := t.entries.GetEntryQuietly(digest)
	return e.Value.awaited(now)
}

// receive applies a notice that has committed. One that cannot be read drops everything.
func (t *tier) receive(body []byte, _ <-chan struct{}) {
	var n notice
	if json.Unmarshal(body, &n) != nil {
		n = notice{}
	}
	t.apply(n, false)
}

// apply drops a notice's keys. If it has yet to commit, they stay out until it
// comes round, so that this process sees it from the moment of the commit.
func (t *tier) apply(n notice, uncommitted bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.now()
	placeholder := entry{awaits: n.ID, expires: now + awaitCommit}
	for _, d := range n.Keys {
		*t.dropsOf(d)++
		if awaited := t.awaited(d, now); uncommitted {
			t.entries.Set(d, &placeholder)
		} else if awaited == "" || awaited == n.ID {
			t.entries.Invalidate(d)
		}
	}
	if len(n.Keys) > 0 {
		return
	}
	for i := range t.drops {
		t.drops[i]++
	}
	for d, e := range t.entries.All() {
		if e.awaited(now) == "" {
			t.entries.Invalidate(d)
		}
	}
	if uncommitted {
		t.all = placeholder
	} else if t.all.awaits == n.ID {
		t.all = entry{}
	}
}

// Forget implements [core.Forgetter].
func (t *tier) Forget() { t.apply(notice{}, false) }
