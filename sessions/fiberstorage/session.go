package fiberstorage

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/inkanstore/inkanstore/sessions/internal/record"
)

// tombstoneTTL is longer than any request that is in flight at a logout.
const tombstoneTTL = 24 * time.Hour

var errEnded = record.ErrEnded

// entry is a key's value. A session is stored as an object. Any other value is
// stored as its bytes, as the first version stored sessions too.
type entry struct {
	Value []byte `json:"session"`
	// Cookies are the names of the only cookies that open the session.
	Cookies []string `json:"cookies,omitempty"`
	// Began stays the same until the next login.
	Began record.Began `json:"began,omitempty"`
	bare  bool
}

func (e *entry) UnmarshalJSON(data []byte) error {
	if e.bare = data[0] != '{'; e.bare {
		return json.Unmarshal(data, &e.Value)
	}
	type object entry
	return json.Unmarshal(data, (*object)(e))
}

// opensUnder asks for all of the names, since Fiber does not say which it read.
func (e entry) opensUnder(names []string) bool {
	return len(e.Cookies) == 0 || !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(e.Cookies, name) })
}

// open returns a session's login, or errEnded unless the cookies with these
// names may have the session.
func (s *Storage) open(ctx context.Context, r *request, key string, names []string, stored entry) (login, error) {
	login, err := loginIn(stored.Value)
	switch {
	case !isSession(stored.Value), !stored.opensUnder(names):
		return login, errEnded
	case err != nil: // its types have changed; Fiber would fail every request, the login too
		return login, errEnded
	case stored.bare && login.exists() && !login.madeFor(key): // it did not pass create
		return login, errEnded
	}
	// Fiber gives the idle time only to a save, so the default lifetime is left to the row's expiry.
	if _, err := stored.Began.TTL(math.MaxInt64, s.Lifetime); err != nil {
		return login, err
	}
	if err := s.checkGeneration(ctx, login); err != nil {
		return login, err
	}
	if len(stored.Cookies) == 0 && len(names) > 0 || stored.Began == 0 {
		completed, err := s.complete(ctx, key, names)
		if err != nil {
			return login, err
		}
		stored.Cookies, stored.Began = completed.Cookies, completed.Began
	}
	// Fiber may read again before it saves. What counts is what it first saw.
	if _, ok := r.loaded[key]; !ok {
		stored.Value = slices.Clone(stored.Value)
		r.loaded[key] = stored
	}
	return login, nil
}

// complete gives a session that has no cookie's name the first that it is sent
// under, and one from an earlier release a lifetime that begins now.
func (s *Storage) complete(ctx context.Context, key string, names []string) (stored entry, err error) {
	err = s.values.Update(ctx, record.Hash(key), &stored, 0, func(found bool) error {
		if !found || !stored.opensUnder(names) {
			return errEnded
		}
		if len(stored.Cookies) == 0 {
			stored.Cookies = names
		}
		stored.Began = stored.Began.OrNow()
		return nil
	})
	return stored, err
}

// save stores a session, or returns errEnded.
func (s *Storage) save(ctx context.Context, r *request, key string, value []byte, idle time.Duration) error {
	login, err := loginIn(value)
	if err != nil {
		return fmt.Errorf("sessions: the session cannot be read again: %w", err)
	}
	if err := s.checkGeneration(ctx, login); err != nil {
		return err
	}
	hash := record.Hash(key)
	stored, loaded := r.loaded[key]
	found := loaded
	if !loaded {
		if found, err = s.values.Get(ctx, hash, &stored); err != nil {
			return err
		}
	}
	if !found {
		if stored.Cookies = r.replyCookies(key); !login.madeFor(key) {
			stored.Began = r.began(stored.Cookies)
		}
	}
	stored.Began = stored.Began.OrNow()
	ttl, err := stored.Began.TTL(idle, s.Lifetime)
	if err != nil {
		return err
	}
	if loaded && record.SameValues(stored.Value, value) {
		return endedUnless(s.values.Expire(ctx, hash, ttl))
	}
	if stored.Value = slices.Clone(value); found {
		err = endedUnless(s.values.Replace(ctx, hash, stored, ttl))
	} else {
		err = s.create(ctx, r, key, stored, login, ttl)
	}
	if err == nil {
		r.loaded[key] = stored
	}
	return err
}

// create stores a session under an id that has none.
func (s *Storage) create(ctx context.Context, r *request, key string, stored entry, login login, ttl time.Duration) error {
	switch {
	case login.madeFor(key):
	case r.beaten: // or a Regenerate in flight would carry the values past a logout
		return errEnded
	case login.exists() && !r.hasEnded(login):
		return errors.New("sessions: the ID of a logged-in session was changed outside its request; for a new one, call Login")
	}
	hash := record.Hash(key)
	// The tombstone is written before the delete, so whoever misses the row sees it.
	if ended, err := s.tombstones.Get(ctx, hash, nil); ended || err != nil {
		return endedUnless(false, err)
	}
	for _, name := range stored.Cookies {
		if old := r.sentID(name); old != "" && r.renewed {
			if err := s.users.Set(ctx, record.ReplacedKey(name, old), true, record.ReplacedTTL); err != nil {
				return err
			}
		}
	}
	return s.values.Set(ctx, hash, stored, ttl)
}

// sendCookie makes the reply's cookie for key that of the session in use. If a
// login has just replaced the request's cookie, it becomes an interim one.
func (s *Storage) sendCookie(ctx context.Context, r *request, key string, inUse twin) error {
	suffix := ""
	for _, name := range r.replyCookies(key) {
		old := r.sentID(name)
		if started := old != "" && !isKeyOf(key, old) && !r.renewed; started || inUse.interim {
			if replaced, err := s.users.Get(ctx, record.ReplacedKey(name, old), nil); err != nil {
				return err
			} else if replaced {
				suffix = record.Interim
			}
		}
	}
	if suffix != "" || inUse.key != key {
		r.correctCookie(key, func(name, id string) string {
			return strings.TrimSuffix(name, suffix) + suffix + "=" + cmp.Or(inUse.id, id) // a request may save twice
		})
	}
	return nil
}

// end deletes a session for good.
func (s *Storage) end(ctx context.Context, r *request, key string) error {
	hash := record.Hash(key)
	if err := s.tombstones.Set(ctx, hash, true, tombstoneTTL); err != nil {
		return err
	}
	var stored entry
	taken, err := s.values.Take(ctx, hash, &stored)
	if err != nil {
		return err
	}
	if login, err := loginIn(stored.Value); taken && err == nil {
		r.ended = append(r.ended, endedSession{login, stored.Cookies, stored.Began})
	}
	r.renewed, r.beaten = true, r.beaten || !taken
	delete(r.loaded, key)
	r.keepPrivate()
	return nil
}

func endedUnless(ok bool, err error) error {
	if err == nil && !ok {
		return errEnded
	}
	return err
}
