package idempotency

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"
)

// reply is what a handler answered.
type reply struct {
	Status int      `json:"status,omitempty"`
	Header []change `json:"header,omitempty"`
	Body   []byte   `json:"body,omitempty"`
	// Lost is set, alone, if the reply could not be kept.
	Lost bool `json:"lost,omitempty"`
}

// change is what a handler did to a header. Only changes are saved, because
// outer middleware sets its own headers afresh on a retry.
type change struct {
	Name string `json:"name"`
	// Values are bytes, since JSON would alter a string that is not UTF-8.
	Values [][]byte `json:"values,omitempty"`
	// Append keeps the values that were there.
	Append bool `json:"append,omitempty"`
}

// notReplayed are the headers that belong to one client, moment or connection.
var notReplayed = []string{
	"set-cookie", "date", "content-length", "ratelimit", "ratelimit-policy",
	"connection", "keep-alive", "proxy-authenticate", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade",
}

func validStatus(status int) bool { return status >= 100 && status <= 999 }

// asksForRetry reports whether a reply says "not now", and so is not final.
func asksForRetry(status int, header http.Header) bool {
	if status != http.StatusTooManyRequests && status != http.StatusServiceUnavailable {
		return false
	}
	for name, values := range header { // a handler may write to the map in any case
		if strings.EqualFold(name, "Retry-After") && len(values) > 0 {
			return true
		}
	}
	return false
}

func (r *reply) replay(w http.ResponseWriter, request http.Header) error {
	if r.Lost {
		return errNotKept
	}
	header, body := r.encodedFor(request)
	apply(w.Header(), header)
	w.Header().Set("Idempotent-Replayed", "true")
	w.WriteHeader(r.Status)
	_, _ = io.Copy(w, body) // a client that has gone can ask again
	return nil
}

// changes returns what turns before into after.
func changes(before, after http.Header) (list []change) {
	for name := range before {
		if _, kept := after[name]; !kept {
			list = append(list, change{Name: name})
		}
	}
	for name, values := range after {
		old, existed := before[name]
		if existed && slices.Equal(old, values) {
			continue
		}
		// Session middleware in front may set cookies on its own writer while the handler runs.
		shared := len(old) > 0 || name == "Set-Cookie"
		c := change{Name: name, Append: shared && len(values) > len(old) && slices.Equal(old, values[:len(old)])}
		if c.Append {
			values = values[len(old):]
		}
		for _, value := range values {
			c.Values = append(c.Values, []byte(value))
		}
		list = append(list, c)
	}
	return list
}

func apply(header http.Header, list []change) {
	for _, c := range list {
		if !c.Append {
			header[c.Name] = nil // which also stops net/http from adding its own
		}
		for _, value := range c.Values {
			header[c.Name] = append(header[c.Name], string(value))
		}
	}
}

// replayable returns the changes that a retry should get.
func replayable(list []change, connection []string) []change {
	hopByHop := strings.FieldsFunc(strings.ToLower(strings.Join(connection, ",")), func(r rune) bool { return r == ',' || r == ' ' })
	return slices.DeleteFunc(list, func(c change) bool {
		name := strings.ToLower(c.Name)
		return slices.Contains(notReplayed, name) || slices.Contains(hopByHop, name) ||
			strings.HasPrefix(name, "x-ratelimit-") || strings.HasPrefix(c.Name, http.TrailerPrefix) ||
			!utf8.ValidString(c.Name) // which net/http does not send, and the store would refuse
	})
}
