package sessions

import (
	"maps"
	"net/http"
	"slices"

	gorilla "github.com/gorilla/sessions"

	"github.com/inkanstore/inkanstore/sessions/internal/record"
)

// spareName names a second cookie with a login's id. A slow reply that was saved
// before the login still overwrites the first cookie, but not this one.
func spareName(name string) string { return name + ".login" }

// sentIDs returns the ids that a request has for a session, logins first, and an
// interim one last.
func sentIDs(r *http.Request, name string) []id {
	var logins, anonymous []id
	for _, cookie := range slices.Concat(r.CookiesNamed(name), r.CookiesNamed(spareName(name)), r.CookiesNamed(name+record.Interim)) {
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
	for _, name := range record.CDNHeaders {
		header.Del(name)
	}
	// In lower case each is a line of its own, which outlasts a later Header.Set.
	maps.Copy(header, http.Header{
		"cache-control": {"private"}, "vary": {"Cookie"},
		"cdn-cache-control": {"no-store"}, "cloudflare-cdn-cache-control": {"no-store"}, "surrogate-control": {"no-store"},
	})
}
