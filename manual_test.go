package inkanstore_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The manual lists exactly the set-ups that run, and the promises that SQLite skips.
func TestCompatibilityPageMatchesTheSuite(t *testing.T) {
	page, err := os.ReadFile("docs/compatibility.md")
	require.NoError(t, err)
	// listed returns the names in the last column of a section's table.
	listed := func(heading string) (names []string) {
		_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
		section, _, _ = strings.Cut(section, "\n## ")
		for _, cell := range regexp.MustCompile(`(?m)[^|\n]*\|$`).FindAllString(section, -1) {
			for _, name := range regexp.MustCompile("`(.+?)`").FindAllStringSubmatch(cell, -1) {
				names = append(names, name[1])
			}
		}
		return names
	}

	var run, skipped []string
	twin := regexp.MustCompile(`^postgres-(gorm|resolver|tables)-`) // the page lists MySQL's name for both
	for _, s := range slices.Concat(setups(), replicaSetups) {
		if !twin.MatchString(s.name) {
			run = append(run, s.name)
		}
	}
	for _, b := range behaviours() {
		if slices.Contains(b.needs, rowLocks) {
			skipped = append(skipped, b.name())
		}
	}
	require.ElementsMatch(t, run, listed("Set-ups that work"))
	require.ElementsMatch(t, skipped, listed("What does not hold on SQLite"))
}
