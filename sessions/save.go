package sessions

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	gorilla "github.com/gorilla/sessions"

	"github.com/inkanstore/inkanstore/sessions/internal/record"
)

func (s *Store) save(r *http.Request, w http.ResponseWriter, session *gorilla.Session) error {
	if s.options(session).MaxAge < 0 {
		return s.end(r, w, session)
	}
	if session.ID == "" {
		return s.create(r, w, session)
	}
	id, ok := parseID(session.ID)
	if !ok {
		return errors.New("sessions: the session's ID is not one that this store made")
	}
	stored, err := s.prepare(session, id)
	if err != nil {
		return err
	}
	from := originOf(session)
	if from.unchanged(s, id, stored) {
		return s.extend(r.Context(), w, session, id)
	}
	if from.id != id.text { // the app set the ID, so only the row knows when the session began
		current, err := s.current(r.Context(), session.Name(), id)
		if err != nil {
			return err
		}
		stored.Began = current.Began.OrNow()
	}
	return s.replace(r.Context(), w, session, id, stored)
}

// prepare packs a session, and checks that it can be saved under id.
func (s *Store) prepare(session *gorilla.Session, id id) (contents, error) {
	if err := gorilla.NewCookie(session.Name(), id.text, session.Options).Valid(); err != nil {
		return contents{}, fmt.Errorf("sessions: %w", err)
	}
	if user := User(session); user != "" && id.userHash != record.Hash(user) {
		return contents{}, errors.New("sessions: the ID of a logged-in session was changed; for a new one, call Login")
	}
	return s.pack(session)
}

// create saves a session under a new, anonymous id.
func (s *Store) create(r *http.Request, w http.ResponseWriter, session *gorilla.Session) error {
	ctx, name, from, id := r.Context(), session.Name(), originOf(session), anonymousID()
	if from.failed {
		return errors.New("sessions: the session could not be loaded, and saving an empty one would replace it")
	}
	stored, err := s.prepare(session, id)
	if err != nil {
		return err
	}
	old := withID(sentIDs(r, name), from.id)
	rows, err := s.read(ctx, name, old, replacedKeys(name, old)...)
	if err != nil {
		return err
	}
	// To empty the ID is gorilla's way to ask for a new one.
	previous, renewing := parseID(from.id)
	if renewing {
		if _, err := rows.live(previous); err != nil {
			return err
		}
	}
	// A new id for an interim session is the app's own login, tried again.
	if rows.allReplaced(old) && !previous.isInterim() {
		id = interimID()
	}
	if err := s.add(ctx, w, id, stored); err != nil {
		return err
	}
	if renewing || !from.known {
		if err := s.supersede(ctx, name, old); err != nil {
			return err
		}
	}
	s.saved(session, id, stored)
	setCookies(w, session.Options, id.text, id.cookie(name))
	return nil
}

// add stores a session under an id that the browser has yet to learn.
func (s *Store) add(ctx context.Context, w http.ResponseWriter, id id, stored contents) error {
	if headerSent(w) {
		return errors.New("sessions: the reply has begun, so the cookie cannot be set; save or log in before writing to it")
	}
	if err := s.checkGeneration(ctx, id); err != nil {
		return err
	}
	ttl, err := stored.ttl(s.Lifetime)
	if err != nil {
		return err
	}
	return loggedOutUnless(s.store.Add(ctx, id.key(), stored, ttl))
}

func (s *Store) replace(ctx context.Context, w http.ResponseWriter, session *gorilla.Session, id id, stored contents) error {
	if err := s.checkGeneration(ctx, id); err != nil {
		return err
	}
	ttl, err := stored.ttl(s.Lifetime)
	if err != nil {
		return err
	}
	if err := loggedOutUnless(s.store.Replace(ctx, id.key(), stored, ttl)); err != nil {
		return err
	}
	names := []string{id.cookie(session.Name())}
	if id.isLogin() && stored.MaxAge != originOf(session).stored.MaxAge {
		names = append(names, spareName(session.Name())) // it must not outlast the first
	}
	s.saved(session, id, stored)
	setCookies(w, session.Options, id.text, names...)
	return nil
}

// extend reads the session again, since another request may have changed its MaxAge.
func (s *Store) extend(ctx context.Context, w http.ResponseWriter, session *gorilla.Session, current id) error {
	stored, err := s.current(ctx, session.Name(), current)
	if err != nil {
		return err
	}
	ttl, err := stored.ttl(s.Lifetime)
	if err != nil {
		return err
	}
	if err := loggedOutUnless(s.store.Expire(ctx, current.key(), ttl)); err != nil {
		return err
	}
	options := *session.Options
	options.MaxAge = stored.MaxAge
	setCookies(w, &options, current.text, current.cookie(session.Name()))
	return nil
}

// checkGeneration keeps a void login from being saved, since its cookie might
// overwrite that of a later one.
func (s *Store) checkGeneration(ctx context.Context, id id) error {
	if !id.isLogin() {
		return nil
	}
	generation, err := record.Generation(ctx, s.store, id.userHash)
	return loggedOutUnless(generation == id.generation, err)
}

func loggedOutUnless(ok bool, err error) error {
	if err == nil && !ok {
		return ErrLoggedOut
	}
	return err
}
