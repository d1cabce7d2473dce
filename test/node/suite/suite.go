// Package suite is what guest-test and its agent agree on: which test binaries
// to run, and how their logs are read.
package suite

import (
	"path"
	"strings"
)

// Succeeded is the last line of the log of a test binary that exited with 0.
const Succeeded = "exit status 0"

// Program is where the guest finds a program that it runs instead of tests.
const Program = "bin/program"

// Plan names packages by their directory in the repository. With none, the guest runs Program.
type Plan struct {
	Packages []string
	Args     []string
}

// Binary is where the guest finds a package's tests. Its testdata lies beside it.
func Binary(pkg string) string { return path.Join("src", pkg, path.Base(pkg)+".test") }

// Log is the name of the file that receives a package's verbose output.
func Log(pkg string) string { return strings.ReplaceAll(pkg, "/", "-") + ".log" }

// Exited0 reports whether a log is that of a command which ran to its end and succeeded.
func Exited0(log string) bool { return strings.HasSuffix(log, "\n"+Succeeded+"\n") }

// Summary counts tests and subtests.
type Summary struct {
	OK              bool
	Passed          int
	Skipped, Failed []string
}

// Summarize reads a log. One that was cut short is not OK.
func Summarize(log string) Summary {
	s := Summary{OK: Exited0(log)}
	for line := range strings.Lines(log) {
		words := strings.Fields(line)
		if len(words) < 3 || words[0] != "---" {
			continue
		}
		switch words[1] {
		case "PASS:":
			s.Passed++
		case "SKIP:":
			s.Skipped = append(s.Skipped, words[2])
		case "FAIL:":
			s.Failed = append(s.Failed, words[2])
		}
	}
	s.OK = s.OK && len(s.Failed) == 0
	return s
}
