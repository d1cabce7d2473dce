// Package diff prints the differences between two texts.
package diff

import (
	"fmt"
	"slices"
	"strings"
)

const context = 3

// A line is kept (' '), removed ('-') or added ('+').
type line struct {
	op   byte
	text string
}

// Unified returns a diff that git apply and patch -p1 accept. A nil before means a new file.
func Unified(path string, before, after []byte) string {
	lines := compare(slices.Collect(strings.Lines(string(before))), slices.Collect(strings.Lines(string(after))))
	if !slices.ContainsFunc(lines, changed) {
		return ""
	}
	var out strings.Builder
	from := "a/" + path
	if before == nil {
		from = "/dev/null"
	}
	fmt.Fprintf(&out, "--- %s\n+++ b/%s\n", from, path)
	for end := 0; ; {
		first := slices.IndexFunc(lines[end:], changed)
		if first < 0 {
			return out.String()
		}
		start := max(end, end+first-context)
		end = hunkEnd(lines, end+first)
		fmt.Fprintf(&out, "@@ -%s +%s @@\n", span(lines, start, end, '+'), span(lines, start, end, '-'))
		for _, l := range lines[start:end] {
			out.WriteString(string(l.op) + l.text)
			if !strings.HasSuffix(l.text, "\n") {
				out.WriteString("\n\\ No newline at end of file\n")
			}
		}
	}
}

func changed(l line) bool { return l.op != ' ' }

// hunkEnd takes in every later change whose context would touch the previous one's.
func hunkEnd(lines []line, last int) int {
	for i := last; i < len(lines) && i <= last+2*context+1; i++ {
		if changed(lines[i]) {
			last = i
		}
	}
	return min(len(lines), last+context+1)
}

// span returns a hunk's "first,count" on the side that lacks the lines marked other.
func span(lines []line, start, end int, other byte) string {
	count := func(part []line) (n int) {
		for _, l := range part {
			if l.op != other {
				n++
			}
		}
		return n
	}
	first, n := count(lines[:start]), count(lines[start:end])
	if n > 0 {
		first++
	}
	return fmt.Sprintf("%d,%d", first, n)
}

// compare is Myers' algorithm, whose cost grows with the number of changes and not with the files.
func compare(a, b []string) []line {
	// rounds[d][i] is the furthest line of a that d changes reach, i of them removals.
	var rounds [][]int
	removes := func(d, i int) bool { return i == d || i > 0 && rounds[d-1][i-1] >= rounds[d-1][i] }
	for d := 0; ; d++ {
		rounds = append(rounds, make([]int, d+1))
		for i := range d + 1 {
			x := 0
			if d > 0 && removes(d, i) {
				x = rounds[d-1][i-1] + 1
			} else if d > 0 {
				x = rounds[d-1][i]
			}
			y := x - 2*i + d
			for x < len(a) && y < len(b) && a[x] == b[y] {
				x, y = x+1, y+1
			}
			rounds[d][i] = x
			if x == len(a) && y == len(b) {
				return retrace(a, b, rounds, i, removes)
			}
		}
	}
}

func retrace(a, b []string, rounds [][]int, i int, removes func(d, i int) bool) []line {
	var lines []line
	x := len(a)
	keepDownTo := func(stop int) {
		for ; x > stop; x-- {
			lines = append(lines, line{' ', a[x-1]})
		}
	}
	for d := len(rounds) - 1; d > 0; d-- {
		if removes(d, i) {
			i--
			keepDownTo(rounds[d-1][i] + 1)
			x--
			lines = append(lines, line{'-', a[x]})
		} else {
			keepDownTo(rounds[d-1][i])
			lines = append(lines, line{'+', b[x-2*i+d-1]})
		}
	}
	keepDownTo(0)
	slices.Reverse(lines)
	return lines
}
