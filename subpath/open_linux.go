package subpath

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
)

// openInside opens a path inside base, both free of symlinks. The pod can put in a symlink at any moment,
// so it goes one name at a time and follows none: the descriptor is then certain to be inside base.
func openInside(base, path string) (int, error) {
	if !dirfd.Within(path, base) {
		return -1, fmt.Errorf("%s is outside of the allowed base %s", report.Quote(path), report.Quote(base))
	}
	root, err := dirfd.StepInto(unix.AT_FDCWD, base)
	if errors.Is(err, unix.ENOTDIR) && path == base {
		return openStep(unix.AT_FDCWD, base) // a volume can be a single file
	}
	if err != nil || path == base {
		return root, err
	}
	defer dirfd.Close(root)
	return dirfd.Descend(root, strings.TrimPrefix(path[len(base):], "/"), openStep)
}

var errSymlink = errors.New("a part of the path has become a symlink")

func openStep(dir int, name string) (int, error) {
	// Asking for a directory sets off an automount. A bind of the bare trigger would get a second mount stacked on it.
	fd, err := dirfd.StepInto(dir, name)
	if !errors.Is(err, unix.ENOTDIR) {
		return fd, err
	}
	if fd, err = unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
		return -1, err
	}
	info, err := dirfd.Stat(fd, "")
	if err == nil && info.Type == unix.S_IFLNK {
		err = errSymlink
	}
	if err != nil {
		dirfd.Close(fd)
		return -1, err
	}
	return fd, nil
}

// resolve checks a path that the caller gave, and resolves its symlinks. what names it in an error.
func resolve(what, path string) (string, error) {
	// Nothing more is asked of it: a hostPath volume can be the root directory, or relative.
	if path == "" {
		return "", fmt.Errorf("the %s is empty", what)
	}
	resolved, err := dirfd.Follow(path)
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", what, report.Quote(path), err)
	}
	return resolved, nil
}
