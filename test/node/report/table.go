package report

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// Row is a case as the table shows it.
type Row struct {
	Case, Title string
	// Only is set for a case that has a meaning under one kubelet alone. Such a
	// case tests our code, so it must pass even where that kubelet is stock.
	Only Kubelet
}

// RunsUnder reports whether the case belongs in k's column.
func (r Row) RunsUnder(k Kubelet) bool { return r.Only == "" || r.Only == k }

// Table is a whole run.
type Table struct {
	Rows     []Row
	Kubelets []Kubelet
	// Results may hold several for one cell, from different guests.
	Results []Result
}

// cell merges a cell's results. One that is missing is a problem.
func (t Table) cell(row Row, k Kubelet) Result {
	var merged Result
	for _, r := range t.Results {
		if r.Case == row.Case && r.Kubelet == k {
			merged.Seen = append(merged.Seen, r.Seen...)
			merged.Problems = append(merged.Problems, r.Problems...)
			merged.Logged, merged.Blocked = r.Logged, r.Blocked
		}
	}
	if len(merged.Seen)+len(merged.Problems) == 0 {
		merged.Problems = []string{"no result"}
	}
	return merged
}

// Missed names the cases in which our code did not meet the criteria.
func (t Table) Missed() []string {
	var missed []string
	for _, row := range t.Rows {
		for _, k := range t.Kubelets {
			ours := row.Only == k || row.Only == "" && k != Stock
			if ours && len(t.cell(row, k).Problems) > 0 && !slices.Contains(missed, row.Case) {
				missed = append(missed, row.Case)
			}
		}
	}
	return missed
}

// String is the table, and then the kubelets' errors.
func (t Table) String() string {
	lines := [][]string{{"case"}}
	for _, k := range t.Kubelets {
		lines[0] = append(lines[0], string(k))
	}
	var logged strings.Builder
	for _, row := range t.Rows {
		line := []string{row.Title}
		for _, k := range t.Kubelets {
			if !row.RunsUnder(k) {
				line = append(line, "-")
				continue
			}
			cell := t.cell(row, k)
			line = append(line, describe(cell))
			if cell.Logged != "" {
				fmt.Fprintf(&logged, "- %s, %s: `%s`\n", row.Case, k, cell.Logged)
			}
		}
		lines = append(lines, line)
	}
	if logged.Len() == 0 {
		return Markdown(lines)
	}
	return Markdown(lines) + "\nThe kubelet's last error about the volumes of each pod that failed:\n\n" + logged.String()
}

func describe(r Result) string {
	verdict := "ok: "
	if len(r.Problems) > 0 {
		verdict = "FAIL: "
	} else if r.Blocked {
		verdict = "blocked: "
	}
	text := verdict + strings.Join(slices.Concat(r.Problems, r.Seen), "; ")
	return strings.NewReplacer("\n", " ", "|", `\|`).Replace(text)
}

// Markdown returns a table that also lines up in a terminal. The first line is its head.
func Markdown(lines [][]string) string {
	widths := make([]int, len(lines[0]))
	for _, line := range lines {
		for i, cell := range line {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var rule []string
	for _, width := range widths {
		rule = append(rule, strings.Repeat("-", width))
	}
	var b strings.Builder
	for _, line := range slices.Insert(lines, 1, rule) {
		for i, cell := range line {
			fmt.Fprintf(&b, "| %-*s ", widths[i], cell)
		}
		b.WriteString("|\n")
	}
	return b.String()
}
