package apply

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/unmount"
)

// areaOf returns the directory from which the way to a path starts.
func (a *applier) areaOf(path string) string {
	for _, dir := range []string{a.Node.PodsDir, a.Node.PluginsDir} {
		if path != dir && dirfd.Within(path, dir) {
			return dir
		}
	}
	return a.Node.Root
}

func (a *applier) withArea(dir string, visit func(survey.Area) error) error {
	area, err := a.Node.Open(dir)
	if err != nil {
		return err
	}
	defer area.Close()
	return visit(area)
}

// withEntry calls visit with the entry at path. The way there follows no symlink, and enters no volume but one in
// memory that is the pod's own. If the directory is gone, it only confirms that no mount is left behind.
func (a *applier) withEntry(path string, visit func(dirfd.Entry) error) error {
	top := a.areaOf(path)
	dir, err := dirfd.OpenRoot(top)
	names := strings.Split(path[len(top)+1:], "/")
	for ; err == nil && len(names) > 1; names = names[1:] {
		outer := dir
		if dir, err = a.Node.Enter(outer.Entry(names[0])); errors.Is(err, survey.ErrCovered) {
			err = fmt.Errorf("a mount covers %s", report.Quote(outer.Entry(names[0]).Path))
		}
		outer.Close()
	}
	if survey.Absent(err) {
		return report.PathError("remove", path, unmount.ConfirmGone(a.eng, path))
	}
	if err != nil {
		return report.PathError("reach", path, err)
	}
	defer dir.Close()
	return visit(dir.Entry(names[0]))
}

// removeMountPoint takes the mounts off a path and removes it, unless it holds data.
func (a *applier) removeMountPoint(ctx context.Context, path string) error {
	return a.withEntry(path, func(e dirfd.Entry) error { return unmount.RemoveEntry(ctx, a.eng, e, a.persistent) })
}

// uncover takes the mounts off a path, and leaves what lies beneath them.
func (a *applier) uncover(ctx context.Context, path string) error {
	if err := a.removeMountPoint(ctx, path); !errors.Is(err, report.ErrNotEmpty) {
		return err
	}
	return nil
}

// removeBare removes a mount point that has no mount and no file, and never unmounts anything.
func (a *applier) removeBare(path string) error {
	return a.withEntry(path, func(e dirfd.Entry) error {
		_ = unmount.ClearDirectories(e) // rmdir says what is wrong
		if err := e.Remove(); !survey.Absent(err) {
			return report.PathError("remove", path, err)
		}
		return nil
	})
}

// unlink removes one name. Without unix.AT_REMOVEDIR that is a file, and with it an empty directory.
func (a *applier) unlink(path string, flags int) error {
	return a.withEntry(path, func(e dirfd.Entry) error {
		if err := dirfd.Unlink(e.Dir, e.Name, flags); !survey.Absent(err) {
			return report.PathError("remove", path, err)
		}
		return nil
	})
}

// removeWithMetadata removes a directory that holds nothing but the named file.
func (a *applier) removeWithMetadata(dir, name string) error {
	if err := a.unlink(dirfd.Join(dir, name), 0); err != nil {
		return err
	}
	return a.unlink(dir, unix.AT_REMOVEDIR)
}

// deleteTree deletes a directory of the pod's own files. The path must be one that only the kubelet can change.
func (a *applier) deleteTree(ctx context.Context, path string) error {
	return a.withEntry(path, func(e dirfd.Entry) error {
		return unmount.RemoveTree(ctx, a.eng, e.Path, unmount.TreeOptions{Options: a.ephemeral})
	})
}

func (a *applier) isUnmounted(path string) bool {
	table, err := a.eng.Mounts.Read()
	return err == nil && len(table.Under(path)) == 0
}

// putBack makes a mount point again.
func putBack(e dirfd.Entry) error {
	if err := e.MakeMountPoint(false); err != nil && !errors.Is(err, unix.EEXIST) && !survey.Absent(err) {
		return report.PathError("put back the mount point", e.Path, err)
	}
	return nil
}
