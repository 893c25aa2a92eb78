package codec

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

const binary = secret + "\x1f\x8b\x08\xff"

type asText struct{ text string }

func (a asText) MarshalText() ([]byte, error) { return []byte(a.text), nil }

type asString struct{ text string }

func (a asString) MarshalJSON() ([]byte, error) { return json.Marshal(a.text) }

type asBytes string

func (a asBytes) MarshalJSON() ([]byte, error) { return json.Marshal([]byte(a)) }

type note struct{ Text string }

func TestEncodeRefusesAStringThatIsNotUTF8(t *testing.T) {
	for name, holding := range map[string]func(string) any{
		"itself":    func(s string) any { return s },
		"pointer":   func(s string) any { return &s },
		"map key":   func(s string) any { return map[string]int{s: 1} },
		"nested":    func(s string) any { return map[int][]any{1: {nil, &note{s}}} },
		"array":     func(s string) any { return [1]string{s} },
		"embedded":  func(s string) any { return struct{ *note }{&note{s}} },
		"text":      func(s string) any { return asText{s} },
		"text key":  func(s string) any { return map[asText]int{{s}: 1} },
		"marshaler": func(s string) any { return []asString{{s}} },
		"quoted": func(s string) any {
			return struct {
				S string `json:",string"`
			}{s}
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Encode(holding(binary), 100)
			requireQuietError(t, err, "use []byte")
			for _, valid := range []string{"a\ufffdb", `\ufffd`} {
				raw, err := Encode(holding(valid), 100)
				require.NoError(t, err)
				want, err := json.Marshal(holding(valid))
				require.NoError(t, err)
				require.Equal(t, want, raw)
			}
		})
	}
}

func TestBinaryDataThatJSONDoesNotChangeIsEncodedBesideAReplacementCharacter(t *testing.T) {
	_, err := Encode(struct {
		Real    string
		Escaped json.RawMessage
		Bytes   []byte
		Own     asBytes
		Nil     *asString
		Skipped string `json:"-"`
		private string
	}{"\ufffd", json.RawMessage(`"\ufffd"`), []byte(binary), binary, nil, binary, binary}, 200)
	require.NoError(t, err)
}
