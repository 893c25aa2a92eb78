package sessions

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	gorilla "github.com/gorilla/sessions"

	"github.com/inkanstore/inkanstore/sessions/internal/record"
)

// load fills the session from the first of ids that is live, if any is.
func (s *Store) load(ctx context.Context, session *gorilla.Session, ids []id) error {
	rows, err := s.read(ctx, session.Name(), ids)
	if err != nil {
		return err
	}
	for _, id := range ids {
		stored, err := rows.live(id)
		if err == nil && (stored.Name == "" || stored.Began == 0) {
			stored.Began, err = s.complete(ctx, id, session.Name())
		}
		if errors.Is(err, ErrLoggedOut) {
			continue
		} else if err != nil {
			return err
		}
		// All or nothing: the value that is lost may be the one that restricts the user.
		if values, err := stored.unpack(); err == nil {
			session.ID, session.IsNew, session.Values, session.Options.MaxAge = id.text, false, values, stored.MaxAge
			*originOf(session) = origin{known: true, id: id.text, stored: stored}
			break
		}
	}
	return nil
}

// complete gives a session what an earlier release did not store: the first
// cookie's name that it is sent under, and a lifetime that begins now.
func (s *Store) complete(ctx context.Context, id id, name string) (record.Began, error) {
	var stored contents
	err := s.store.Update(ctx, id.key(), &stored, 0, func(found bool) error {
		if !found || !stored.belongsTo(name) {
			return ErrLoggedOut
		}
		if stored.Name == "" {
			stored.Name, stored.DefaultAge = name, stored.MaxAge == s.Options.MaxAge
		}
		stored.Began = stored.Began.OrNow()
		return nil
	})
	return stored.Began, err
}

// rows are what the store has for the ids of one cookie's name.
type rows struct {
	name       string
	defaultAge int
	lifetime   time.Duration
	byKey      map[string]json.RawMessage
}

// read reads sessions, their users' generations and more keys in one statement.
func (s *Store) read(ctx context.Context, name string, ids []id, keys ...string) (rows, error) {
	r := rows{name: name, defaultAge: s.Options.MaxAge, lifetime: s.Lifetime}
	if len(ids) == 0 {
		return r, nil
	}
	for _, id := range ids {
		keys = append(keys, id.key())
		if id.isLogin() {
			keys = append(keys, record.GenerationKey(id.userHash))
		}
	}
	err := s.store.GetMany(ctx, keys, &r.byKey)
	return r, err
}

// current reads a session again. The error is ErrLoggedOut if it has ended.
func (s *Store) current(ctx context.Context, name string, session id) (contents, error) {
	rows, err := s.read(ctx, name, []id{session})
	if err != nil {
		return contents{}, err
	}
	return rows.live(session)
}

// contents returns nil for a row that is missing or unreadable.
func (r rows) contents(id id) *contents {
	var stored *contents
	if json.Unmarshal(r.byKey[id.key()], &stored) != nil {
		return nil
	}
	return stored
}

// live returns a session, or ErrLoggedOut if the id opens none under this name.
func (r rows) live(id id) (contents, error) {
	stored := r.contents(id)
	if stored == nil || !stored.belongsTo(r.name) {
		return contents{}, ErrLoggedOut
	}
	if stored.DefaultAge {
		stored.MaxAge = r.defaultAge
	}
	if _, err := stored.ttl(r.lifetime); err != nil || !id.isLogin() {
		return *stored, err
	}
	generation, err := record.ParseGeneration(r.byKey[record.GenerationKey(id.userHash)])
	if err == nil && generation != id.generation {
		err = ErrLoggedOut
	}
	return *stored, err
}

// ownKeys returns the keys of the ids, but for another cookie's sessions.
func (r rows) ownKeys(ids []id) (keys []string) {
	for _, id := range ids {
		if stored := r.contents(id); stored == nil || stored.belongsTo(r.name) {
			keys = append(keys, id.key())
		}
	}
	return keys
}

// allReplaced reports whether a request with these ids left before a login that
// has just replaced them. An interim id may be younger than that login. The read
// must have included their replacedKeys.
func (r rows) allReplaced(ids []id) bool {
	replaced := func(i id) bool { return r.byKey[i.replacedKey(r.name)] != nil }
	return slices.ContainsFunc(ids, replaced) && !slices.ContainsFunc(ids, func(i id) bool { return !replaced(i) && !i.isInterim() })
}

func replacedKeys(name string, ids []id) (keys []string) {
	for _, id := range ids {
		keys = append(keys, id.replacedKey(name))
	}
	return keys
}
