package jobs_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/jobs"
	"github.com/inkanstore/inkanstore/jobs/jobstest"
)

func TestATickIsEnqueuedOnce(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		const day = 24 * time.Hour
		ticks := make(chan time.Time, 10)
		first := time.Now().UTC().Add(day / 2).Truncate(time.Second)
		start := func() *app {
			process := newApp(t, a.dsn)
			kind := process.define("k", func(_ context.Context, job *task) error { ticks <- job.Tick; return nil })
			require.NoError(t, kind.Schedule("daily", first.Format("5 4 15 * * *"), nil, "x"))
			return process
		}
		both := []*app{start(), start()}
		runBoth := func() {
			var running sync.WaitGroup
			for _, process := range both {
				running.Go(func() { jobstest.RunDue(t, process.Manager) })
			}
			running.Wait()
		}
		runBoth()
		assert.Empty(t, ticks)
		a.advance(day)
		both = []*app{start(), start()}
		runBoth()
		assert.Equal(t, first, receive(t, ticks))
		assert.Empty(t, start().drain(), "after a restart")

		working := start()
		working.work()
		working.advance(5 * day)
		assert.Equal(t, first.Add(5*day), receive(t, ticks), "only the latest of the missed ones")
		assert.Empty(t, ticks)
	})
}

func TestAChangedScheduleBeginsWithItsNextTick(t *testing.T) {
	eachApp(t, func(t *testing.T, a *app) {
		now := time.Now().UTC()
		daily := func(after time.Duration, args string) *app {
			process := newApp(t, a.dsn)
			require.NoError(t, process.define("k", nil).Schedule("report", now.Add(after).Format("4 15 * * *"), nil, args))
			return process
		}
		old := daily(time.Hour, "old")
		assert.Empty(t, old.drain())
		a.advance(2 * time.Hour)
		assert.Equal(t, "old", old.drain())
		a.advance(4 * time.Hour)
		changed := daily(4*time.Hour, "new")
		assert.Empty(t, changed.drain(), "that time of day passed before the change")
		assert.Empty(t, old.drain())
		a.advance(24 * time.Hour)
		assert.Equal(t, "new", changed.drain())
		assert.Empty(t, old.drain(), "the two still share their name")
	})
}

func TestTicksAcrossDaylightSaving(t *testing.T) {
	for _, c := range []struct {
		expression, zone, from string
		want                   []string
	}{
		{"30 2 * * *", "America/New_York", "2027-03-13 00:00", []string{"03-13 02:30 -05", "03-14 03:00 -04", "03-15 02:30 -04"}},
		{"*/30 2-3 * * *", "America/New_York", "2027-03-14 00:00", []string{"03-14 03:00 -04", "03-14 03:30 -04", "03-15 02:00 -04"}},
		{"30 1 * * *", "America/New_York", "2027-11-06 12:00", []string{"11-07 01:30 -04", "11-08 01:30 -05"}},
		{"0 1,2 * * *", "America/New_York", "2027-11-06 12:00", []string{"11-07 01:00 -04", "11-07 02:00 -05"}},
		{"@hourly", "America/New_York", "2027-11-07 00:30", []string{"11-07 01:00 -04", "11-07 01:00 -05", "11-07 02:00 -05"}},
		{"30 * * * *", "America/New_York", "2027-03-14 01:00", []string{"03-14 01:30 -05", "03-14 03:30 -04"}},
		{"@daily", "America/Santiago", "2026-09-05 12:00", []string{"09-06 01:00 -03", "09-07 00:00 -03"}},
		{"0 0 29 2 *", "Europe/Berlin", "2045-01-01 00:00", []string{"02-29 00:00 +01", "02-29 00:00 +01"}},
		{" @every  90m", "UTC", "2027-01-01 00:10", []string{"01-01 01:30 +00", "01-01 03:00 +00"}},
	} {
		zone, err := time.LoadLocation(c.zone)
		require.NoError(t, err)
		next, err := jobs.ParseSchedule(c.expression, zone)
		require.NoError(t, err)
		at, err := time.ParseInLocation("2006-01-02 15:04", c.from, zone)
		require.NoError(t, err)
		var got []string
		for range c.want {
			tick := next(at)
			// A process that starts at any time in between agrees.
			for step := tick.Sub(at) / 50; at.Before(tick); at = at.Add(step) {
				require.True(t, tick.Equal(next(at)), "%s from %v", c.expression, at)
			}
			at, got = tick, append(got, tick.In(zone).Format("01-02 15:04 -07"))
		}
		assert.Equal(t, c.want, got, c.expression)
	}
}

func TestSundayMayEndTheWeek(t *testing.T) {
	for days, want := range map[string]string{
		"7": "Sun", "0": "Sun", "SAT-SUN": "Sat Sun", "2,5-7": "Tue Fri Sat Sun", "SUN-TUE": "Mon Tue Sun",
		"Mon-Sun/2": "Mon Wed Fri Sun", "2-7/2": "Tue Thu Sat", "0-7": "Mon Tue Wed Thu Fri Sat Sun",
	} {
		next, err := jobs.ParseSchedule("7 7 * * "+days, nil)
		require.NoError(t, err, days)
		var got []string
		monday := time.Date(2027, 1, 4, 0, 0, 0, 0, time.UTC)
		for tick := next(monday); tick.Before(monday.AddDate(0, 0, 7)); tick = next(tick) {
			got = append(got, tick.Format("Mon"))
		}
		assert.Equal(t, want, strings.Join(got, " "), days)
	}
}

func TestAStepLongerThanItsFieldIsRefused(t *testing.T) {
	for _, expression := range []string{"*/90 * * * *", "0 */36 * * *", "*/120 * * * * *", "0 0 1,*/45 * *"} {
		_, err := jobs.ParseSchedule(expression, nil)
		require.ErrorContains(t, err, "use @every", expression)
	}
	for _, expression := range []string{"*/60 */24 * * *", "@DAILY"} {
		_, err := jobs.ParseSchedule(expression, nil)
		require.NoError(t, err, expression)
	}
}
