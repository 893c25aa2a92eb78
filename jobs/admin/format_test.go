package admin

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestFormats(t *testing.T) {
	for n, want := range map[int64]string{0: "0", 999: "999", 1000: "1,000", -123456: "-123,456", 1234567: "1,234,567"} {
		assert.Equal(t, want, count(n))
	}
	for d, want := range map[time.Duration]string{
		-time.Minute: "under 1 s", 59 * time.Second: "59 s", 61 * time.Second: "1 min 1 s", 125 * time.Minute: "2 h 5 min", 25 * time.Hour: "1 d 1 h",
	} {
		assert.Equal(t, want, span(d))
	}
	deep := strings.Repeat("[", 1000) + strings.Repeat("]", 1000)
	for value, want := range map[string]string{`{"n":9007199254740993}`: "{\n  \"n\": 9007199254740993\n}", `{"n":`: `{"n":`, deep: deep} {
		assert.Equal(t, want, readable([]byte(value)))
	}
}
