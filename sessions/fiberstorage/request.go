package fiberstorage

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/inkanstore/inkanstore/sessions/internal/record"
)

// fiberCtx is the part of fiber.Ctx that is needed. Fiber passes the request's
// Ctx as the context of each call.
type fiberCtx interface {
	Get(key string, defaultValue ...string) string
	Cookies(key string, defaultValue ...string) string
	GetRespHeaders() map[string][]string
	Set(key, value string)
	Locals(key any, value ...any) any
}

// request is what a request has done with its sessions. Like a fiber.Ctx, it is
// for one goroutine.
type request struct {
	c       fiberCtx          // nil outside a request
	loaded  map[string]entry  // by key
	ids     map[string]string // the ids that were looked up, by the cookie's name
	opened  map[string][]byte // the sessions that they opened, by the cookie's name
	twins   map[string][]twin // the live ones, by the key that Fiber asked for; the first is in use
	renewed bool              // it deleted a session, as Regenerate and Reset do
	ended   []endedSession    // the sessions that it deleted
	beaten  bool              // another request was first to end a session that it had loaded
}

// endedSession is what a session may hand on to the one that takes its place.
type endedSession struct {
	login   login
	cookies []string
	began   record.Began
}

func (r *request) hasEnded(l login) bool {
	return slices.ContainsFunc(r.ended, func(e endedSession) bool { return e.login == l })
}

// began returns when the lifetime of a new session with these cookies began.
// After Regenerate it goes on. Reset and Destroy start another, and are told
// from Regenerate by their taking the cookie off the request.
func (r *request) began(cookies []string) record.Began {
	began := record.Now()
	regenerated := func(name string) bool { return slices.Contains(cookies, name) && r.c.Cookies(name) != "" }
	for _, old := range r.ended {
		if len(old.cookies) == 0 || slices.ContainsFunc(old.cookies, regenerated) {
			began = min(began, old.began.OrNow())
		}
	}
	return began
}

type requestKey struct{}

func requestOf(ctx context.Context) *request {
	c, _ := ctx.(fiberCtx)
	if c != nil {
		if r, ok := c.Locals(requestKey{}).(*request); ok {
			return r
		}
	}
	r := &request{c: c, loaded: map[string]entry{}, ids: map[string]string{}, opened: map[string][]byte{}, twins: map[string][]twin{}}
	if c != nil {
		c.Locals(requestKey{}, r)
	}
	return r
}

// keyMark comes before the id in a session's key, and after any StorageKeyPrefix.
const keyMark = "session:"

// idsIn yields what in a session's key may be its id, or the id's hash: what
// follows keyMark, or in early releases of Fiber v3 the whole key.
func idsIn(key string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for found := true; found && yield(key); {
			_, key, found = strings.Cut(key, keyMark)
		}
	}
}

func isKeyOf(key, id string) bool {
	ids := slices.Collect(idsIn(key))
	return id != "" && (slices.Contains(ids, id) || slices.Contains(ids, record.Hash(id)))
}

// sent yields the name and value of each of the request's cookies.
func (r *request) sent(yield func(name, value string) bool) {
	if r.c == nil {
		return
	}
	header := strings.Clone(r.c.Get("Cookie")) // Fiber reuses the request's memory
	for pair := range strings.SplitSeq(header, ";") {
		name, value, _ := strings.Cut(pair, "=")
		if !yield(strings.TrimSpace(name), strings.Trim(value, ` "`)) {
			return
		}
	}
}

// sentID returns the id that Fiber read from a cookie, which Reset removes.
func (r *request) sentID(name string) string { return cmp.Or(r.ids[name], r.c.Cookies(name)) }

// sentCookies returns the names of the request's cookies that hold key's id, and
// notes that they were looked up.
func (r *request) sentCookies(key string) (names []string) {
	for name := range r.sent {
		if own, ok := strings.CutSuffix(name, record.Interim); ok && r.c.Cookies(own) == r.c.Cookies(name) {
			continue // the session has moved on to its own cookie
		}
		if id := r.c.Cookies(name); !slices.Contains(names, name) && isKeyOf(key, id) {
			names, r.ids[name] = append(names, name), strings.Clone(id)
		}
	}
	return names
}

// replyCookies returns the names of the reply's cookies that hold key's id.
func (r *request) replyCookies(key string) (names []string) {
	for _, line := range r.replyHeader("Set-Cookie") {
		if name, id, _ := cutCookie(line); isKeyOf(key, id) {
			names = append(names, name)
		}
	}
	return names
}

func cutCookie(line string) (name, value, attributes string) {
	pair, attributes, _ := strings.Cut(line, ";")
	name, value, _ = strings.Cut(pair, "=")
	return name, value, attributes
}

func (r *request) replyHeader(name string) (lines []string) {
	if r.c == nil {
		return nil
	}
	for key, values := range r.c.GetRespHeaders() {
		if strings.EqualFold(key, name) {
			for _, value := range values {
				lines = append(lines, strings.Clone(value))
			}
		}
	}
	return lines
}

// correctCookie changes the cookie that Fiber sets before it saves. correct
// returns the new name=id, or "" to take the cookie back.
func (r *request) correctCookie(key string, correct func(name, id string) string) {
	lines := r.replyHeader("Set-Cookie")
	if len(r.replyCookies(key)) == 0 || !r.deleteHeader("Set-Cookie") {
		return
	}
	for _, line := range lines { // for this header, Set adds a line
		if name, old, attributes := cutCookie(line); !isKeyOf(key, old) {
			r.c.Set("Set-Cookie", line)
		} else if pair := correct(name, old); pair != "" {
			r.c.Set("Set-Cookie", pair+";"+attributes)
		}
	}
}

// keepPrivate keeps shared caches from handing the session's id to other visitors.
func (r *request) keepPrivate() {
	if r.c == nil {
		return
	}
	private := record.Private(r.replyHeader("Cache-Control"))
	r.deleteHeader("Cache-Control")
	r.c.Set("Cache-Control", private)
	for _, name := range record.CDNHeaders {
		r.deleteHeader(name)
	}
}

// headerDeleter is a fiber.Ctx, but for early releases of v3.
type headerDeleter interface{ Del(key string) }

// deleteHeader reports whether it could.
func (r *request) deleteHeader(name string) bool {
	c, ok := r.c.(headerDeleter)
	if ok {
		c.Del(name)
	}
	return ok
}
