package unmount

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/evict"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// notEmpty deals with a bare mount point that has something in it.
func (r *removal) notEmpty(ctx context.Context) error {
	if r.Ephemeral {
		return report.ErrNotEmpty
	}
	table, err := mounttable.Read()
	if err != nil {
		return err
	}
	dirMount := table.ByID(r.entry.DirMount)
	if dirMount == nil {
		return report.ErrNotEmpty
	}
	place := dirMount.PlaceOf(r.entry.Path)
	// In a directory that is not known to be one volume's mount point, the mounts are likely other volumes.
	if inside := table.Beneath(place); len(inside) > 0 && !r.sawMount && !isKubeletMountPoint(r.entry.Path) {
		return fmt.Errorf("%w: it is no mount point itself, and %s is mounted at %s", unix.ENOTEMPTY, inside[0], report.Quote(inside[0].Point))
	}
	return r.removeMountsBeneath(ctx, table, place)
}

// isKubeletMountPoint lets a second call finish, after the first has taken off the volume's own mount.
func isKubeletMountPoint(dir string) bool {
	ends := func(pattern string) bool {
		parts := strings.Split(dir, "/")
		matches, _ := path.Match(pattern, strings.Join(parts[max(len(parts)-1-strings.Count(pattern, "/"), 0):], "/"))
		return matches
	}
	return ends("pods/*/volumes/*/*") && !ends("kubernetes.io~csi/*") || ends("pods/*/volumes/kubernetes.io~csi/*/mount") ||
		ends("pods/*/volume-subpaths/*/*/*") || ends("kubernetes.io/csi/*/*/globalmount")
}

// removeMountsBeneath removes the mounts that the volume was mounted over, and the empty directories that
// lead to them. It returns errAgain if it removed any, and otherwise why the mount point is not empty.
func (r *removal) removeMountsBeneath(ctx context.Context, table *mounttable.Table, place mounttable.Place) error {
	failure := report.ErrNotEmpty
	inside := table.Beneath(place)
	if len(inside) == 0 {
		return failure
	}
	base := r.entry
	if _, mounted, _ := base.Mounted(); mounted {
		view, err := evict.Uncovered(base)
		if err != nil {
			return err
		}
		defer view.Close()
		base = view
	}
	progress := false
	// One removal takes all the copies on a mount point. A turn for each would multiply at every level of nesting.
	tried := map[mounttable.Place]bool{}
	for _, m := range inside {
		under, _ := table.PlaceUnder(m)
		if tried[under] {
			continue
		}
		tried[under] = true
		switch err := r.removeBeneath(ctx, base, strings.TrimPrefix(under.Path, place.Path)); {
		case err == nil:
			progress = true
		case !errors.Is(err, report.ErrNotEmpty):
			failure = err
		}
	}
	if progress {
		return errAgain
	}
	return failure
}

// removeBeneath removes the mount point at a path inside base, which starts with a slash, and its empty parents.
func (r *removal) removeBeneath(ctx context.Context, base at.Entry, inside string) error {
	for current := inside; current != "/"; current = path.Dir(current) {
		dir, name := at.Split(current)
		fd, err := at.OpenDir(base.Dir, at.Join(base.Name, dir))
		if err != nil && current == inside {
			return report.ErrNotEmpty // another mount covers the way, and has its own turn
		}
		if err != nil {
			return nil //nolint:nilerr // the mount is gone, and the next round reports what is left
		}
		e := at.Entry{Dir: fd, Name: name, Path: at.Join(base.Path, current), DirMount: base.DirMount}
		if current == inside {
			err = newRemoval(e, e.Path, Options{Observer: r.Observer}).run(ctx)
		} else {
			_ = at.Unlink(fd, name, unix.AT_REMOVEDIR) // one that holds files stays, and the next round says so
		}
		e.Close()
		if err != nil {
			return err
		}
	}
	return nil
}
