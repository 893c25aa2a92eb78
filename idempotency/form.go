package idempotency

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/textproto"
	"slices"
	"strings"
)

// form has a digest of each value of each field. It is the same whether the form
// is read here or was parsed by net/http, which keeps the order of one field's
// values, but not of the fields.
type form map[field][]string

type field struct {
	name string
	file bool
}

func (f form) sum() []byte {
	var fields [][]byte
	for field, values := range f {
		fields = append(fields, fmt.Appendf(nil, "%q %t %q", field.name, field.file, values))
	}
	slices.SortFunc(fields, bytes.Compare)
	return []byte(digest(fields...))
}

// add adds a value. A file, unlike text, comes with a header.
func (f form) add(name string, header textproto.MIMEHeader, content io.Reader) error {
	hash := sha256.New()
	if header != nil {
		// The whole name: the one that net/http gives has lost its directory.
		_, disposition, _ := mime.ParseMediaType(header.Get("Content-Disposition"))
		rest := maps.Clone(header)
		rest.Del("Content-Disposition")
		fmt.Fprintf(hash, "%q %q", disposition, rest) // fmt sorts a map
	}
	_, err := io.Copy(hash, content)
	to := field{name: name, file: header != nil}
	f[to] = append(f[to], string(hash.Sum(nil)))
	return err
}

func formValues(values map[string][]string) form {
	f := form{}
	for name, list := range values {
		for _, value := range list {
			_ = f.add(name, nil, strings.NewReader(value)) // reading a string cannot fail
		}
	}
	return f
}

// parsedUpload returns the fields of a multipart form that has been read already.
func parsedUpload(parsed *multipart.Form) (form, error) {
	f := formValues(parsed.Value)
	for name, files := range parsed.File {
		for _, file := range files {
			content, err := file.Open()
			if err == nil {
				err = errors.Join(f.add(name, file.Header, content), content.Close())
			}
			if err != nil {
				return nil, fmt.Errorf("idempotency: reading an uploaded file: %w", err)
			}
		}
	}
	return f, nil
}

// rawUpload returns the fields of a multipart body, or nil if it is malformed.
// Parts without a name, as in multipart/mixed, are the files of one field.
func rawUpload(body []byte, boundary string) form {
	f, parts := form{}, multipart.NewReader(bytes.NewReader(body), boundary)
	for {
		part, err := parts.NextPart()
		if err == io.EOF { // a wrapped EOF is a body that was cut short
			return f
		}
		if err != nil {
			return nil
		}
		header := part.Header
		if part.FormName() != "" && part.FileName() == "" {
			header = nil
		}
		if f.add(part.FormName(), header, part) != nil {
			return nil
		}
	}
}
