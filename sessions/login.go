package sessions

import (
	"context"
	"maps"
	"net/http"
	"slices"

	gorilla "github.com/gorilla/sessions"

	"github.com/inkanstore/inkanstore/sessions/internal/record"
)

// User returns who is logged in to the session, or "" if nobody is.
func User(session *gorilla.Session) string {
	user, _ := session.Values[userKey{}].(string)
	return user
}

// Login saves the session as the user's, under a new id, and ends the old id.
// The values and MaxAge are kept, unless they were another user's, and the
// Lifetime begins again. The user is the app's own id for them, and is compared
// byte for byte.
func (s *Store) Login(r *http.Request, w http.ResponseWriter, session *gorilla.Session, user string) error {
	return s.LoginIf(r, w, session, user, func() error { return nil })
}

// LoginIf is Login that first calls check, which reads and verifies the user's
// credentials, and returns its error. A [Store.LogoutEverywhere] that comes
// while check runs voids this login too, so an old password that is being
// verified cannot outlive its reset.
func (s *Store) LoginIf(r *http.Request, w http.ResponseWriter, session *gorilla.Session, user string, check func() error) error {
	generation, err := record.Generation(r.Context(), s.store, record.Hash(user))
	if err != nil {
		return err
	}
	if err := check(); err != nil {
		return err
	}
	old := withID(sentIDs(r, session.Name()), session.ID)
	next, err := s.successor(r.Context(), session, old, user, generation)
	if err != nil {
		return err
	}
	id := loginID(user, generation)
	stored, err := s.prepare(next, id)
	if err == nil {
		err = s.add(r.Context(), w, id, stored)
	}
	if err == nil {
		err = s.supersede(r.Context(), session.Name(), old)
	}
	if err != nil {
		return err
	}
	session.Values, session.Options = next.Values, next.Options
	s.saved(session, id, stored)
	setCookies(w, session.Options, id.text, session.Name(), spareName(session.Name()))
	return nil
}

// successor returns what a session with the old ids becomes when the user logs
// in. It is made on the side, so that a login that fails leaves the session as it was.
func (s *Store) successor(ctx context.Context, session *gorilla.Session, old []id, user string, generation int64) (_ *gorilla.Session, err error) {
	from, options := originOf(session), *s.options(session)
	if previous, _ := parseID(from.id); previous.isLogin() && previous.userHash != record.Hash(user) && options.MaxAge == from.stored.MaxAge {
		options.MaxAge = s.Options.MaxAge // it was the other user's "remember me"
	}
	next := gorilla.NewSession(s, session.Name())
	next.Options = &options

	var texts []string
	for _, id := range old {
		texts = append(texts, id.text)
	}
	retry := record.Retry{Store: s.store, CookieName: session.Name(), User: user, Generation: generation}
	if next.Values, err = retry.Values(ctx, texts...); err != nil {
		return nil, err
	}
	if previous := User(session); previous == "" || previous == user {
		maps.Copy(next.Values, session.Values)
		err = retry.Leave(ctx, from.id, from.stored.Values, func(key any) bool { return session.Values[key] != nil })
	}
	next.Values[userKey{}] = user
	return next, err
}

// supersede ends the ids that a new one takes the place of, and marks them, so
// that a request still on its way with them leaves the new cookie alone.
func (s *Store) supersede(ctx context.Context, name string, ids []id) error {
	if len(ids) == 0 {
		return nil
	}
	ctx, cancel := record.ForLogout(ctx)
	defer cancel()
	rows, err := s.read(ctx, name, ids)
	if err != nil {
		return err
	}
	marks := map[string]any{}
	for _, id := range ids {
		marks[id.replacedKey(name)] = true
	}
	if err := s.store.SetMany(ctx, marks, record.ReplacedTTL); err != nil {
		return err
	}
	return s.store.Delete(ctx, rows.ownKeys(ids)...)
}

// Logout ends the session and deletes its cookie. The session is then new and
// empty, so it may be saved again, say with a flash message.
func (s *Store) Logout(r *http.Request, w http.ResponseWriter, session *gorilla.Session) error {
	if err := s.end(r, w, session); err != nil {
		return err
	}
	s.reset(session)
	return nil
}

// LogoutEverywhere ends every session of the user, in every process, also those
// that a request is about to save. To keep the caller logged in, call Login
// after it.
func (s *Store) LogoutEverywhere(ctx context.Context, user string) error {
	return record.NextGeneration(ctx, s.store, user)
}

// end ends every session that the browser sent under this name, or another
// would take the ended one's place. So it also ends one that failed to load.
func (s *Store) end(r *http.Request, w http.ResponseWriter, session *gorilla.Session) error {
	ctx, cancel := record.ForLogout(r.Context())
	defer cancel()
	name := session.Name()
	ids := withID(sentIDs(r, name), session.ID)
	rows, err := s.read(ctx, name, ids, replacedKeys(name, ids)...)
	if err != nil {
		return err
	}
	if rows.allReplaced(ids) { // the browser's cookie is now a later login's, so it stays
		return s.store.Delete(ctx, rows.ownKeys(ids)...)
	}
	if err := s.store.Delete(ctx, append(rows.ownKeys(ids), replacedKeys(name, ids)...)...); err != nil {
		return err
	}
	*originOf(session) = origin{known: true}
	expired := *s.options(session)
	expired.MaxAge = -1
	names := []string{name, spareName(name)}
	if slices.ContainsFunc(ids, id.isInterim) {
		names = append(names, name+record.Interim)
	}
	setCookies(w, &expired, "", names...)
	return nil
}
