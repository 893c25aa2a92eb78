package ginsessions

import (
	"errors"
	"net/http"

	contrib "github.com/gin-contrib/sessions"
	gorilla "github.com/gorilla/sessions"

	"github.com/inkanstore/inkanstore/sessions"
)

// User returns who is logged in to the session, or "" if nobody is. It fails if
// the session could not be loaded, which the session's own Get does not tell.
func User(session contrib.Session) (string, error) {
	inner, err := unwrap(session)
	if err != nil {
		return "", err
	}
	err, _ = inner.Values[loadErrorKey{}].(error)
	return sessions.User(inner), err
}

// Login saves the session as the user's, under a new id, and ends the old id.
// See [sessions.Store.Login].
func Login(session contrib.Session, user string) error {
	return LoginIf(session, user, func() error { return nil })
}

// LoginIf is Login that first calls check, which reads and verifies the user's
// credentials, and returns its error. See [sessions.Store.LoginIf].
func LoginIf(session contrib.Session, user string, check func() error) error {
	if _, err := User(session); err != nil {
		return err
	}
	return run(session, func(store *sessions.Store, r *http.Request, w http.ResponseWriter, inner *gorilla.Session) error {
		return store.LoginIf(r, w, inner, user, check)
	})
}

// Logout ends the session and deletes its cookie. The session is then new and
// empty, so it may be saved again, say with a flash message.
func Logout(session contrib.Session) error { return run(session, (*sessions.Store).Logout) }

// A step is run by [Store.Save] in place of saving. Only there does gin-contrib
// show the writer that it sets cookies on. Behind other middleware c.Writer is
// another, and cookies set on both could reach the browser in the wrong order.
type step func(*sessions.Store, *http.Request, http.ResponseWriter, *gorilla.Session) error

type stepKey struct{}

func run(session contrib.Session, do step) error {
	if _, err := unwrap(session); err != nil {
		return err
	}
	session.Set(stepKey{}, do)
	return session.Save()
}

func unwrap(session contrib.Session) (*gorilla.Session, error) {
	if wrapper, ok := session.(interface{ Session() *gorilla.Session }); ok {
		if inner := wrapper.Session(); inner != nil {
			if _, ours := inner.Store().(*Store); ours {
				return inner, nil
			}
		}
	}
	return nil, errors.New("ginsessions: the session is not this store's; give gin-contrib's Sessions a valid cookie name and a store from ginsessions.New")
}
