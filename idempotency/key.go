package idempotency

import (
	"fmt"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/dunglas/httpsfv"
)

const (
	keyHeader = "Idempotency-Key"
	// MaxKeyLength is the most characters in a key, without its quoting.
	MaxKeyLength = 255
)

// Key returns a request's Idempotency-Key, quoted or bare, or "" if it has none.
// Parameters after a quoted key, as in "k";a=1, are no part of it. A key that is
// empty, too long or not printable ASCII is [ErrInvalidKey], and so are several
// headers that disagree.
func Key(r *http.Request) (key string, err error) {
	for _, value := range r.Header.Values(keyHeader) {
		next, err := parseKey(strings.Trim(value, " \t"))
		if err != nil {
			return "", err
		}
		if key != "" && next != key {
			return "", fmt.Errorf("%w: the request has several", ErrInvalidKey)
		}
		key = next
	}
	return key, nil
}

func parseKey(value string) (string, error) {
	if item, err := httpsfv.UnmarshalItem([]string{value}); err == nil {
		if quoted, ok := item.Value.(string); ok {
			return quoted, checkLength(quoted)
		}
	}
	switch {
	case strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }):
		return "", fmt.Errorf("%w: it must be printable ASCII", ErrInvalidKey)
	case strings.ContainsAny(value, `",`):
		// A proxy joins repeated headers with a comma, which would make a new key.
		return "", fmt.Errorf("%w: a key with a comma or a quote must be one quoted string", ErrInvalidKey)
	}
	return value, checkLength(value)
}

func checkLength(key string) error {
	if key == "" || len(key) > utf8.UTFMax*MaxKeyLength || utf8.RuneCountInString(key) > MaxKeyLength {
		return fmt.Errorf("%w: it must have 1 to %d characters", ErrInvalidKey, MaxKeyLength)
	}
	return nil
}
