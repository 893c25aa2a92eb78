package main

import (
	"strings"
	"testing"

	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore/jobs"
)

func (tab tab) focused() string { return tab.MustEval(`() => document.activeElement.innerText`).Str() }

// press reaches a link or a button with the Tab key, and presses Enter.
func (tab tab) press(label string) {
	tab.t.Helper()
	tab.MustWaitLoad()
	for tabs := 0; tab.focused() != label; tabs++ {
		require.Less(tab.t, tabs, 40, "Tab does not reach %q", label)
		tab.Keyboard.MustType(input.Tab)
	}
	tab.Keyboard.MustType(input.Enter)
}

func TestBrowserRunsTheJobsPageByKeyboardOnAPhone(t *testing.T) {
	inChromium(t, func(c *chromium) {
		owner := newBrowser(t, c.site)
		owner.login(`"<img src=x>` + strings.Repeat("long", 20) + `"@example.com`)
		job := owner.startExport("key", maxRows)

		tab := c.login(adminUser)
		tab.MustSetViewport(320, 640, 1, false)
		fits := func() {
			tab.MustWaitLoad()
			assert.True(t, tab.MustEval(`() => document.documentElement.scrollWidth <= innerWidth`).Bool(), "the page scrolls sideways")
			assert.Empty(t, tab.MustElements("img"))
		}
		tab.click("Everybody's jobs")
		tab.waitFor("tbody th", "exports")
		fits()
		assert.Equal(t, "grid", tab.MustElement("tbody tr").MustEval(`() => getComputedStyle(this).display`).Str(), "the style sheet")

		owner.watch(job, func(jobs.Status) {
			tab.press("Running")
			tab.waitFor("h1", "Running")
			fits()
			tab.click("export")
			tab.waitFor("dd", "<img src=x>")
			fits()
			tab.press("Cancel")
			tab.waitFor(".notice", "asked to stop|was canceled")
		})
		tab.press("Canceled")
		tab.waitFor("h1", "Canceled")
		tab.press("Delete")
		assert.Equal(t, "Keep it", tab.focused())
		tab.Keyboard.MustType(input.Escape)
		assert.Equal(t, "Delete", tab.focused())
		tab.press("Delete")
		tab.Mouse.MustMoveTo(30, 30).MustClick(proto.InputMouseButtonLeft) // on the link to the queues
		assert.Empty(t, tab.MustElements(":popover-open"))
		tab.press("Delete")
		tab.press("Yes, delete")
		tab.waitFor(".notice", "was deleted")
		assert.Equal(t, "/jobs/", owner.latestExport(), "the owner's page has no export to follow")
	})
}
