package fiberstorage

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/inkanstore/inkanstore/sessions/internal/record"
)

// twin is one of several cookies with the same name, as a browser sends after
// the app has changed the cookie's path or domain. Fiber reads only the first.
// If that is dead, the Storage answers for it with one that is live. An interim
// cookie counts as one of them.
type twin struct {
	key, id string
	interim bool
}

var tokenForm = regexp.MustCompile(`^[\w-]+$`)

// load returns the session that a request gets for key: a login if its cookies
// have one, or else the first that is live.
func (s *Storage) load(ctx context.Context, r *request, key string, stored entry) ([]byte, error) {
	names := r.sentCookies(key)
	var logins, anonymous, interim []twin
	values := map[twin][]byte{}
	for _, t := range r.sentTwins(key, names) {
		if t.key != key {
			stored = entry{}
			if _, err := s.values.Get(ctx, record.Hash(t.key), &stored); err != nil {
				return nil, err
			}
		}
		switch login, err := s.open(ctx, r, t.key, names, stored); {
		case errors.Is(err, errEnded):
		case err != nil:
			return nil, err
		case t.interim:
			interim = append(interim, t)
		case login.exists():
			logins = append(logins, t)
		default:
			anonymous = append(anonymous, t)
		}
		values[t] = stored.Value
	}
	live := slices.Concat(logins, anonymous, interim)
	if len(live) == 0 {
		return nil, nil
	}
	for _, name := range names {
		r.opened[name] = r.loaded[live[0].key].Value
	}
	if len(values) > 1 {
		r.twins[key] = live
	}
	return values[live[0]], nil
}

// sentTwins returns key itself, and the other cookies with its cookie's name.
func (r *request) sentTwins(key string, names []string) []twin {
	if twins := r.twins[key]; twins != nil { // Fiber reads again, and must get the same one
		return twins[:1]
	}
	twins := []twin{{key: key}}
	if _, canCorrect := r.c.(headerDeleter); !canCorrect || len(names) != 1 {
		return twins
	}
	first := r.ids[names[0]]
	for name, id := range r.sent {
		// Fiber goes on calling the session by the first id, so that must be of the usual form.
		if strings.TrimSuffix(name, record.Interim) != names[0] || id == first || len(id) != len(first) || !tokenForm.MatchString(first+id) {
			continue
		}
		t := twin{id: id, interim: name != names[0]}
		if prefix, plain := strings.CutSuffix(key, first); plain {
			t.key = prefix + id
		} else {
			t.key = strings.TrimSuffix(key, record.Hash(first)) + record.Hash(id)
		}
		if len(twins) < record.MaxSentIDs && !slices.Contains(twins, t) {
			twins = append(twins, t)
		}
	}
	return twins
}

// twinsOf returns the sessions that key stands for. The first is in use.
func (r *request) twinsOf(key string) []twin {
	if twins := r.twins[key]; twins != nil {
		return twins
	}
	return []twin{{key: key}}
}
