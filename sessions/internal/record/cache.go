package record

import (
	"slices"
	"strings"
)

// CDNHeaders are the headers that a shared cache obeys in place of Cache-Control.
var CDNHeaders = []string{"Cdn-Cache-Control", "Cloudflare-Cdn-Cache-Control", "Surrogate-Control", "X-Accel-Expires"}

// Private returns a Cache-Control that forbids shared caches to keep the reply,
// and tells the browser what the given lines did.
func Private(lines []string) string {
	kept := []string{"private"}
	for directive := range strings.SplitSeq(strings.Join(lines, ","), ",") {
		directive = strings.TrimSpace(directive)
		switch lower := strings.ToLower(directive); {
		case lower == "", lower == "private", lower == "public", strings.HasPrefix(lower, "s-maxage"):
		default:
			kept = append(kept, directive)
		}
	}
	if slices.Contains(kept, "no-store") { // which forbids it already
		kept = kept[1:]
	}
	return strings.Join(kept, ", ")
}
