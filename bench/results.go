package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
)

// results is all that the page is made from. It is saved, so that the page's
// prose can change without another run.
type results struct {
	Facts map[string]string
	rows  []row
}

// row is a line of the results: a name, and then each contender with its figures.
//
//	call/Get/1 caller | plugin ratio=… low=… high=… rate=… | recipe rate=…
type row struct {
	name   string
	scores []score
}

type score struct {
	contender string
	figures   figures
}

// figures are measurements, by the names that legend explains.
type figures map[string]float64

const legend = `# Written by make bench. docs/performance.md explains the method and the contenders.
# ratio is to the contender that has none: the median of the rounds, with the lowest and highest.
# It compares rates, which are a second, but times in the rows of latency, of a claim and of a snapshot, and memory in that of memory.
# p50_ms, p99_ms and statements are for a call, reads for a turn, and kib and prepared for a connection. us is microseconds.
`

func (r row) String() string {
	line := fmt.Sprintf("%-52s", r.name)
	for _, s := range r.scores {
		line += " | " + s.contender
		left := maps.Clone(s.figures)
		for _, name := range append([]string{"ratio", "low", "high", "rate"}, slices.Sorted(maps.Keys(left))...) {
			if value, ok := left[name]; ok {
				line += " " + name + "=" + strconv.FormatFloat(threeDigits(value), 'f', -1, 64)
				delete(left, name)
			}
		}
	}
	return line
}

func threeDigits(x float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64) // it parses whatever it formats
	return rounded
}

func (r results) save(file string) error {
	text := legend
	for _, name := range slices.Sorted(maps.Keys(r.Facts)) {
		text += name + ": " + r.Facts[name] + "\n"
	}
	for _, row := range r.rows {
		text += row.String() + "\n"
	}
	return os.WriteFile(file, []byte(text), 0o644)
}

func loadResults(file string) (results, error) {
	r := results{Facts: map[string]string{}}
	text, err := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if name, fact, ok := strings.Cut(line, ": "); ok {
			r.Facts[name] = fact
			continue
		}
		parts := strings.Split(line, " | ")
		parsed := row{name: strings.TrimSpace(parts[0])}
		for _, part := range parts[1:] {
			contender, pairs, _ := strings.Cut(part, " ")
			f := figures{}
			for pair := range strings.FieldsSeq(pairs) {
				name, value, _ := strings.Cut(pair, "=")
				if f[name], err = strconv.ParseFloat(value, 64); err != nil {
					return r, fmt.Errorf("%s: %s: %w", file, parsed.name, err)
				}
			}
			parsed.scores = append(parsed.scores, score{contender, f})
		}
		r.rows = append(r.rows, parsed)
	}
	return r, err
}
