// Package ginsessions is a store for github.com/gin-contrib/sessions that any
// number of processes can share.
package ginsessions

import (
	"cmp"
	"net/http"

	contrib "github.com/gin-contrib/sessions"
	gorilla "github.com/gorilla/sessions"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/sessions"
)

// ErrLoggedOut is what Save returns if the session ended while the request was running.
var ErrLoggedOut = sessions.ErrLoggedOut

// Store is a gin-contrib/sessions Store. It has the Lifetime, LogoutEverywhere
// and WithTx of the [sessions.Store] that it embeds, and the same sessions. It
// is safe for concurrent use.
type Store struct{ *sessions.Store }

var _ contrib.Store = (*Store)(nil)

// New returns a Store with the defaults of [sessions.New].
func New(store *inkanstore.Store) *Store { return &Store{sessions.New(store)} }

// Options sets what each session starts with. Call it before the first request.
// MaxAge and Secure are taken as given. Any other field that is left out keeps
// its value, so the cookie stays HttpOnly.
func (s *Store) Options(options contrib.Options) {
	s.Store.Options = s.filled(*options.ToGorillaOptions())
}

// filled returns options with the Store's in place of those left out.
// gin-contrib replaces them all, though callers mostly name only MaxAge.
func (s *Store) filled(o gorilla.Options) gorilla.Options {
	own := s.Store.Options
	o.Path, o.Domain = cmp.Or(o.Path, own.Path), cmp.Or(o.Domain, own.Domain)
	o.SameSite, o.HttpOnly = cmp.Or(o.SameSite, own.SameSite), o.HttpOnly || own.HttpOnly
	return o
}

// Get is New that loads a session only once in a request.
func (s *Store) Get(r *http.Request, name string) (*gorilla.Session, error) {
	return gorilla.GetRegistry(r).Get(s, name)
}

// loadErrorKey holds the error in the values of a session that failed to load,
// since gin-contrib only logs it. Such a session is never stored.
type loadErrorKey struct{}

// New is [sessions.Store.New].
func (s *Store) New(r *http.Request, name string) (*gorilla.Session, error) {
	session, err := s.Store.New(r, name)
	if err != nil {
		session.Values[loadErrorKey{}] = err
	}
	return session, err
}

// Save is [sessions.Store.Save]. What the session's own options leave out,
// Secure included, is taken from the Store's.
func (s *Store) Save(r *http.Request, w http.ResponseWriter, session *gorilla.Session) error {
	if session.Options != nil {
		*session.Options = s.filled(*session.Options)
		session.Options.Secure = session.Options.Secure || s.Store.Options.Secure
	}
	if step, ok := session.Values[stepKey{}].(step); ok {
		delete(session.Values, stepKey{})
		return step(s.Store, r, w, session)
	}
	return s.Store.Save(r, w, session)
}
