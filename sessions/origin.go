package sessions

import (
	"runtime"
	"sync"
	"weak"

	gorilla "github.com/gorilla/sessions"
)

// origin is what a session was when it was loaded or last saved.
type origin struct {
	known  bool // false for a session that the app made itself
	failed bool // loading it failed
	id     string
	stored contents
	// savedBy is set by a save. It is weak because a transaction holds the
	// request's context, and that holds the session.
	savedBy weak.Pointer[Store]
}

// origins holds each session's origin for as long as the session is in use.
// The only room inside a session is Values, which apps range over and replace.
var origins sync.Map

func originOf(session *gorilla.Session) *origin {
	key := weak.Make(session)
	o, loaded := origins.LoadOrStore(key, &origin{})
	if !loaded {
		runtime.AddCleanup(session, origins.Delete, any(key))
	}
	return o.(*origin) //nolint:forcetypeassert // Nothing else is stored.
}

// unchanged reports whether s would store nothing new. What another Store
// saved does not count, since that may have been in a transaction that rolled back.
func (o *origin) unchanged(s *Store, id id, next contents) bool {
	sure := o.savedBy == weak.Pointer[Store]{} || o.savedBy == weak.Make(s)
	return sure && o.id == id.text && o.stored.same(next)
}

// saved notes that the session is now stored.
func (s *Store) saved(session *gorilla.Session, id id, stored contents) {
	session.ID = id.text
	*originOf(session) = origin{known: true, id: id.text, stored: stored, savedBy: weak.Make(s)}
}
