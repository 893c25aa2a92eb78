package sessions

import (
	"crypto/rand"
	"regexp"
	"strconv"
	"strings"

	"github.com/inkanstore/inkanstore/sessions/internal/record"
)

// An id is a random secret. After a login it is secret.userHash.generation, so
// that one statement can read both the session and its user's generation. The
// key is the hash of the whole, so an id with any part changed is unknown.
// The id of an interim session ends in record.Interim.
var idForm = regexp.MustCompile(`^[A-Z2-7]{26,64}(?:\.interim|\.([\w-]{43})\.(\d{1,18}))?$`)

type id struct {
	text       string
	userHash   string // "" before a login
	generation int64
}

func anonymousID() id { return id{text: rand.Text()} }

func interimID() id { return id{text: rand.Text() + record.Interim} }

func loginID(user string, generation int64) id {
	userHash := record.Hash(user)
	return id{rand.Text() + "." + userHash + "." + strconv.FormatInt(generation, 10), userHash, generation}
}

func parseID(text string) (_ id, ok bool) {
	parts := idForm.FindStringSubmatch(text)
	if parts == nil {
		return id{}, false
	}
	generation, _ := strconv.ParseInt(parts[2], 10, 64) // 0 if there is none
	return id{text, parts[1], generation}, true
}

func (i id) isLogin() bool { return i.userHash != "" }

func (i id) isInterim() bool { return strings.HasSuffix(i.text, record.Interim) }

// cookie returns the name of the cookie that holds the id of a session with that name.
func (i id) cookie(name string) string {
	if i.isInterim() {
		return name + record.Interim
	}
	return name
}

func (i id) key() string { return "id:" + record.Hash(i.text) }

func (i id) replacedKey(cookieName string) string { return record.ReplacedKey(cookieName, i.text) }
