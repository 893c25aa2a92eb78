package fiberstorage

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"

	"github.com/inkanstore/inkanstore/sessions/internal/record"
)

// The login is kept in the session's own values.
const (
	userKey  = "inkanstore.user"
	loginKey = "inkanstore.login"
	// The first version stored these in place of loginKey.
	generationKey = "inkanstore.generation"
	idHashKey     = "inkanstore.id"
)

// loginForm is plain text, so that it can be found inside any Codec's encoding of it.
var loginForm = regexp.MustCompile(`user=([\w-]{43}) generation=(\d{1,18}) id=([\w-]{43})`)

type login struct {
	userHash   string
	generation int64
	idHash     string // of the id that Login gave the session
}

func (l login) String() string {
	return fmt.Sprintf("user=%s generation=%d id=%s", l.userHash, l.generation, l.idHash)
}

func parseLogin(text string) login {
	parts := loginForm.FindStringSubmatch(text)
	if parts == nil {
		return login{}
	}
	generation, _ := strconv.ParseInt(parts[2], 10, 64) // 18 digits fit
	return login{parts[1], generation, parts[3]}
}

// loginOf returns the login in a session's values, or the zero value.
func loginOf(get func(key any) any) login {
	if text, ok := get(loginKey).(string); ok {
		return parseLogin(text)
	}
	user, _ := get(userKey).(string)
	generation, ok := get(generationKey).(int64)
	idHash, _ := get(idHashKey).(string)
	if !ok {
		return login{}
	}
	return login{record.Hash(user), generation, idHash}
}

func (l login) exists() bool { return l != login{} }

// madeFor reports whether key is that of the id that Login gave the session.
func (l login) madeFor(key string) bool {
	for id := range idsIn(key) {
		if l.exists() && (id == l.idHash || record.Hash(id) == l.idHash) {
			return true
		}
	}
	return false
}

// checkGeneration returns errEnded for a login that LogoutEverywhere has voided.
func (s *Storage) checkGeneration(ctx context.Context, l login) error {
	if !l.exists() {
		return nil
	}
	generation, err := record.Generation(ctx, s.users, l.userHash)
	return endedUnless(generation == l.generation, err)
}

// Session is Fiber's *session.Middleware or *session.Session.
type Session interface {
	ID() string
	Get(key any) any
	Set(key, value any)
	Regenerate() error
	Reset() error
}

var errNoSession = errors.New("sessions: the request has no session; put Fiber's session middleware in front of this handler")

// isNil also sees the nil pointer that session.FromContext returns.
func isNil(session Session) bool {
	v := reflect.ValueOf(session)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

// Login gives the session a new id and makes it the user's. The values are
// kept, unless they were another user's. The user is the app's own id for them,
// and is compared byte for byte.
func (s *Storage) Login(ctx context.Context, session Session, user string) error {
	return s.LoginIf(ctx, session, user, func() error { return nil })
}

// LoginIf is Login that first calls check, which reads and verifies the user's
// credentials, and returns its error. A [Storage.LogoutEverywhere] that comes
// while check runs voids this login too.
func (s *Storage) LoginIf(ctx context.Context, session Session, user string, check func() error) error {
	if isNil(session) {
		return errNoSession
	}
	generation, err := record.Generation(ctx, s.users, record.Hash(user))
	if err != nil {
		return err
	}
	if err := check(); err != nil {
		return err
	}
	if previous := session.Get(userKey); previous != nil && previous != user {
		err = session.Reset()
	} else if err = s.carry(ctx, session, user, generation); err == nil {
		err = session.Regenerate()
	}
	if err != nil {
		return err
	}
	session.Set(userKey, user)
	session.Set(loginKey, login{record.Hash(user), generation, record.Hash(session.ID())}.String())
	return nil
}

// carry leaves the session's values for a repeat of this login, and takes those
// that an earlier try left.
func (s *Storage) carry(ctx context.Context, session Session, user string, generation int64) error {
	r := requestOf(ctx)
	if len(r.ids) != 1 { // with several sessions, Fiber does not say which cookie is this one's
		return nil
	}
	name := slices.Collect(maps.Keys(r.ids))[0]
	retry := record.Retry{Store: s.users, CookieName: name, User: user, Generation: generation}
	earlier, err := retry.Values(ctx, r.ids[name])
	if err != nil {
		return err
	}
	for key, value := range earlier {
		if session.Get(key) == nil {
			session.Set(key, value)
		}
	}
	if len(earlier) > 0 { // they stay, for a third try
		return nil
	}
	return retry.Leave(ctx, r.ids[name], r.opened[name], func(key any) bool { return session.Get(key) != nil })
}

// User returns who is logged in to the session, or "" if nobody is. It resets a
// session whose user has been logged out everywhere since it was loaded.
func (s *Storage) User(ctx context.Context, session Session) (string, error) {
	if isNil(session) {
		return "", errNoSession
	}
	user, _ := session.Get(userKey).(string)
	if user == "" {
		return "", nil
	}
	login, err := loginOf(session.Get), errEnded
	if login.userHash == record.Hash(user) {
		err = s.checkGeneration(ctx, login)
	}
	if errors.Is(err, errEnded) {
		return "", session.Reset()
	} else if err != nil {
		return "", err
	}
	return user, nil
}

// LogoutEverywhere voids every login of the user, in every process, also those
// that a request is about to save. To keep the caller logged in, call Login
// after it.
func (s *Storage) LogoutEverywhere(ctx context.Context, user string) error {
	return record.NextGeneration(ctx, s.users, user)
}
