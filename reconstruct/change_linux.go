package reconstruct

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/loop"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
	"github.com/unstick/unstick/internal/unmount"
)

var errChanged = errors.New("the mounts have changed since the scan; run this again")

// withEntry calls visit with the entry at path. The way there follows no symlink, and enters no mount
// but a volume's own tmpfs. If the directory is gone, it only confirms that no mount is left behind.
func (s *survey) withEntry(path string, visit func(at.Entry) error) error {
	top := s.podsDir.Path
	if !at.Within(path, top) {
		top = s.pluginsDir.Path
	}
	dir, err := at.OpenRoot(top)
	names := strings.Split(path[len(top)+1:], "/")
	for ; err == nil && len(names) > 1; names = names[1:] {
		outer := dir
		dir, err = s.enter(outer.Entry(names[0]))
		outer.Close()
	}
	if absent(err) {
		return report.PathError("remove", path, unmount.ConfirmGone(path))
	}
	if err != nil {
		return report.PathError("reach", path, err)
	}
	defer dir.Close()
	return visit(dir.Entry(names[0]))
}

func (s *survey) enter(e at.Entry) (at.Dir, error) {
	dir, err := e.Enter()
	if !errors.Is(err, unix.EXDEV) {
		return dir, err
	}
	site := s.sites[e.Path]
	if site == nil || !site.own {
		return at.Dir{}, fmt.Errorf("a mount covers %s", report.Quote(e.Path))
	}
	fd, err := at.StepInto(e.Dir, e.Name)
	if err != nil {
		return at.Dir{}, err
	}
	// An ID is reused at once, so the file system has to agree too.
	if m, err := mounttable.Of(fd, ""); err != nil || m.ID != site.top().ID || !m.Shows(site.top()) {
		at.Close(fd)
		return at.Dir{}, errChanged
	}
	return at.Dir{FD: fd, Path: e.Path, Mount: site.top().ID}, nil
}

// removeMountPoint takes the mounts off a path and removes it, unless it holds data.
func (s *survey) removeMountPoint(ctx context.Context, r *run, path string) error {
	return s.withEntry(path, func(e at.Entry) error { return unmount.RemoveEntry(ctx, e, r.persistent) })
}

// unlink removes one name. Without unix.AT_REMOVEDIR that is a file, and with it an empty directory.
func (s *survey) unlink(path string, flags int) error {
	return s.withEntry(path, func(e at.Entry) error {
		if err := at.Unlink(e.Dir, e.Name, flags); !absent(err) {
			return report.PathError("remove", path, err)
		}
		return nil
	})
}

// removeWithMetadata removes a directory that holds nothing but the named file.
func (s *survey) removeWithMetadata(dir, name string) error {
	if err := s.unlink(at.Join(dir, name), 0); err != nil {
		return err
	}
	return s.unlink(dir, unix.AT_REMOVEDIR)
}

// deleteTree is for the pod's own files, at a path that only the kubelet can change.
func (s *survey) deleteTree(ctx context.Context, r *run, path string) error {
	return s.withEntry(path, func(e at.Entry) error {
		return unmount.RemoveTree(ctx, e.Path, unmount.TreeOptions{Options: r.ephemeral})
	})
}

// detachLoops detaches those loop devices of a map file that wanted accepts.
func detachLoops(ctx context.Context, path string, wanted func(loop.Match) bool) error {
	ctx, cancel := deadline.Default(ctx, deadline.Unmount)
	defer cancel()
	var failures report.Failures
	file, err := loop.Locate(path)
	if err == nil {
		var matches []loop.Match
		matches, _, err = file.Find(ctx)
		for _, match := range matches {
			if wanted(match) {
				failures.Add(file.Detach(ctx, match))
			}
		}
	}
	failures.Add(err)
	return report.PathError("detach the loop device of", path, failures.Err())
}
