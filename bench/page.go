package main

import (
	"bytes"
	"embed"
	"fmt"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"github.com/dustin/go-humanize"
)

//go:embed *.tmpl
var templates embed.FS

// writePage writes the page and its chart into a folder, from saved results.
// It writes neither if a figure that they show is missing.
func writePage(saved, folder string) error {
	r, err := loadResults(saved)
	if err != nil {
		return err
	}
	parsed, err := template.New("").Funcs(template.FuncMap{"list": func(items ...string) []string { return items }}).
		Option("missingkey=error").ParseFS(templates, "*.tmpl")
	if err != nil {
		return err
	}
	files := map[string]*bytes.Buffer{"performance.md": {}, "performance.svg": {}}
	for name, text := range files {
		if err := parsed.ExecuteTemplate(text, name+".tmpl", r); err != nil {
			return err
		}
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(folder, name), text.Bytes(), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// Row returns the row whose name has these parts.
func (r results) Row(parts ...string) (row, error) {
	name := path.Join(parts...)
	if i := slices.IndexFunc(r.rows, func(r row) bool { return r.name == name }); i >= 0 {
		return r.rows[i], nil
	}
	return row{}, fmt.Errorf("the results have no row %q", name)
}

// Under returns the names that come after a group's, such as "Get" and "Set" for "call".
func (r results) Under(group string) (names []string, _ error) {
	for _, row := range r.rows {
		if rest, ok := strings.CutPrefix(row.name, group+"/"); ok {
			name, _, _ := strings.Cut(rest, "/")
			names = append(names, name)
		}
	}
	if names == nil {
		return nil, fmt.Errorf("the results have no rows under %q", group)
	}
	return slices.Compact(names), nil
}

func (r row) figure(contender, name string) (float64, error) {
	for _, s := range r.scores {
		if value, ok := s.figures[name]; ok && s.contender == contender {
			return value, nil
		}
	}
	return 0, fmt.Errorf("row %q has no %s of %s", r.name, name, contender)
}

// Number formats one of a contender's figures.
func (r row) Number(contender, name string) (string, error) {
	value, err := r.figure(contender, name)
	return humanize.Commaf(value), err
}

// Ratio formats a contender's ratio, or with "low" or "high" that round's.
func (r row) Ratio(contender string, which ...string) (string, error) {
	value, err := r.figure(contender, append(which, "ratio")[0])
	if value >= 10 {
		return fmt.Sprintf("%.0f×", value), err
	}
	return fmt.Sprintf("%.2f×", value), err
}

// bar is a contender's rate under one load, placed on the chart in pixels.
type bar struct {
	// Load is set on the middle bar of each load.
	Load, Contender, Label string
	Y, Length              int
}

// Chart draws the blend's rates to one scale.
func (r results) Chart() (bars []bar, _ error) {
	const top, barStep, loadStep, longest = 76, 15, 58, 480
	loads, err := r.Under("blend")
	if err != nil {
		return nil, err
	}
	var rates []float64
	for i, load := range loads {
		row, _ := r.Row("blend", load) // Under has just seen it
		for j, contender := range []string{byRecipe, byPlugin, byRedis} {
			rate, err := row.figure(contender, "rate")
			if err != nil {
				return nil, err
			}
			b := bar{Contender: contender, Label: humanize.Commaf(rate), Y: top + i*loadStep + j*barStep}
			if contender == byPlugin {
				b.Load = load
			}
			bars, rates = append(bars, b), append(rates, rate)
		}
	}
	for i, rate := range rates {
		bars[i].Length = int(math.Round(longest * rate / slices.Max(rates)))
	}
	return bars, nil
}

func size[N int | uint64](bytes N) string {
	return strings.Replace(humanize.IBytes(uint64(bytes)), ".0", "", 1)
}
