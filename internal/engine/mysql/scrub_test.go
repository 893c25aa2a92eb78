package mysql

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/fault"
)

func TestScrubKeepsTheServersOwnWords(t *testing.T) {
	for message, want := range map[string]string{
		"Duplicate entry 'k' for key 'inkan_store.PRIMARY'":          "Duplicate entry '…' for key '…'",
		"Duplicate entry 'it's' for key 'PRIMARY'":                   "Duplicate entry '…' for key '…'",
		"Data too long for column 'v' at row 1":                      "Data too long for column '…' at row 1",
		"Table 'app.inkan_store' doesn't exist":                      "Table '…' doesn't exist",
		"Access denied for user 'app'@'host' (using password: YES)":  "Access denied for user '…'@'…' (using password: YES)",
		"Can't execute statement in a READ ONLY transaction":         "Can't execute statement in a READ ONLY transaction",
		"Truncated incorrect INTEGER value: 'cut sho":                "Truncated incorrect INTEGER value: '…'",
		`Invalid JSON text: "Invalid value." at position 0 in 'abc'`: "Invalid JSON text: '…'",
	} {
		state := [5]byte([]byte("23000"))
		got := Engine{}.Scrub(fmt.Errorf("wrapped: %w", &mysql.MySQLError{Number: 1062, SQLState: state, Message: message}))
		assert.Equal(t, &mysql.MySQLError{Number: 1062, SQLState: state, Message: want}, got)
	}
}

func TestScrubOfOtherErrors(t *testing.T) {
	require.NoError(t, Engine{}.Scrub(nil))
	require.Same(t, io.EOF, Engine{}.Scrub(io.EOF))
	require.ErrorIs(t, Engine{}.Scrub(mysql.ErrPktTooLarge), fault.ErrTooLarge)
}

// quoting are messages in which a server quotes data, at the %s.
var quoting = []string{
	"Duplicate entry '%s' for key 'inkan_store.PRIMARY'",
	"Incorrect string value: '%s' for column 'v' at row 1",
	"Incorrect string value: '%s' for column `app`.`inkan_store`.`v` at row 1",
	"Truncated incorrect INTEGER value: '%s'",
	"BIGINT value is out of range in '(cast('%s' as signed) + 1)'",
	`Invalid JSON text in argument 1 to function cast_as_json: "Invalid value." at position 0 in '%s'.`,
	`Can't convert "%s"`,
	"Unknown column `%s` in 'field list'",
	"'%s' is not allowed",
}

// harmless is all that may follow a message's first quote. A secret can imitate
// these words, but nothing else of it gets through.
var harmless = regexp.MustCompile(`^('…'((@| for key | for column | for table | in table | in | to database )'…')*` +
	`( at row \d{1,4}| doesn't exist| doesn't have a default value| cannot be null| already exists| \(using password: (YES|NO)\))?)?$`)

func FuzzScrub(f *testing.F) {
	for _, secret := range []string{"secret", "it's", `a"b'c` + "`d", "x' for key 'secret", "' at row 4111111111111111", "a'\nsecret", "\xff'", ""} {
		for _, cut := range []uint16{20, 24, 40, 512} {
			f.Add(secret, cut)
		}
	}
	f.Fuzz(func(t *testing.T, secret string, cut uint16) {
		for _, format := range quoting {
			// Whatever comes before the first quote is the server's.
			lead := format[:strings.IndexAny(strings.Replace(format, "Can't", "Can t", 1), "'\"`")]
			message := fmt.Sprintf(format, secret)
			message = message[:min(int(cut), len(message))]

			err := Engine{}.Scrub(errors.Join(io.EOF, &mysql.MySQLError{Number: 1, Message: message}))
			scrubbed, ok := err.(*mysql.MySQLError) //nolint:errorlint // A wrapper could hold the original.
			require.True(t, ok)
			rest, ok := strings.CutPrefix(scrubbed.Message, lead[:min(len(lead), len(message))])
			require.True(t, ok && harmless.MatchString(rest), "%q became %q", message, scrubbed.Message)
		}
	})
}
