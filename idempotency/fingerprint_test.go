package idempotency_test

import (
	"encoding/json"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// typed is a body with its type and length.
func typed(contentType, text string) edit {
	return func(r *http.Request) {
		body(text)(r)
		r.ContentLength = int64(len(text))
		r.Header.Set("Content-Type", contentType)
	}
}

func form(text string) edit { return typed("application/x-www-form-urlencoded", text) }

// upload is a form of "name=value" and "name=file name=content", with a new boundary.
func upload(fields ...string) edit {
	var text strings.Builder
	parts := multipart.NewWriter(&text)
	for _, field := range fields {
		if words := strings.Split(field, "="); len(words) == 2 {
			_ = parts.WriteField(words[0], words[1])
		} else {
			file, _ := parts.CreateFormFile(words[0], words[1])
			fmt.Fprint(file, words[2])
		}
	}
	_ = parts.Close()
	return typed(parts.FormDataContentType(), text.String())
}

func behind(front func(*http.Request), next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		front(r)
		next.ServeHTTP(w, r)
	})
}

func checkCSRF(r *http.Request) { r.PostFormValue("csrf") }

func paid(w http.ResponseWriter, r *http.Request) {
	_ = r.ParseMultipartForm(1 << 20) // which PostFormValue skips after ParseForm
	created("paid "+r.PostFormValue("cents"))(w, r)
}

func TestAFormIsTheSameHoweverItIsEncodedOrRead(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn)
		var urls []string
		for _, front := range []func(*http.Request){
			func(*http.Request) {},
			checkCSRF,
			func(r *http.Request) { _ = r.ParseForm() },           // which leaves an upload unread
			func(r *http.Request) { _ = r.ParseMultipartForm(0) }, // which puts its files on disk
			func(r *http.Request) { checkCSRF(r); _ = r.Body.Close() },
		} {
			urls = append(urls, listen(t, behind(front, p.wrap(paid))))
		}
		for name, c := range map[string]struct{ same, others []edit }{
			"form": {
				[]edit{
					form("cents=100&to=a+b&to=c"), form("to=a%20b&to=c&cents=100"),
					typed("Application/X-WWW-Form-Urlencoded; charset=utf-8", "cents=100&to=a+b&to=c"),
				},
				[]edit{form("cents=999&to=a+b&to=c"), form("cents=100&to=c&to=a+b"), form("cents=100&to=a+bc"), form("cents=100&cc=a+b&cc=c"), form("")},
			},
			"upload": {
				[]edit{upload("cents=100", "f=a/b.txt=text"), upload("cents=100", "f=a/b.txt=text"), upload("f=a/b.txt=text", "cents=100")},
				[]edit{
					upload("cents=999", "f=a/b.txt=text"), upload("cents=100", "f=a/b.txt=next"), upload("cents=100", "f=c/b.txt=text"),
					upload("cents=100", "g=a/b.txt=text"), upload("cents=100", "f=text"), upload("cents=100"),
				},
			},
		} {
			for i, first := range urls {
				k := key(fmt.Sprint(name, i))
				send(t.Context(), first, k, c.same[0]).require(t, 201, "paid 100", false)
				for _, url := range urls {
					for _, same := range c.same {
						send(t.Context(), url, k, same).require(t, 201, "paid 100", true)
					}
					for n, other := range c.others {
						require.Equal(t, http.StatusUnprocessableEntity, send(t.Context(), url, k, other).status, "%s %d", name, n)
					}
				}
			}
		}
	})
}

func TestAnotherFormAfterAPanicIs422(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn)
		require.Panics(t, func() {
			behind(checkCSRF, p.wrap(func(http.ResponseWriter, *http.Request) { panic("bug") })).
				ServeHTTP(httptest.NewRecorder(), request(t.Context(), "/", form("cents=100")))
		})
		url := listen(t, behind(checkCSRF, p.wrap(paid)))
		require.Equal(t, http.StatusUnprocessableEntity, send(t.Context(), url, form("cents=999")).status)
		send(t.Context(), url, form("cents=100")).require(t, 201, "paid 100", false)
	})
}

func TestBodiesThatOnlyLookLikeForms(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		url := start(t, dsn).serve(created("done"))
		mixed := func(boundary, text string) edit {
			return typed("multipart/mixed; boundary="+boundary, strings.NewReplacer("|", boundary, "\n", "\r\n").Replace(text))
		}
		const two, cut = "--|\nContent-Id: 1\n\na\n--|\n\nb\n--|--", "--|\n\na\n--|\n"
		for name, c := range map[string]struct{ first, same, other edit }{
			"JSON":           {form(`{"a":"b+c"}`), form(`{"a":"b+c"}`), form(`{"a":"b c"}`)},
			"a bad escape":   {form("a=1&b=%x"), form("a=1&b=%x"), form("a=1&b=%y")},
			"part's header":  {mixed("x", two), mixed("y", two), mixed("x", strings.Replace(two, "1", "2", 1))},
			"parts in order": {mixed("x", two), mixed("y", two), mixed("x", "--|\n\nb\n--|\nContent-Id: 1\n\na\n--|--")},
			"cut short":      {mixed("x", cut+"\nb"), mixed("x", cut+"\nb"), mixed("x", cut+"\nc")},
			"white space":    {typed("text/plain", "\n"), typed("text/plain", "\n"), typed("text/plain", "")},
		} {
			send(t.Context(), url, key(name), c.first).require(t, 201, "done", false)
			send(t.Context(), url, key(name), c.same).require(t, 201, "done", true)
			require.Equal(t, http.StatusUnprocessableEntity, send(t.Context(), url, key(name), c.other).status, name)
		}
	})
}

func TestABodyThatWasReadInFrontIsRefusedWithTheCause(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn)
		const text = "{\"cents\":100}\n"
		for i, front := range []func(*http.Request){
			func(r *http.Request) { _ = json.NewDecoder(r.Body).Decode(new(any)) },
			func(r *http.Request) { _, _ = io.CopyN(io.Discard, r.Body, int64(len(text)-1)) },
			func(r *http.Request) { _, _ = io.ReadAll(r.Body); _ = r.Body.Close() },
		} {
			url := listen(t, behind(front, p.wrap(created("done"))))
			require.Equal(t, http.StatusInternalServerError, send(t.Context(), url, typed("application/json", text)).status)
			p.requireLogged("put the body back")

			// In chunks it might be an empty body, which is right until there are two to compare.
			k, asJSON := key(fmt.Sprint(i)), header("Content-Type", "application/json")
			send(t.Context(), url, k, asJSON, body(text)).require(t, 201, "done", false)
			chunked := send(t.Context(), url, k, asJSON, body(strings.Replace(text, "100", "999", 1)))
			require.Equal(t, http.StatusLengthRequired, chunked.status)
			require.Contains(t, chunked.body, "middleware in front")
		}
		p.requireRuns(3)

		// A body that is put back works, even if it is shorter, as decompressing can make it.
		url := listen(t, behind(func(r *http.Request) { r.Body = io.NopCloser(strings.NewReader("{}")) }, p.wrap(echo)))
		send(t.Context(), url, typed("application/json", text)).require(t, 201, "alice:{}", false)
		for _, replayed := range []bool{false, true} {
			send(t.Context(), p.serve(echo), key("empty"), body("")).require(t, 201, "alice:", replayed)
		}
	})
}

func TestAnUploadThatWasParsedInFrontIsLeftThere(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		r := request(t.Context(), "/", upload("f=a.txt=text"))
		require.NoError(t, r.ParseMultipartForm(0))
		defer func() { assert.NoError(t, r.MultipartForm.RemoveAll()) }()
		p := start(t, dsn)
		p.wrap(paid).ServeHTTP(httptest.NewRecorder(), r)
		p.requireRuns(1)
		file, _, err := r.FormFile("f")
		require.NoError(t, err)
		require.NoError(t, file.Close())
	})
}
