package unmount

import (
	"context"
	"errors"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/evict"
)

// clearBeneath removes the mounts that the volume was mounted over, and the directories there if none holds a file.
// It returns nil if it removed anything, and otherwise why the mount point is not empty.
func (r *removal) clearBeneath(ctx context.Context) error {
	base := r.entry
	if _, mounted, _ := base.Mounted(); mounted {
		view, err := evict.Uncovered(base)
		if err != nil {
			return err
		}
		defer view.Close()
		base = view
	}
	table, place := r.facts.Point.Table, r.facts.Point.Place
	inside := table.Beneath(place)
	if len(inside) == 0 {
		return removeEmptyDirectories(base)
	}
	failure, progress := report.ErrNotEmpty, false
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
		return nil
	}
	return failure
}

// removeBeneath removes the mount point at a path inside base, which starts with a slash, and its empty parents.
func (r *removal) removeBeneath(ctx context.Context, base dirfd.Entry, inside string) error {
	for current := inside; current != "/"; current = path.Dir(current) {
		dir, name := dirfd.Split(current)
		fd, err := dirfd.OpenDir(base.Dir, dirfd.Join(base.Name, dir))
		if err != nil && current == inside {
			return report.ErrNotEmpty // another mount covers the way, and has its own turn
		}
		if err != nil {
			return nil //nolint:nilerr // the mount is gone, and the next step reports what is left
		}
		e := dirfd.Entry{Dir: fd, Name: name, Path: dirfd.Join(base.Path, current), DirMount: base.DirMount}
		if current == inside {
			nested := newRemoval(r.eng, e, e.Path, r.forInside())
			nested.facts.IsVolume, nested.policy.Covered = true, true
			err = nested.run(ctx)
		} else {
			_ = dirfd.Unlink(fd, name, unix.AT_REMOVEDIR) // one that holds files stays, and the next step says so
		}
		e.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

// removeEmptyDirectories empties a directory that holds only directories. One file keeps them all,
// since a program may need the empty ones beside it.
func removeEmptyDirectories(e dirfd.Entry) error {
	removed := false
	err := eachBeneath(e, deepestEmptyTree, func(dirfd.Entry) error { return nil })
	if err == nil {
		err = eachBeneath(e, deepestEmptyTree, func(empty dirfd.Entry) error {
			removed = true
			return dirfd.Unlink(empty.Dir, empty.Name, unix.AT_REMOVEDIR)
		})
	}
	if err != nil || !removed {
		return report.ErrNotEmpty // whatever the obstacle is, the mount point keeps what it has
	}
	return nil
}

// Each level of the walk holds a descriptor.
const deepestEmptyTree = 256

// eachBeneath visits all that lies in a directory, innermost first, and fails at anything that is no directory.
func eachBeneath(e dirfd.Entry, levels int, visit func(dirfd.Entry) error) error {
	if levels == 0 {
		return unix.ELOOP
	}
	dir, err := e.Enter()
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Names()
	for i := 0; i < len(names) && err == nil; i++ {
		if err = eachBeneath(dir.Entry(names[i]), levels-1, visit); err == nil {
			err = visit(dir.Entry(names[i]))
		}
	}
	return err
}
