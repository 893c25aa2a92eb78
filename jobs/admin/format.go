package admin

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"html/template"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/inkanstore/inkanstore/jobs"
)

const (
	maxJSON = 64 << 10
	// maxIndented is small because indenting grows with the square of the nesting.
	maxIndented = 4 << 10
)

// formats return plain strings, so the template escapes all that they make.
var formats = template.FuncMap{
	"capital": capital,
	"count":   count,
	"cut":     cut,
	"json":    readable,
	"link":    place{}.URL,
	"span":    span,
	"since":   time.Since,
	"until":   time.Until,
	"now":     time.Now,
	"unique":  rand.Text,
	"utc":     func(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" },
}

func capital(state jobs.State) string {
	first, size := utf8.DecodeRuneInString(string(state))
	return string(unicode.ToUpper(first)) + string(state[size:])
}

// count groups digits, as in 1,204.
func count(n int64) string {
	text := strconv.FormatInt(n, 10)
	for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// span writes a duration in its two largest units.
func span(d time.Duration) string {
	switch s := int64(d / time.Second); {
	case s < 1:
		return "under 1 s"
	case s < 60:
		return fmt.Sprintf("%d s", s)
	case s < 3600:
		return fmt.Sprintf("%d min %d s", s/60, s%60)
	case s < 86400:
		return fmt.Sprintf("%d h %d min", s/3600, s/60%60)
	default:
		return fmt.Sprintf("%d d %d h", s/86400, s/3600%24)
	}
}

// cut shortens text to at most limit bytes, between two characters.
func cut(limit int, text string) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

// readable indents JSON. What is not JSON is shown as it is.
func readable(value json.RawMessage) string {
	var indented bytes.Buffer
	if len(value) <= maxIndented && json.Indent(&indented, value, "", "  ") == nil && indented.Len() <= maxJSON {
		return indented.String()
	}
	if len(value) <= maxJSON {
		return string(value)
	}
	return fmt.Sprintf("%s\n(%s bytes in all)", cut(maxJSON, string(value)), count(int64(len(value))))
}
