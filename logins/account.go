package logins

import (
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/collate"
	"golang.org/x/text/language"
	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// unranked is the one key of all names with a numeral or Latin letter that is
// newer than the collation tables here. The server may take it for a plain one,
// so a key of its own for each would multiply the limit.
const unranked = "unranked"

var (
	ranked = rangetable.Assigned(collate.UnicodeVersion)
	// disguised are the other characters that MySQL ranks as plain ones and the
	// tables here do not: combining letters, two cuneiform numerals, boxed letters.
	disguised = &unicode.RangeTable{
		R16: []unicode.Range16{{Lo: 0x1de7, Hi: 0x1df4, Stride: 1}},
		R32: []unicode.Range32{{Lo: 0x12456, Hi: 0x12457, Stride: 1}, {Lo: 0x1f19b, Hi: 0x1f1ad, Stride: 1}},
	}
)

// countKeys returns where a name's attempts are counted. A name with ß has two
// counts, since that is "ss" to MySQL and "s" to MariaDB.
func countKeys(account string) ([]string, error) {
	if len(account) > maxInput {
		return nil, ErrAccountTooLong
	}
	keys := []string{digest(accountKey(account))}
	if strings.Contains(account, "ß") {
		keys = append(keys, digest(accountKey(strings.ReplaceAll(account, "ß", "s"))))
	}
	return slices.Compact(keys), nil
}

// accountKey is a name's sort key by base letters alone.
func accountKey(account string) string {
	if strings.ContainsFunc(account, func(r rune) bool { return isNew(r, unicode.Number, unicode.Latin) || unicode.Is(disguised, r) }) {
		return unranked
	}
	collator := collate.New(language.Und, collate.Loose) // not safe for concurrent use
	var buffer collate.Buffer
	visible := strings.Map(func(r rune) rune {
		switch {
		case r == 'ı': // an i to MariaDB
			return 'i'
		case unicode.Is(unicode.Cf, r) || isNew(r, unicode.Mark) || len(collator.KeyFromString(&buffer, string(r))) == 0:
			return -1
		}
		return r
	}, strings.ToValidUTF8(account, ""))
	folded := strings.TrimSpace(cases.Fold().String(norm.NFKC.String(visible)))
	return "=" + string(collator.KeyFromString(&buffer, folded))
}

// isNew reports whether r is of one of those kinds, and unknown to the collation tables.
func isNew(r rune, kinds ...*unicode.RangeTable) bool {
	return !unicode.Is(ranked, r) && unicode.In(r, kinds...)
}
