package sessions

import (
	"cmp"
	"encoding/gob"
	"fmt"
	"maps"
	"time"

	gorilla "github.com/gorilla/sessions"

	"github.com/inkanstore/inkanstore/sessions/internal/record"
)

func init() { gob.Register(time.Time{}) }

// userKey is where Values holds the user. Its type is private so that only a
// login can set it.
type userKey struct{}

// contents is a session as it is stored.
type contents struct {
	// Name is the only cookie that opens the session. The first version stored none.
	Name string `json:"name"`
	// User is bytes because an id need not be UTF-8.
	User   []byte `json:"user,omitempty"`
	MaxAge int    `json:"max_age"`
	// DefaultAge is set if MaxAge was the Store's, which the session then follows.
	DefaultAge bool `json:"default_age,omitempty"`
	// Began stays the same until the next login.
	Began record.Began `json:"began,omitempty"`
	// Values is gob, as in gorilla's own stores, so that they keep their types.
	Values []byte `json:"values,omitempty"`
}

func (s *Store) pack(session *gorilla.Session) (c contents, err error) {
	maxAge := session.Options.MaxAge
	c = contents{Name: session.Name(), User: []byte(User(session)), MaxAge: maxAge, DefaultAge: maxAge == s.Options.MaxAge}
	c.Began = originOf(session).stored.Began.OrNow()
	values := maps.Clone(session.Values)
	delete(values, userKey{})
	if c.Values, err = record.Encode(values); err != nil {
		return c, fmt.Errorf("sessions: cannot encode the values; pass your own types to gob.Register: %w", err)
	}
	// The next request would take them for an earlier release's, and start afresh.
	if _, err := record.Decode(c.Values); err != nil {
		return c, fmt.Errorf("sessions: the values cannot be decoded again: %w", err)
	}
	return c, nil
}

func (c contents) unpack() (map[any]any, error) {
	values, err := record.Decode(c.Values)
	if err == nil && len(c.User) > 0 {
		values[userKey{}] = string(c.User)
	}
	return values, err
}

func (c contents) same(other contents) bool {
	return string(c.User) == string(other.User) && c.MaxAge == other.MaxAge && record.SameValues(c.Values, other.Values)
}

func (c contents) belongsTo(cookieName string) bool { return c.Name == "" || c.Name == cookieName }

// ttl is how long the session lasts if it is saved now. The error is
// ErrLoggedOut if its lifetime is over.
func (c contents) ttl(lifetime time.Duration) (time.Duration, error) {
	idle := time.Duration(min(c.MaxAge, longestMaxAge)) * time.Second
	return c.Began.TTL(cmp.Or(idle, browserSessionTTL), lifetime)
}
