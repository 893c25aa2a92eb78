package main

import (
	"errors"
	"net/http"
	"net/mail"
	"strings"

	"github.com/inkanstore/inkanstore/logins"
	"github.com/inkanstore/inkanstore/sessions"
)

const (
	cookieName = "webapp_session"
	adminUser  = "admin@example.com"
	maxEmail   = 254
)

// user returns who is logged in, or "". A request reads its session only once.
func (a *app) user(r *http.Request) (string, error) {
	session, err := a.sessions.Get(r, cookieName)
	return sessions.User(session), err
}

func (a *app) loggedIn(next http.Handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		switch user, err := a.user(r); {
		case err != nil:
			return err
		case user == "":
			fail(w, http.StatusForbidden, "Log in first.")
		default:
			next.ServeHTTP(w, r)
		}
		return nil
	}
}

// caller is user for a handler behind loggedIn, which has dealt with any error.
func (a *app) caller(r *http.Request) string {
	user, _ := a.user(r)
	return user
}

func (a *app) isAdmin(r *http.Request) (bool, error) {
	user, err := a.user(r)
	return user == adminUser, err
}

func (a *app) home(w http.ResponseWriter, r *http.Request) error {
	user, err := a.user(r)
	if err != nil {
		return err
	}
	return page{User: user}.render(w, http.StatusOK)
}

// sendLink shows the link on the page, so anybody can log in as anybody. A real
// app sends it to the address, and never shows it.
func (a *app) sendLink(w http.ResponseWriter, r *http.Request) error {
	address, err := mail.ParseAddress(r.PostFormValue("email"))
	if err != nil || len(address.Address) > maxEmail {
		return page{Problem: "That is not an email address."}.render(w, http.StatusBadRequest)
	}
	email := strings.ToLower(address.Address)
	attempt, err := a.attempts.Allow(r.Context(), email)
	if err != nil {
		return err
	}
	if !attempt.Allowed {
		return page{Problem: "Too many links were sent to that address. Try again later."}.render(w, http.StatusTooManyRequests)
	}
	token, err := a.links.Issue(r.Context(), email)
	if err != nil {
		return err
	}
	return page{SentTo: email, Token: token}.render(w, http.StatusOK)
}

// openLink only asks, because mail scanners open links too.
func (a *app) openLink(w http.ResponseWriter, r *http.Request) error {
	token := r.FormValue("token")
	email, err := a.links.Peek(r.Context(), token)
	if err != nil {
		return refuseLink(w, err)
	}
	return page{Confirm: email, Token: token}.render(w, http.StatusOK)
}

func (a *app) login(w http.ResponseWriter, r *http.Request) error {
	session, err := a.sessions.Get(r, cookieName)
	if err != nil {
		return err
	}
	email, err := a.links.Redeem(r.Context(), r.PostFormValue("token"))
	if err != nil {
		return refuseLink(w, err)
	}
	if err := a.attempts.Reset(r.Context(), email); err != nil {
		return err
	}
	if err := a.sessions.Login(r, w, session, email); err != nil {
		return err
	}
	http.Redirect(w, r, "/", http.StatusSeeOther)
	return nil
}

func refuseLink(w http.ResponseWriter, err error) error {
	if !errors.Is(err, logins.ErrInvalidToken) {
		return err
	}
	return page{Problem: "That link has been used or has expired."}.render(w, http.StatusForbidden)
}

func (a *app) logout(w http.ResponseWriter, r *http.Request) error {
	session, err := a.sessions.Get(r, cookieName)
	if err != nil {
		return err
	}
	// The form names the user whom its tab shows, whose session may have ended since.
	if user := r.PostFormValue("everywhere"); user != "" {
		if current := sessions.User(session); current != user {
			problem := "That session had already ended, so nobody was logged out. Log in as " + user + " and try again."
			return page{User: current, Problem: problem}.render(w, http.StatusForbidden)
		}
		if err := a.sessions.LogoutEverywhere(r.Context(), user); err != nil {
			return err
		}
	}
	if err := a.sessions.Logout(r, w, session); err != nil {
		return err
	}
	http.Redirect(w, r, "/", http.StatusSeeOther)
	return nil
}
