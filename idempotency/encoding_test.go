package idempotency_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAReplayIsInAnEncodingThatTheRetryAccepts(t *testing.T) {
	var packed bytes.Buffer
	z := gzip.NewWriter(&packed)
	_, _ = io.WriteString(z, "paid")
	require.NoError(t, z.Close())
	bodies := map[string]string{"gzip": packed.String(), "": "paid"}

	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn)
		url := p.serve(func(w http.ResponseWriter, r *http.Request) {
			if offer := r.Header.Get("Accept-Encoding"); offer != "identity" {
				w.Header().Set("Content-Encoding", offer)
			}
			created(bodies[w.Header().Get("Content-Encoding")])(w, r)
		})
		expect := func(encoding string, replayed bool, edits ...edit) {
			t.Helper()
			got := send(t.Context(), url, edits...)
			got.require(t, http.StatusCreated, bodies[encoding], replayed)
			require.Equal(t, encoding, got.header.Get("Content-Encoding"))
		}
		expect("gzip", false, header("Accept-Encoding", "br, zstd, gzip"))
		expect("", true)
		for accepted, want := range map[string]string{
			"identity": "", "br": "", "gzip;q=0": "", "gzip; q=0.0, *": "", "*;q=0": "",
			"gzip": "gzip", "br, GZip ; q=0.5": "gzip", "*": "gzip",
		} {
			expect(want, true, header("Accept-Encoding", accepted))
		}
		p.requireRuns(1)
		expect("", false, key("only brotli"), header("Accept-Encoding", "br"))
	})
}
