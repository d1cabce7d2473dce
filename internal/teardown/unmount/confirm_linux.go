package unmount

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
)

// openAndConfirm runs work on the entry at path, if its directory exists, and confirms the outcome.
func openAndConfirm(ctx context.Context, eng *engine.Engine, path string, options Options, work func(dirfd.Entry, Options) error) error {
	e, err := dirfd.Open(path)
	if errors.Is(err, unix.ENOENT) {
		resolved, err := dirfd.Resolve(path)
		if err != nil {
			return err
		}
		// An earlier call may still be flushing its mount.
		return cmp.Or(awaitFlushes(ctx, eng, resolved), ConfirmGone(eng, path))
	}
	if err != nil {
		return err
	}
	defer e.Close()
	return runAndConfirm(ctx, eng, e, options, work)
}

// runAndConfirm runs work on the entry. Success and report.ErrNotEmpty both promise that no mount is left,
// and the entry's removal proves nothing about those on a file system that is covered.
// Success also promises that the disks are free.
func runAndConfirm(ctx context.Context, eng *engine.Engine, e dirfd.Entry, options Options, work func(dirfd.Entry, Options) error) error {
	options.releases = &diskReleases{eng: eng, top: e}
	defer options.releases.end()
	err := work(e, options)
	if err == nil {
		err = options.releases.confirm(ctx)
	}
	if err != nil && !errors.Is(err, report.ErrNotEmpty) {
		return err
	}
	return cmp.Or(ConfirmUncovered(eng, dirfd.Dir{FD: e.Dir, Mount: e.DirMount}, e.Path), err)
}

// ConfirmGone checks a path that does not exist. It may only seem so, because another file system was mounted
// over an ancestor.
func ConfirmGone(eng *engine.Engine, path string) error {
	dir, resolved, err := dirfd.Nearest(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return ConfirmUncovered(eng, dir, resolved)
}

// ConfirmUncovered fails if a mount at or under path, which lies under dir, is on a file system that is covered.
func ConfirmUncovered(eng *engine.Engine, dir dirfd.Dir, path string) error {
	if root, err := dirfd.MountID(unix.AT_FDCWD, "/"); err == nil && root == dir.Mount {
		return nil // no ancestor is a mount point
	}
	if may, err := eng.Mounts.MayCover(dir, path); !may {
		return err
	}
	table, err := eng.Mounts.Read()
	if err != nil {
		return err
	}
	end := table.ByID(dir.Mount)
	if end == nil {
		return nil // it has been unmounted, and covers nothing any more
	}
	for _, m := range table.Under(path) {
		// A mount that nothing covers is one that somebody made after we looked.
		if cover := table.CoverOf(m, end); cover != nil {
			return fmt.Errorf("%s at %s is out of reach, because %s covers %s; unmount that first",
				m, report.Quote(m.Point), cover, report.Quote(cover.Point))
		}
	}
	return nil
}
