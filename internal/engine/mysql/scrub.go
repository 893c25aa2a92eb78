package mysql

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/inkanstore/inkanstore/internal/fault"
)

// Scrub returns err without the data that a server quotes in its messages. It
// builds a new error, so the original is nowhere down the chain.
func (Engine) Scrub(err error) error {
	var server *mysql.MySQLError
	if !errors.As(err, &server) {
		if errors.Is(err, mysql.ErrPktTooLarge) {
			return fmt.Errorf("%w: %w", fault.ErrTooLarge, err)
		}
		return err
	}
	return &mysql.MySQLError{Number: server.Number, SQLState: server.SQLState, Message: scrubMessage(server.Message)}
}

// The server does not escape what it quotes and cuts long messages short, so
// quotes cannot be paired up. After the first one, only these known phrases of
// the server's own survive.
var (
	openingQuote = regexp.MustCompile("(?:^|[^A-Za-z])(['\"`])")
	ownWords     = regexp.MustCompile(
		`'(@| for key | for column | for table | in table | in | to database )'` +
			`|'( at row \d{1,4}| doesn't exist| doesn't have a default value| cannot be null| already exists| \(using password: (?:YES|NO)\))$`)
)

func scrubMessage(message string) string {
	at := openingQuote.FindStringSubmatchIndex(message)
	if at == nil {
		return message
	}
	var out strings.Builder
	out.WriteString(message[:at[2]])
	out.WriteString("'…'")
	for _, words := range ownWords.FindAllStringSubmatch(message[at[3]:], -1) {
		if between, tail := words[1], words[2]; between != "" {
			out.WriteString(between + "'…'")
		} else {
			out.WriteString(tail)
		}
	}
	return out.String()
}
