package plan

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/evict"
	"github.com/unstick/unstick/internal/report"
	"github.com/unstick/unstick/internal/survey"
)

var errFilesBeneath = errors.New("files lie beneath this driver's mount, and may be a volume's; unmount it by hand, and move them elsewhere")

// removeOther leaves a driver's own mount if files lie beneath it. Once it was gone, no later scan could tell those
// from the driver's state, and would call the root safe to delete.
func (a *applier) removeOther(ctx context.Context, point *survey.Point) error {
	if a.areaOf(point.Path) == a.Node.PluginsDir && !point.SelfBind {
		if err := a.withEntry(point.Path, checkNoFilesBeneath); err != nil {
			return report.PathError(actUnmount, point.Path, err)
		}
	}
	if err := a.uncover(ctx, point.Path); err != nil || point.Path != a.Node.PodsDir {
		return err
	}
	// Without it the next scan would not take this for a kubelet's root.
	return a.withEntry(point.Path, putBack)
}

func checkNoFilesBeneath(e at.Entry) error {
	view, err := evict.Uncovered(e)
	if err != nil {
		return err
	}
	defer view.Close()
	var st unix.Stat_t
	// An empty file is the mount point of a bound file.
	if err := unix.Fstatat(view.Dir, view.Name, &st, unix.AT_SYMLINK_NOFOLLOW); survey.Absent(err) || st.Mode&unix.S_IFMT == unix.S_IFREG && st.Size == 0 {
		return nil
	}
	return checkOnlyDirectories(view)
}

func checkOnlyDirectories(e at.Entry) error {
	dir, err := e.Enter()
	if errors.Is(err, unix.ENOTDIR) {
		return errFilesBeneath
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Names()
	for i := 0; err == nil && i < len(names); i++ {
		err = checkOnlyDirectories(dir.Entry(names[i]))
	}
	return err
}
