package admin_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"html"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/jobs"
	"github.com/inkanstore/inkanstore/jobs/admin"
)

// site is the page behind a proxy that strips its path. Its jobs fail with their argument.
type site struct {
	*jobs.Manager
	t      *testing.T
	plugin *inkanstore.Plugin
	mail   *jobs.Kind[string]
	url    string
	log    bytes.Buffer
}

func newSite(t *testing.T, dsn string) *site {
	db, plugin := testdb.Open(t, dsn)
	manager, err := jobs.New(inkanstore.From(db), jobs.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	s := &site{Manager: manager, t: t, plugin: plugin}
	s.mail = jobs.Define(manager, "mail", func(_ context.Context, job *jobs.Job[string]) error {
		if job.Args == "" {
			return job.SetResult("sent")
		}
		return errors.New(job.Args)
	}, jobs.Queue("outbox"), jobs.MaxAttempts(1))
	page := admin.Handler(manager, func(r *http.Request) (bool, error) {
		if r.Header.Get("User") == "broken" {
			return true, errors.New("the directory is down")
		}
		return r.Header.Get("User") == "", nil
	}, admin.WithLogger(slog.New(slog.NewTextHandler(&s.log, nil))))
	mux := http.NewServeMux()
	mux.Handle("/ops/jobs", http.StripPrefix("/ops/jobs", page))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s.url = server.URL + "/ops/jobs"
	return s
}

func (s *site) enqueue(id, failure string, opts ...jobs.EnqueueOption) {
	s.t.Helper()
	_, err := s.mail.Enqueue(s.t.Context(), failure, append(opts, jobs.ID(id))...)
	require.NoError(s.t, err)
}

// run enqueues a job, and runs it to its end.
func (s *site) run(id, failure string, opts ...jobs.EnqueueOption) {
	s.t.Helper()
	s.enqueue(id, failure, opts...)
	_, err := s.RunDue(s.t.Context())
	require.NoError(s.t, err)
}

func (s *site) state(id string) jobs.State {
	s.t.Helper()
	status, err := s.Get(s.t.Context(), id)
	require.NoError(s.t, err)
	return status.State
}

type page struct {
	*site
	status int
	header http.Header
	html   string
}

// do follows redirects. Headers are pairs of name and value.
func (s *site) do(method, query string, headers ...string) page {
	s.t.Helper()
	request, err := http.NewRequest(method, s.url+query, nil)
	require.NoError(s.t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	return page{s, response.StatusCode, response.Header, string(body)}
}

func (s *site) get(query string) page { return s.do(http.MethodGet, query) }

// text is what a reader sees.
func (p page) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(p.html, " "))), " ")
}

// click follows the first link, or presses the first button, whose HTML begins with label.
func (p page) click(label string) page {
	p.t.Helper()
	found := regexp.MustCompile(`(href|formaction)="([^"]*)"\s*>` + label).FindStringSubmatch(p.html)
	require.NotNil(p.t, found, "no %q in: %s", label, p.text())
	return p.do(map[string]string{"href": http.MethodGet, "formaction": http.MethodPost}[found[1]], html.UnescapeString(found[2]))
}

func TestShowsQueuesAndJobs(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		s := newSite(t, dsn)
		s.run("sent", "")
		s.run("bounced", "no such mailbox", jobs.Unique("alice"), jobs.Limit("smtp", 2), jobs.Priority(7))
		s.enqueue("first", "")
		s.enqueue("second", "")
		s.enqueue("later", "", jobs.Delay(49*time.Hour+30*time.Minute))
		require.NoError(t, s.Start(t.Context(), "import", func(_ context.Context, report func(jobs.Progress)) (any, error) {
			report(jobs.Progress{Done: 1200, Total: 5000, Message: "reading"})
			<-t.Context().Done()
			return "", nil
		}))
		for status, err := range s.Watch(t.Context(), "import") {
			if require.NoError(t, err); status.Progress.Done > 0 {
				break
			}
		}

		home := s.get("")
		assert.Regexp(t, `Not queued 0 – 0 1 0 outbox 2 (under 1|\d+) s 1 0 1 `, home.text())
		assert.Regexp(t, `mail bounced Failed .* ago · queue outbox · attempt 1 of 1 no such mailbox Retry`, home.text())
		assert.Regexp(t, `import Running for .* 1,200 of 5,000 · reading Cancel`, home.text())
		assert.Regexp(t, `Waiting jobs .* first Waiting .* second Waiting`, home.click("2<").text())
		assert.Contains(t, home.click("Scheduled").text(), "later Scheduled due in 2 d 1 h")
		assert.Contains(t, home.click("Succeeded").click("<b>mail").text(), `Result "sent"`)
		assert.Regexp(t, `Priority 7 Unique key alice Limit 2 at a time for smtp Errors Attempt 1 · .* UTC no such mailbox Arguments "no such mailbox"`,
			home.click("<b>mail").text())

		assert.Contains(t, s.get("?job=+bounced+").text(), "no such mailbox")
		assert.Contains(t, s.get("?state=failed&queue=outbox+&kind=mail").text(), "bounced")
		assert.Contains(t, s.get("?state=failed&queue=other").text(), "No jobs.")
		assert.Contains(t, s.get("?state=failed&kind=other").text(), "No jobs.")
	})
}

func TestRetriesCancelsAndDeletes(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		s := newSite(t, dsn)
		s.run("one", "down")
		assert.Regexp(t, "was queued to run now. Failed jobs .* No jobs.", s.get("?state=failed").click("Retry").text())
		assert.Equal(t, jobs.Waiting, s.state("one"))

		canceled := s.get("?job=one").click("Cancel<")
		assert.Regexp(t, "was canceled. .* one Canceled", canceled.text())
		assert.NotContains(t, canceled.click("Refresh").text(), "was canceled.")
		for range 2 {
			assert.Contains(t, canceled.click("Yes, delete").text(), "was deleted. Queues")
		}
		_, err := s.Get(t.Context(), "one")
		require.ErrorIs(t, err, jobs.ErrNotFound)

		s.enqueue("two", "", jobs.Delay(time.Hour))
		s.get("?state=scheduled").click("Run now")
		assert.Equal(t, jobs.Waiting, s.state("two"))

		require.NoError(t, s.Start(t.Context(), "slow", func(context.Context, func(jobs.Progress)) (any, error) {
			<-t.Context().Done()
			return "", nil
		}))
		assert.Regexp(t, "asked to stop.* slow Stopping", s.get("?job=slow").click("Cancel<").text())
	})
}

func TestAStalePageSaysWhatItCouldNotDo(t *testing.T) {
	s := newSite(t, testdb.SQLite(t))
	s.enqueue("one", "down", jobs.Unique("alice"))
	waiting := s.get("?job=one")
	s.run("sent", "")
	assert.Contains(t, waiting.click("Cancel<").text(), "had already ended")

	failed := s.get("?job=one")
	s.enqueue("rival", "", jobs.Unique("alice"))
	assert.Contains(t, failed.click("Retry").text(), "the same unique key")
	assert.Equal(t, jobs.Failed, s.state("one"))

	for query, want := range map[string]string{
		"?action=retry&id=sent":   "409 .*not retried",
		"?action=delete&id=rival": "409 .*Cancel it first",
		"?action=retry&id=gone":   "404 .*no job with that id",
		"?action=cancel&id=%00":   "404 .*no job with that id",
		"?action=drop&id=one":     "400 .*must be retry",
	} {
		answer := s.do(http.MethodPost, query)
		assert.Regexp(t, want, fmt.Sprint(answer.status, " ", answer.text()), query)
	}
	assert.Equal(t, jobs.Waiting, s.state("rival"))
}

func TestBadAddresses(t *testing.T) {
	testdb.Each(t, func(t *testing.T, dsn string) {
		s := newSite(t, dsn)
		for query, status := range map[string]int{
			"?job=gone": 404, "?job=%ff": 404, "?job=+": 404, "?job=" + strings.Repeat("x", 5000): 404,
			"?state=lost": 400, "?state=%ff": 400, "?state=failed&after=!": 400,
		} {
			assert.Equal(t, status, s.get(query).status, query)
		}
		for _, query := range []string{"?state=failed&queue=%00", "?state=waiting&kind=%ff"} {
			assert.Less(t, s.get(query).status, 500, query)
		}
		assert.Empty(t, s.log.String())
	})
}

func TestPagesReachEveryJob(t *testing.T) {
	s := newSite(t, testdb.SQLite(t))
	var want []string
	for i := range 60 {
		want = append(want, fmt.Sprint("mail-", i))
		s.enqueue(want[i], "")
	}
	first := s.get("?state=waiting&queue=outbox")
	second := first.click("Next page")
	assert.Equal(t, want, regexp.MustCompile(`mail-\d+`).FindAllString(first.text()+second.text(), -1))
	assert.NotContains(t, second.text(), "Next page")
	assert.Contains(t, second.click("First page").text(), "mail-0 ")
}

func TestTextStaysText(t *testing.T) {
	const text = `"'><script>x</script>/../?&action=delete#é`
	s := newSite(t, testdb.SQLite(t))
	s.run(text, text, jobs.Unique(text), jobs.Limit(text, 1))
	home := s.get("")
	job := home.click("<b>mail")
	for _, p := range []page{home, job, s.get("?state=failed&queue=%22><script>&done=<script>")} {
		assert.Equal(t, http.StatusOK, p.status)
		assert.NotContains(t, p.html, "<script")
		assert.NotRegexp(t, `(href|src|action)="(\w+:)?//`, p.html, "something from another host")
		assert.Contains(t, p.header.Get("Content-Security-Policy"), "default-src 'none'")
	}
	assert.Contains(t, job.text(), "Unique key "+text)
	job.click("Retry")
	assert.Equal(t, jobs.Waiting, s.state(text))

	s.enqueue("large", strings.Repeat("é", 50_000))
	large := s.get("?job=large")
	assert.Contains(t, large.text(), "é… (100,002 bytes in all)")
	assert.Less(t, len(large.html), 80<<10)
}

func TestOnlyAllowedPostsFromThePageChangeAJob(t *testing.T) {
	s := newSite(t, testdb.SQLite(t))
	s.run("one", "a secret")
	const remove = "?action=delete&id=one"
	for _, c := range []struct {
		method, header, value string
		status                int
	}{
		{http.MethodGet, "User", "visitor", 403},
		{http.MethodPost, "User", "visitor", 403},
		{http.MethodPost, "User", "broken", 503},
		{http.MethodPost, "Sec-Fetch-Site", "cross-site", 403},
		{http.MethodPost, "Sec-Fetch-Site", "same-site", 403},
		{http.MethodPost, "Origin", "https://other.example", 403},
		{http.MethodDelete, "Accept", "*/*", 405},
		{http.MethodHead, "Accept", "*/*", 200},
	} {
		answer := s.do(c.method, remove, c.header, c.value)
		assert.Equal(t, c.status, answer.status, c)
		assert.NotRegexp(t, "secret|directory", answer.html, c)
	}
	s.get(remove)
	assert.Equal(t, jobs.Failed, s.state("one"))
	assert.Contains(t, s.log.String(), "the directory is down")
	assert.Equal(t, "text/css; charset=utf-8", s.do(http.MethodGet, "?style.css", "User", "visitor").header.Get("Content-Type"))
	assert.Contains(t, s.do(http.MethodPost, remove, "Sec-Fetch-Site", "same-origin").text(), "was deleted")
	assert.Panics(t, func() { admin.Handler(s.Manager, nil) })
}

func TestAFailureOfTheStoreIsLogged(t *testing.T) {
	s := newSite(t, testdb.SQLite(t))
	require.NoError(t, s.plugin.Close())
	for _, answer := range []page{s.get(""), s.do(http.MethodPost, "?action=delete&id=one")} {
		assert.Equal(t, http.StatusServiceUnavailable, answer.status)
		assert.Contains(t, answer.text(), "log has the cause")
	}
	assert.Contains(t, s.log.String(), inkanstore.ErrClosed.Error())
}
