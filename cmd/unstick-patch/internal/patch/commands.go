package patch

import (
	"io/fs"
	"regexp"
	"strings"
)

// Library says where a tree is to get the library from: a directory if there is one, or else a version.
type Library struct{ Dir, Version string }

// Commands returns the shell commands that add the library to the tree, to be run at its root.
func Commands(tree fs.FS, library Library) []string {
	add := "go get " + Module + "@" + library.Version
	if library.Dir != "" {
		add = "go mod edit -require=" + Module + "@v0.0.0 " + Quote("-replace="+Module+"="+library.Dir)
	}
	commands := []string{add, "go mod tidy"}
	switch {
	case !exists(tree, "vendor/modules.txt"):
		return commands
	case exists(tree, "go.work"):
		return append(commands, "go work vendor")
	}
	return append(commands, "go mod vendor")
}

// LacksStaging reports whether the tree is a copy of the Go module that still
// refers to the staging directories, which the module leaves out.
func LacksStaging(tree fs.FS) bool {
	goMod, _ := fs.ReadFile(tree, "go.mod") // Open has read it
	return strings.Contains(string(goMod), "./staging/") && !exists(tree, "staging/src")
}

func exists(tree fs.FS, name string) bool {
	_, err := fs.Stat(tree, name)
	return err == nil
}

var shellSafe = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// Quote makes one shell word of text.
func Quote(text string) string {
	if shellSafe.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
