package report

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

const longestQuoted = 1024

// Quote makes a name that a workload chose safe to print: one line, no escape codes, of bounded length.
func Quote(name string) string {
	if len(name) > longestQuoted {
		name = name[:longestQuoted/2] + "…" + name[len(name)-longestQuoted/2:]
	}
	unprintable := func(r rune) bool { return !strconv.IsPrint(r) }
	if name == "" || !utf8.ValidString(name) || strings.ContainsFunc(name, unprintable) {
		return strconv.Quote(name)
	}
	return name
}
