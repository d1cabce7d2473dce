package subpath

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
)

func (*subpather) SafeMakeDir(subdir, base string, perm os.FileMode) error {
	return whileAnswered(base, filepath.Join(base, subdir), func(context.Context) error { return makeInside(subdir, base, perm) })
}

func makeInside(subdir, base string, perm os.FileMode) error {
	base, err := resolve("base", base)
	if err != nil {
		return err
	}
	path := filepath.Join(base, subdir)
	if !dirfd.Within(path, base) {
		return fmt.Errorf("%s is outside of the allowed base %s", report.Quote(path), report.Quote(base))
	}
	// A directory that exists may be anywhere, as upstream allows: PrepareSafeSubpath is what refuses it.
	if info, err := os.Stat(path); err == nil {
		if !info.IsDir() {
			return &os.PathError{Op: "mkdir", Path: path, Err: unix.ENOTDIR}
		}
		return nil
	}
	return report.PathError("mkdir", path, makeMissing(base, path, perm))
}

func makeMissing(base, path string, perm os.FileMode) error {
	var missing []string
	existing, err := dirfd.Follow(path)
	for errors.Is(err, unix.ENOENT) && path != base {
		missing = append(missing, filepath.Base(path))
		path = filepath.Dir(path)
		existing, err = dirfd.Follow(path)
	}
	if err != nil {
		return err
	}
	dir, err := openInside(base, existing)
	if err != nil {
		return err
	}
	for _, name := range slices.Backward(missing) {
		next, err := makeDir(dir, name, perm)
		dirfd.Close(dir)
		if err != nil {
			return err
		}
		dir = next
	}
	dirfd.Close(dir)
	return nil
}

func makeDir(parent int, name string, perm os.FileMode) (int, error) {
	made := unix.Mkdirat(parent, name, uint32(perm.Perm()))
	// Two containers may ask for the same directory at once. A symlink that is in the way fails to open.
	if made != nil && !errors.Is(made, unix.EEXIST) {
		return -1, made
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil || made != nil {
		return fd, err
	}
	// mkdir applies the umask, and drops the setuid and setgid bits.
	mode := uint32(perm.Perm())
	for flag, bit := range map[os.FileMode]uint32{os.ModeSetuid: unix.S_ISUID, os.ModeSetgid: unix.S_ISGID, os.ModeSticky: unix.S_ISVTX} {
		if perm&flag != 0 {
			mode |= bit
		}
	}
	if err := unix.Fchmod(fd, mode); err != nil {
		dirfd.Close(fd)
		return -1, err
	}
	return fd, nil
}
