package postgres

import (
	"math"
	"strconv"
	"strings"
	"unicode"

	"github.com/inkanstore/inkanstore/internal/codec"
	"github.com/inkanstore/inkanstore/internal/run"
)

// quotedNote starts a note that is stored as a Go string literal.
const quotedNote = "\x01"

// note is a lock's holder or description as a text column can hold it. None takes
// a NUL, and a database that is not UTF-8 is only sure to take ASCII.
func note(c run.Conn, text string) string {
	unfit := func(r rune) bool { return r == 0 || (c.ASCII && r > unicode.MaxASCII) }
	if strings.HasPrefix(text, quotedNote) || strings.ContainsFunc(text, unfit) {
		return quotedNote + strconv.QuoteToASCII(text)
	}
	return text
}

// readNote undoes note.
func readNote(stored string) string {
	if literal, quoted := strings.CutPrefix(stored, quotedNote); quoted {
		if text, err := strconv.Unquote(literal); err == nil {
			return text
		}
	}
	return stored
}

// jsonNote is a lock's metadata as a text column can hold it.
func jsonNote(c run.Conn, raw []byte) []byte {
	if c.ASCII && raw != nil {
		raw, _ = codec.ToASCII(raw, math.MaxInt) // there is no limit to pass
	}
	return raw
}
