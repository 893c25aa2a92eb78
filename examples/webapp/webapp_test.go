package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/internal/testproc"
	"github.com/inkanstore/inkanstore/jobs"
)

func TestMain(m *testing.M) {
	testproc.Dispatch(map[string]testproc.Role{"webapp": run})
	os.Exit(m.Run())
}

// startSite runs the whole program until stop is called, and returns its URL.
func startSite(t *testing.T, args ...string) (site string, stop func()) {
	front := testproc.Start(t, "webapp", append(args, "-port", "0")...)
	site = strings.TrimPrefix(front.Line(), "3 workers serve ")
	require.Regexp(t, `^http://127\.0\.0\.1:\d+$`, site)
	return site, func() {
		front.Signal(os.Interrupt)
		front.Wait()
	}
}

// eachSite runs a test on the program as it starts by default, and on each server.
func eachSite(t *testing.T, test func(t *testing.T, site string)) {
	t.Parallel()
	start := func(t *testing.T, args ...string) {
		t.Parallel()
		site, stop := startSite(t, args...)
		defer stop()
		test(t, site)
	}
	t.Run("sqlite", func(t *testing.T) { start(t) })
	t.Run("mysql", func(t *testing.T) { start(t, "-dsn", testdb.MySQL(t)) })
	t.Run("postgres", func(t *testing.T) { start(t, "-dsn", testdb.Postgres(t)) })
}

type browser struct {
	t      *testing.T
	site   string
	client *http.Client
}

type reply struct {
	status int
	header http.Header
	body   string
}

func newBrowser(t *testing.T, site string) *browser {
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	return &browser{t, site, &http.Client{Jar: jar, Timeout: time.Minute}}
}

// do sends a form. Headers are pairs of name and value.
func (b *browser) do(method, path string, form url.Values, headers ...string) reply {
	b.t.Helper()
	request, err := http.NewRequest(method, b.site+path, strings.NewReader(form.Encode()))
	require.NoError(b.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := b.client.Do(request)
	require.NoError(b.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(b.t, err)
	return reply{response.StatusCode, response.Header, string(body)}
}

func (b *browser) get(path string) reply { return b.do(http.MethodGet, path, nil) }

func (b *browser) askForLink(email string) reply {
	return b.do(http.MethodPost, "/link", url.Values{"email": {email}})
}

// login follows the pages as a person does, and returns the token that it used.
func (b *browser) login(email string) url.Values {
	b.t.Helper()
	link := regexp.MustCompile(`/login\?token=(\w+)`).FindStringSubmatch(b.askForLink(email).body)
	require.NotNil(b.t, link)
	require.Contains(b.t, b.get(link[0]).body, "Log in as")
	token := url.Values{"token": {link[1]}}
	require.Contains(b.t, b.do(http.MethodPost, "/login", token).body, "Logged in as")
	return token
}

func (b *browser) isLoggedIn() bool { return strings.Contains(b.get("/").body, "Logged in as") }

func (b *browser) export(key string, rows int) reply {
	return b.do(http.MethodPost, "/exports", url.Values{"rows": {strconv.Itoa(rows)}}, "Idempotency-Key", key)
}

// startExport returns the job's path.
func (b *browser) startExport(key string, rows int) string {
	b.t.Helper()
	started := b.export(key, rows)
	require.Equal(b.t, http.StatusAccepted, started.status, started.body)
	return b.jobIn(started)
}

func (b *browser) latestExport() string { return b.jobIn(b.get("/exports/latest")) }

func (b *browser) jobIn(answer reply) string {
	b.t.Helper()
	var job struct{ ID string }
	require.NoError(b.t, json.Unmarshal([]byte(answer.body), &job))
	return "/jobs/" + url.PathEscape(job.ID)
}

// watch returns the job's end, and calls onProgress once it has saved a draft. Like a
// browser, it reconnects when the stream is cut.
func (b *browser) watch(job string, onProgress func(jobs.Status)) (status jobs.Status) {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); !status.State.Final(); time.Sleep(100 * time.Millisecond) {
		require.True(b.t, time.Now().Before(deadline), "the job did not end")
		response, err := b.client.Get(b.site + job + "/events")
		require.NoError(b.t, err)
		for lines := bufio.NewScanner(response.Body); lines.Scan(); {
			if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
				require.NoError(b.t, json.Unmarshal([]byte(data), &status))
			}
			if status.Progress.Done >= rowsPerSave && onProgress != nil {
				onProgress(status)
				onProgress = nil
			}
		}
		response.Body.Close()
	}
	return status
}

func TestExportsFinishAndCancel(t *testing.T) {
	eachSite(t, func(t *testing.T, site string) {
		alice, bob := newBrowser(t, site), newBrowser(t, site)
		assert.Equal(t, http.StatusForbidden, alice.export("early", 3).status)
		alice.login("alice@example.com")
		bob.login("bob@example.com")

		job := alice.startExport("first", 3)
		assert.JSONEq(t, `"n,square\n1,1\n2,4\n3,9\n"`, string(alice.watch(job, nil).Result))
		assert.Equal(t, job, alice.startExport("first", 3), "a retry, on another worker")
		assert.Equal(t, http.StatusUnprocessableEntity, alice.export("first", 4).status)
		assert.NotEqual(t, job, bob.startExport("first", 3))
		assert.Equal(t, http.StatusBadRequest, alice.export("huge", maxRows+1).status)

		job = alice.startExport("second", maxRows)
		status := alice.watch(job, func(jobs.Status) {
			another := alice.export("third", 1)
			assert.Equal(t, http.StatusOK, another.status)
			assert.Equal(t, job, alice.jobIn(another), "one export at a time")
			assert.Equal(t, http.StatusForbidden, alice.get("/admin/jobs").status)
			assert.Equal(t, http.StatusNotFound, bob.get(job).status)
			assert.Equal(t, http.StatusNotFound, bob.do(http.MethodPost, job+"/cancel", nil).status)
			assert.Equal(t, http.StatusAccepted, alice.do(http.MethodPost, job+"/cancel", nil, "Origin", site).status)
		})
		assert.Equal(t, jobs.Canceled, status.State)
		assert.Equal(t, job, alice.latestExport())
	})
}

func TestAKilledWorkersExportResumesElsewhere(t *testing.T) {
	eachSite(t, func(t *testing.T, site string) {
		const rows = 6 * rowsPerSave
		alice := newBrowser(t, site)
		alice.login("alice@example.com")
		job := alice.startExport("key", rows)
		var killed string
		status := alice.watch(job, func(status jobs.Status) {
			killed = status.Progress.Message
			killWorker(t, status)
		})
		require.Equal(t, jobs.Succeeded, status.State)
		worker, resumed, _ := strings.Cut(status.Progress.Message, ", ")
		assert.NotEqual(t, killed, worker)
		assert.Regexp(t, `^resumed after row \d+0$`, resumed)
		want := `"n,square\n`
		for n := 1; n <= rows; n++ {
			want += fmt.Sprintf(`%d,%d\n`, n, n*n)
		}
		assert.JSONEq(t, want+`"`, string(status.Result))

		// The session and the key have outlived the worker, and another takes its place.
		assert.Equal(t, job, alice.startExport("key", rows))
		workers := map[string]bool{}
		for deadline := time.Now().Add(time.Minute); len(workers) < 3; time.Sleep(250 * time.Millisecond) {
			require.True(t, time.Now().Before(deadline), "the worker was not replaced")
			workers["worker "+alice.get("/").header.Get("X-Worker")] = true
		}
		assert.NotContains(t, workers, killed)
	})
}

func TestALogoutEndsAnOpenStream(t *testing.T) {
	eachSite(t, func(t *testing.T, site string) {
		laptop, phone := newBrowser(t, site), newBrowser(t, site)
		laptop.login("alice@example.com")
		phone.login("alice@example.com")
		job := laptop.startExport("key", maxRows)
		stream, err := laptop.client.Get(site + job + "/events")
		require.NoError(t, err)
		defer stream.Body.Close()
		require.Equal(t, http.StatusOK, stream.StatusCode)

		phone.do(http.MethodPost, "/logout", url.Values{"everywhere": {"alice@example.com"}})
		events, err := io.ReadAll(stream.Body)
		require.NoError(t, err)
		assert.Contains(t, string(events), "did not allow the request again")
		assert.Equal(t, http.StatusNotFound, laptop.get(job+"/events").status)
	})
}

// killWorker is kill -9 of the worker that runs the job.
func killWorker(t *testing.T, status jobs.Status) {
	var pid int
	_, err := fmt.Sscanf(status.Progress.Message, "worker %d", &pid)
	require.NoError(t, err)
	worker, err := os.FindProcess(pid)
	require.NoError(t, err)
	require.NoError(t, worker.Kill())
}

func TestLoginsAndLogouts(t *testing.T) {
	eachSite(t, func(t *testing.T, site string) {
		laptop, phone, tablet := newBrowser(t, site), newBrowser(t, site), newBrowser(t, site)
		used := laptop.login("Alice@Example.com")
		assert.Equal(t, http.StatusForbidden, phone.do(http.MethodPost, "/login", used).status)
		phone.login("alice@example.com")
		tablet.login(" alice@example.com ")

		assert.Equal(t, http.StatusForbidden, tablet.do(http.MethodPost, "/logout", nil, "Sec-Fetch-Site", "cross-site").status)
		tablet.do(http.MethodPost, "/logout", nil)
		assert.False(t, tablet.isLoggedIn())
		assert.True(t, laptop.isLoggedIn())
		assert.Equal(t, http.StatusForbidden, phone.do(http.MethodPost, "/logout", url.Values{"everywhere": {"bob@example.com"}}).status, "from Bob's old tab")
		assert.True(t, laptop.isLoggedIn())
		phone.do(http.MethodPost, "/logout", url.Values{"everywhere": {"alice@example.com"}})
		assert.False(t, laptop.isLoggedIn())

		assert.Equal(t, http.StatusBadRequest, laptop.askForLink("no address").status)
		for range linksPerAccount {
			assert.Equal(t, http.StatusOK, laptop.askForLink("bob@example.com").status)
		}
		assert.Equal(t, http.StatusTooManyRequests, phone.askForLink("BOB@example.com").status)

		laptop.login(`"<img src=x>/?#:"@example.com`)
		assert.Contains(t, laptop.get("/").body, "&lt;img src=x&gt;")
		assert.Equal(t, jobs.Succeeded, laptop.watch(laptop.startExport("key", 1), nil).State)
		laptop.login(strings.Repeat("a", maxEmail-len("@example.com")) + "@example.com")
		assert.Equal(t, jobs.Succeeded, laptop.watch(laptop.startExport("key", 1), nil).State)
	})
}

func TestWorkersShareOneRateLimit(t *testing.T) {
	eachSite(t, func(t *testing.T, site string) {
		b := newBrowser(t, site)
		served := map[string]int{}
		for i := range requestsPerMinute {
			page := b.do(http.MethodGet, "/", nil, "X-Forwarded-For", fmt.Sprintf("192.0.2.%d", i%256))
			require.Equal(t, http.StatusOK, page.status)
			served[page.header.Get("X-Worker")]++
		}
		assert.Len(t, served, 3)
		refused := b.get("/")
		assert.Equal(t, http.StatusTooManyRequests, refused.status)
		assert.NotEmpty(t, refused.header.Get("Retry-After"))

		refused = b.do(http.MethodGet, "/", nil, "Accept", "text/html")
		assert.Equal(t, http.StatusTooManyRequests, refused.status)
		assert.NotEmpty(t, refused.header.Get("Retry-After"))
		assert.Regexp(t, `(?s)<h1>.*Wait a minute`, refused.body)
	})
}

func TestTheDSNChoosesTheDriver(t *testing.T) {
	for dsn, want := range map[string]string{
		"file:a.db?mode=rwc":                "sqlite",
		"postgresql://app@127.0.0.1/db":     "postgres",
		"host=127.0.0.1 user=app dbname=db": "postgres",
		"postgres:a=b@tcp(127.0.0.1)/db":    "mysql",
	} {
		assert.Equal(t, want, dialector(dsn).Name(), dsn)
	}
}
