package logins

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
)

// ErrInvalidToken means that a token is unknown, used, ended, expired, or for
// another purpose. Which of these is not told.
var ErrInvalidToken = errors.New("logins: the token is invalid, used or expired")

// Tokens issues and redeems the single-use tokens of one purpose. It is safe for
// concurrent use.
type Tokens struct {
	store       *inkanstore.Store
	ttl         time.Duration
	independent bool
}

// TokenOption configures [NewTokens].
type TokenOption func(*Tokens)

// WithIndependentTokens makes redeeming a token leave its subject's others good,
// as invitations to one team need. [Tokens.Revoke] still ends them all.
func WithIndependentTokens() TokenOption { return func(t *Tokens) { t.independent = true } }

// NewTokens returns the Tokens for a purpose, such as "password-reset". Each
// lasts for ttl, and is good for no other purpose.
func NewTokens(store *inkanstore.Store, purpose string, ttl time.Duration, opts ...TokenOption) (*Tokens, error) {
	switch {
	case store == nil:
		return nil, errNilStore
	case purpose == "":
		return nil, errors.New("logins: the purpose is empty")
	case ttl < time.Millisecond:
		return nil, fmt.Errorf("logins: %w: a token must expire, after a millisecond or more, not %v", inkanstore.ErrInvalidTTL, ttl)
	}
	t := &Tokens{store: store.Namespace(namespace).Namespace("tokens").Namespace(purpose), ttl: ttl}
	for _, opt := range opts {
		opt(t)
	}
	return t, nil
}

// WithTx returns these Tokens inside tx's transaction. If that rolls back, a
// token that it issued never existed, and those that it redeemed or ended are
// good again. Until it ends, others wait to change the same subject's tokens.
func (t *Tokens) WithTx(tx *gorm.DB) *Tokens {
	view := *t
	view.store = t.store.WithTx(tx)
	return &view
}

// Issue returns a new token that stands for subject, such as a user's id. It has
// at least 128 random bits, and is safe in a URL. The subject is stored in
// clear, and the token only as a hash. The subject's earlier tokens stay good.
func (t *Tokens) Issue(ctx context.Context, subject string) (token string, err error) {
	if err := checkSubject(subject); err != nil {
		return "", err
	}
	round, err := t.rounds().latest(ctx, subject)
	if err != nil {
		return "", err
	}
	token = rand.Text()
	if err := t.store.Set(ctx, tokenKey(token), grant{subject, round}, t.ttl); err != nil {
		return "", err
	}
	return token, nil
}

// Redeem uses a token up, ends its subject's other tokens for this purpose, and
// returns the subject. Of many tries at once, with one of a subject's tokens or
// with several, one succeeds and the others get [ErrInvalidToken]. Case and
// surrounding space do not matter.
func (t *Tokens) Redeem(ctx context.Context, token string) (subject string, err error) {
	// The token is taken last, so that a failure before then leaves it good.
	g, err := lookUp(ctx, token, t.hold)
	switch {
	case err != nil:
	case t.independent:
		err = g.check(ctx, t.rounds().latest)
	default:
		err = t.rounds().win(ctx, g)
	}
	if err == nil {
		_, err = lookUp(ctx, token, t.store.Take)
	}
	if err != nil {
		return "", err
	}
	return g.Subject, nil
}

// Peek returns a token's subject, and leaves the token good. Use it for the page
// that a link opens, because mail scanners open links too.
func (t *Tokens) Peek(ctx context.Context, token string) (subject string, err error) {
	g, err := lookUp(ctx, token, t.store.Get)
	if err == nil {
		err = g.check(ctx, t.rounds().peek)
	}
	if err != nil {
		return "", err
	}
	return g.Subject, nil
}

// Revoke ends every token that has been issued to subject for this purpose. Call
// it when, say, a user's password or email address changes.
func (t *Tokens) Revoke(ctx context.Context, subject string) error {
	if err := checkSubject(subject); err != nil {
		return err
	}
	return t.rounds().end(ctx, subject)
}

// hold is Get by way of a write, which sees past a transaction's snapshot. On
// SQLite, too, a transaction that begins with a read cannot wait to write. What
// it adds for a missing key is no valid grant, and expires at once.
func (t *Tokens) hold(ctx context.Context, key string, dest any) (found bool, err error) {
	added, err := t.store.AddOrGet(ctx, key, grant{}, time.Millisecond, dest)
	return err == nil && !added, err
}

func (t *Tokens) rounds() rounds { return rounds{t.store.Namespace("rounds")} }

// grant is what is stored for a token.
type grant struct {
	Subject string `json:"subject"`
	Round   int64  `json:"round"`
}

// UnmarshalJSON also reads a bare subject, as the first version stored it, which
// is of round 0.
func (g *grant) UnmarshalJSON(text []byte) error {
	if bytes.HasPrefix(text, []byte(`"`)) {
		return json.Unmarshal(text, &g.Subject)
	}
	type fields grant
	return json.Unmarshal(text, (*fields)(g))
}

func checkSubject(subject string) error {
	// JSON cannot hold invalid UTF-8.
	if subject == "" || !utf8.ValidString(subject) {
		return errors.New("logins: the subject must be valid UTF-8, and not empty")
	}
	return nil
}

func lookUp(ctx context.Context, token string, read func(context.Context, string, any) (bool, error)) (g grant, err error) {
	if token == "" || len(token) > maxInput {
		return g, ErrInvalidToken
	}
	_, err = read(ctx, tokenKey(token), &g)
	if err == nil && g.Subject == "" {
		err = ErrInvalidToken
	}
	return g, err
}

// tokenKey needs no salt or slow hash, because a token is too random to guess.
func tokenKey(token string) string { return digest(strings.ToUpper(strings.TrimSpace(token))) }
