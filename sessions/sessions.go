// Package sessions is a gorilla/sessions Store that any number of processes
// can share. The cookie holds a random id, and the database only its hash.
//
// For Fiber, see the package fiberstorage.
package sessions

import (
	"database/sql"
	"errors"
	"net/http"
	"time"

	gorilla "github.com/gorilla/sessions"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/sessions/internal/record"
)

const (
	day           = 24 * 60 * 60 // in seconds, as MaxAge is
	defaultMaxAge = 7 * day
	// longestMaxAge is the cap that browsers put on a cookie.
	longestMaxAge = 400 * day
	// browserSessionTTL is for a MaxAge of 0: the server cannot see a browser close.
	browserSessionTTL = day * time.Second
)

// ErrLoggedOut means that the session ended while the request was running: by a
// logout, a new login or expiry. No cookie was sent, and it stays ended.
var ErrLoggedOut = record.ErrEnded

// Store is a gorilla/sessions Store. It is safe for concurrent use.
type Store struct {
	// Options are what each session starts with. Change them before the first
	// request. A session lasts MaxAge seconds from its last Save, or a day if
	// that is 0.
	Options gorilla.Options
	// Lifetime is how long a session lasts from its login, or else from its first
	// Save, however often it is saved. With 0 it is 30 days, or the session's
	// MaxAge if that is longer. If negative, there is no limit. Change it before
	// the first request.
	Lifetime time.Duration

	store *inkanstore.Store
}

var _ gorilla.Store = (*Store)(nil)

// New returns a Store in the namespace "sessions". Its cookies are Secure,
// HttpOnly and SameSite=Lax, and last a week from the last Save.
func New(store *inkanstore.Store) *Store {
	return &Store{
		Options: gorilla.Options{Path: "/", MaxAge: defaultMaxAge, Secure: true, HttpOnly: true, SameSite: http.SameSiteLaxMode},
		store:   record.Namespace(store),
	}
}

// WithTx returns this Store inside tx's transaction, so that, say,
// [Store.LogoutEverywhere] commits together with a new password. Once the
// transaction has ended, Save works outside it.
func (s *Store) WithTx(tx *gorm.DB) *Store { return s.on(s.store.WithTx(tx)) }

func (s *Store) on(store *inkanstore.Store) *Store {
	moved := *s
	moved.store = store
	return &moved
}

// Get is New that loads a session only once in a request.
func (s *Store) Get(r *http.Request, name string) (*gorilla.Session, error) {
	return gorilla.GetRegistry(r).Get(s, name)
}

// New loads the session that the request's cookie names. If there is none, it
// returns an empty one, which gets an id of its own when saved. A session that
// was saved under another cookie's name, or whose values no longer decode,
// counts as none. With an error comes an empty session that Save refuses.
func (s *Store) New(r *http.Request, name string) (*gorilla.Session, error) {
	session := gorilla.NewSession(s, name)
	s.reset(session)
	err := s.load(r.Context(), session, sentIDs(r, name))
	originOf(session).failed = err != nil
	return session, err
}

// Save stores the session and sets its cookie. If the request changed nothing,
// it only extends the session, and so keeps what others saved meanwhile. It
// returns [ErrLoggedOut] if the session has ended since it was loaded. With a
// negative MaxAge, it ends the session.
func (s *Store) Save(r *http.Request, w http.ResponseWriter, session *gorilla.Session) error {
	err := s.save(r, w, session)
	if errors.Is(err, sql.ErrTxDone) { // a session outlives the transaction that loaded it
		return s.on(s.store.WithoutTx()).save(r, w, session)
	}
	return err
}

// reset makes the session a new, empty one.
func (s *Store) reset(session *gorilla.Session) {
	options := s.Options
	session.ID, session.IsNew, session.Values, session.Options = "", true, map[any]any{}, &options
	*originOf(session) = origin{known: true}
}

// options returns the session's options, which an app may have set to nil.
func (s *Store) options(session *gorilla.Session) *gorilla.Options {
	if session.Options == nil {
		options := s.Options
		session.Options = &options
	}
	return session.Options
}
