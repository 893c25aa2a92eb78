// Package logins has what a login needs beside a session: single-use [Tokens]
// for magic links and password resets, and a limit on [Attempts] per account.
package logins

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
)

const (
	namespace = "logins"
	// maxInput is the most bytes of a token or an account name that are looked at.
	maxInput = 1 << 10
)

var errNilStore = errors.New("logins: the store is nil")

// digest stands for any bytes in the store, without showing them.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}
