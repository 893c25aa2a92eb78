// Package record is what both kinds of session store do in the same way, such
// as hashing keys and keeping each user's generation.
//
// A generation counts how often a user was logged out everywhere. A login
// belongs to the generation in which it was made, and is void in any other. So
// one write ends every session, and nothing that a request in flight saves can
// undo it. The count never expires, or void logins would be good again.
package record

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"time"

	"github.com/inkanstore/inkanstore"
)

const logoutTimeout = 10 * time.Second

// ReplacedTTL is how long a request with a cookie that a login has replaced
// counts as one that left before the login.
const ReplacedTTL = time.Minute

// Interim ends the name of the cookie for a session that such a request starts.
// The browser may have the login's cookie by now, or may never get it, and the
// server cannot tell which. A cookie of another name is right in both cases.
const Interim = ".interim"

// MaxSentIDs bounds what a request's cookies of one name can cost. A browser
// sends one for each path and domain that the cookie was ever set for.
const MaxSentIDs = 32

// ErrNoUser refuses the name that stands for nobody.
var ErrNoUser = errors.New("sessions: the user's id is empty")

// Namespace returns the view in which sessions and generations are kept.
func Namespace(store *inkanstore.Store) *inkanstore.Store { return store.Namespace("sessions") }

// Hash is the stored form of a session's or a user's id.
func Hash(id string) string {
	sum := sha256.Sum256([]byte(id))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// ReplacedKey is the key of the mark that a login leaves on the cookie that it replaces.
func ReplacedKey(cookieName, id string) string { return "replaced:" + Hash(cookieName+"="+id) }

// GenerationKey is the key of the generation of the user with that Hash.
func GenerationKey(userHash string) string { return "user:" + userHash }

// Generation reads the generation of the user with that Hash.
func Generation(ctx context.Context, store *inkanstore.Store, userHash string) (int64, error) {
	if userHash == Hash("") {
		return 0, ErrNoUser
	}
	var row json.RawMessage
	if _, err := store.Get(ctx, GenerationKey(userHash), &row); err != nil {
		return 0, err
	}
	return ParseGeneration(row)
}

// ParseGeneration reads a generation's row, which is nil if there is none. One
// that cannot be read is an error, since any guess could undo a logout.
func ParseGeneration(row json.RawMessage) (int64, error) {
	if row == nil {
		return 0, nil
	}
	var generation *int64
	if json.Unmarshal(row, &generation) != nil || generation == nil {
		return 0, errors.New("sessions: the record of the user's logouts is damaged, so no login of theirs is accepted")
	}
	return *generation, nil
}

// NextGeneration logs a user out everywhere.
func NextGeneration(ctx context.Context, store *inkanstore.Store, user string) error {
	if user == "" {
		return ErrNoUser
	}
	ctx, cancel := ForLogout(ctx)
	defer cancel()
	_, err := store.Increment(ctx, GenerationKey(Hash(user)), 1, 0)
	return err
}

// ForLogout returns a context that outlasts ctx, because a logout must take
// effect even if the client has hung up.
func ForLogout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), logoutTimeout)
}
