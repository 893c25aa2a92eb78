package sessions

import (
	"net/http"
	"slices"

	gorilla "github.com/gorilla/sessions"

	"github.com/inkanstore/inkanstore/sessions/internal/record"
)

// spareName names a second cookie with a login's id. A slow reply that was saved
// before the login still overwrites the first cookie, but not this one.
func spareName(name string) string { return name + ".login" }

// sentIDs returns the ids that a request has for a session, logins first.
func sentIDs(r *http.Request, name string) []id {
	var logins, anonymous []id
	for _, cookie := range append(r.CookiesNamed(name), r.CookiesNamed(spareName(name))...) {
		if id, _ := parseID(cookie.Value); id.isLogin() {
			logins = withID(logins, cookie.Value)
		} else {
			anonymous = withID(anonymous, cookie.Value)
		}
		if len(logins)+len(anonymous) == record.MaxSentIDs {
			break
		}
	}
	return append(logins, anonymous...)
}

// withID adds an id, unless it is malformed or there already.
func withID(ids []id, text string) []id {
	if id, ok := parseID(text); ok && !slices.Contains(ids, id) {
		return append(ids, id)
	}
	return ids
}

// setCookies sets a cookie of each name, and keeps shared caches from handing
// them to other visitors.
func setCookies(w http.ResponseWriter, options *gorilla.Options, value string, names ...string) {
	for _, name := range names {
		http.SetCookie(w, gorilla.NewCookie(name, value, options))
	}
	header := w.Header()
	header.Set("Cache-Control", record.Private(header.Values("Cache-Control")))
	// In lower case it is a line of its own, which outlasts a later Header.Set.
	header["cache-control"] = []string{"private"}
	for _, name := range record.CDNHeaders {
		header.Del(name)
	}
}

// headerSent reports whether it is too late for a cookie. Gin's and Negroni's
// writers tell; net/http's own does not.
func headerSent(w http.ResponseWriter) bool {
	switch w := w.(type) {
	case interface{ Written() bool }:
		return w.Written()
	case interface{ Unwrap() http.ResponseWriter }:
		return headerSent(w.Unwrap())
	}
	return false
}
