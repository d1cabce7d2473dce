package report

import (
	"fmt"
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

// NameSome lists the first few, and counts the rest.
func NameSome[T fmt.Stringer](all []T) string {
	const named = 5
	var names []string
	for _, one := range all[:min(len(all), named)] {
		names = append(names, one.String())
	}
	if more := len(all) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	return strings.Join(names, ", ")
}
