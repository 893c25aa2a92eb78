package fiberstorage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/inkanstore/inkanstore/sessions/internal/record"
)

// Fiber does not say which of its middleware calls, and apps choose the keys.
// So a session is told by its value, which has one of two formats.
const (
	// codecTag starts the record of a session that has a Codec. Its version follows.
	codecTag = "\x00FSR"
	// gobMapEnd ends gob's description of a map[any]any, which is every other session.
	gobMapEnd = "\x01\x10\x01\x10\x00\x00"
)

var errOpaqueLogin = errors.New("its Codec hides the login, so that a logout could not be enforced; use one that keeps strings as they are")

func isSession(value []byte) bool {
	stream := fields(value)
	return bytes.HasPrefix(value, []byte(codecTag)) || bytes.HasSuffix(stream.next(), []byte(gobMapEnd))
}

// loginIn returns a session's login, which is the zero value if it has none. It
// fails if the session cannot be read.
func loginIn(session []byte) (login, error) {
	body, hasCodec := bytes.CutPrefix(session, []byte(codecTag))
	if !hasCodec {
		values, err := record.Decode(session)
		return loginOf(func(key any) any { return values[key] }), err
	}
	f := fields(body)
	if version := f.number(); version != 1 {
		return login{}, fmt.Errorf("version %d of Fiber's format is unknown; upgrade inkanstore", version)
	}
	f.next()             // the Codec's name
	if f.number() == 1 { // a deadline, in seconds and nanoseconds
		f.number()
		f.number()
	}
	f.number() // the count of values
	for len(f) > 0 {
		if key, value := f.next(), f.next(); string(key) == loginKey {
			if l := parseLogin(string(value)); l.exists() {
				return l, nil
			}
			return login{}, errOpaqueLogin
		}
	}
	return login{}, nil
}

// fields reads varints, and bytes that follow their length. It is empty after a fault.
type fields []byte

func (f *fields) number() uint64 {
	n, size := binary.Uvarint(*f)
	if size <= 0 {
		size = len(*f)
	}
	*f = (*f)[size:]
	return n
}

func (f *fields) next() (field []byte) {
	n := f.number()
	if n > uint64(len(*f)) {
		*f = nil
		return nil
	}
	field, *f = (*f)[:n], (*f)[n:]
	return field
}
