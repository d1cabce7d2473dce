package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/node/plan"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/unmount"
)

// usersNow returns the pods that refer to a staged volume by now.
func (a *applier) usersNow(ctx context.Context, st *survey.Staged) ([]*survey.Pod, error) {
	again := func() (*survey.Node, error) {
		return survey.Take(ctx, a.eng, a.Node.Root, survey.Options{LayoutOnly: true})
	}
	now, err := a.resurvey.get(again)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(now.Staged, func(other *survey.Staged) bool { return other.Dir == st.Dir }); i >= 0 {
		return now.Staged[i].Pods, nil
	}
	return nil, nil
}

// removeStaged removes the directory with the metadata last, since that is what the next scan looks for.
func (a *applier) removeStaged(ctx context.Context, st *survey.Staged) error {
	users, err := a.usersNow(ctx, st)
	if len(users) > 0 {
		err = fmt.Errorf("pod %s uses it", users[0])
	}
	if err != nil {
		return report.PathError(plan.ActionRemove, st.Path, err)
	}
	if st.PublishDir != "" {
		for _, dir := range []string{st.MapDir, st.PublishDir} {
			if err := a.unlink(dir, unix.AT_REMOVEDIR); err != nil {
				return err
			}
		}
	}
	if err := a.removeStagingPoint(ctx, st); err != nil || st.MetadataDir == "" {
		return err
	}
	if err := a.removeWithMetadata(st.MetadataDir, layout.CSIMetadata); err != nil {
		return err
	}
	return a.unlink(st.Dir, unix.AT_REMOVEDIR)
}

func (a *applier) removeStagingPoint(ctx context.Context, st *survey.Staged) error {
	// Ceph and Longhorn mount the volume, or bind its device's node, one level down.
	for _, point := range st.Points {
		if point.Path != st.Path && point.Outer == nil {
			if err := a.removeMountPoint(ctx, point.Path); err != nil {
				return err
			}
		}
	}
	failure := a.removeMountPoint(ctx, st.Path)
	if !errors.Is(failure, report.ErrNotEmpty) || st.Path == st.MapDir && st.Plugin != layout.ISCSIPlugin {
		return failure
	}
	if st.Path == st.MapDir {
		// An empty file here would be a new pod's map file.
		return a.removeWithMetadata(st.Path, layout.StagedMetadata[st.Plugin])
	}
	return a.withArea(a.Node.PluginsDir, func(plugins survey.Area) error {
		if plugins.HoldsFiles(st) {
			return failure
		}
		names, _ := plugins.List(st.Path) // its removal says what is wrong
		for _, name := range names {
			if err := a.removeBare(dirfd.Join(st.Path, name)); err != nil {
				return err
			}
		}
		return a.unlink(st.Path, unix.AT_REMOVEDIR)
	})
}

// releaseStagedMount leaves the metadata, so that the kubelet still has the driver unstage the volume. It does not put
// the mount point back: a kubelet that takes the volume for staged would have the empty directory bound into a new pod.
func (a *applier) releaseStagedMount(ctx context.Context, step plan.Step) error {
	if step.Staged != nil {
		users, err := a.usersNow(ctx, step.Staged)
		if i := slices.IndexFunc(users, func(pod *survey.Pod) bool { return a.Node.Pod(pod.UID) == nil }); i >= 0 {
			err = fmt.Errorf("a new pod, %s, uses it", users[i])
		}
		if err != nil {
			return report.PathError(step.Action, step.Path, err)
		}
	}
	err := a.withEntry(step.Path, func(e dirfd.Entry) error {
		if needed, err := a.stillInTheWay(ctx, step.Point, e); !needed {
			return report.PathError(step.Action, e.Path, err)
		}
		return unmount.RemoveEntry(ctx, a.eng, e, a.persistent)
	})
	if step.Staged == nil {
		return err
	}
	if errors.Is(err, report.ErrNotEmpty) && step.Staged.Plugin == layout.ISCSIPlugin {
		err = nil // its metadata lies beneath the mount
	}
	return a.marked(step.Staged.Dir, err)
}
