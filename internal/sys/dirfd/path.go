// Package dirfd names files by a directory's descriptor and a name, and looks at them
// without entering or waiting for a file system that is mounted there.
package dirfd

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/unstick/unstick/internal/sys/report"
)

// ErrRelative means that a path is not absolute.
var ErrRelative = errors.New("the path is not absolute")

// Clean checks a path that is to be removed, and drops its repeated slashes and its "." parts.
// It keeps "..", because only the kernel knows where that leads after a symlink.
func Clean(path string) (string, error) {
	switch {
	case path == "":
		return "", errors.New("the path is empty")
	case strings.ContainsRune(path, 0):
		return "", errors.New("the path contains a NUL byte")
	case !filepath.IsAbs(path):
		return "", ErrRelative
	case !strings.Contains(path, "//") && !strings.Contains(path, "/.") && !strings.HasSuffix(path, "/"):
		return path, nil // as nearly every path is
	}
	var clean strings.Builder
	for part := range strings.SplitSeq(path, "/") {
		if part != "" && part != "." {
			clean.WriteString("/")
			clean.WriteString(part)
		}
	}
	switch {
	case clean.Len() == 0:
		return "", errors.New("the path is the root directory")
	case strings.HasSuffix(clean.String(), "/.."):
		return "", errors.New(`the path ends in ".."`)
	}
	return clean.String(), nil
}

// CheckName refuses a name that is not exactly one part of a path. what says what it is the name of.
func CheckName(what, name string) error {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return fmt.Errorf(`%s name %s is not valid: it must not be empty, "." or "..", or contain "/"`, what, report.Quote(name))
	}
	return nil
}

// Within reports whether path is dir or lies under it. Both must be clean and absolute.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// Join appends a relative path, with or without a leading slash, to dir. It cleans nothing.
func Join(dir, rest string) string {
	if rest = strings.TrimPrefix(rest, "/"); rest == "" {
		return dir
	}
	return strings.TrimSuffix(dir, "/") + "/" + rest
}

// Split returns the directory and the last name of a clean, absolute path.
func Split(path string) (dir, name string) {
	slash := strings.LastIndexByte(path, '/')
	return path[:max(slash, 1)], path[slash+1:]
}
