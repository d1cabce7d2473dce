package apply

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/internal/node/plan"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/unmount"
)

func (a *applier) removeCSI(ctx context.Context, pod *survey.Pod, v *survey.Volume) error {
	if err := a.checkNotStaged(v); err != nil {
		return err
	}
	for _, path := range plan.MountsOf(pod, v) {
		if err := a.removeMountPoint(ctx, path); err != nil {
			return err
		}
	}
	// rmdir refuses a mount point that has a mount or files. The metadata then stays.
	if err := a.removeBare(v.Path); err != nil {
		return err
	}
	return a.removeWithMetadata(v.Dir, layout.CSIMetadata)
}

func (a *applier) checkNotStaged(v *survey.Volume) error {
	if a.BypassDriver || v.Plugin != layout.CSIPlugin {
		return nil
	}
	return a.withArea(a.Node.PluginsDir, func(plugins survey.Area) error {
		if dir := plugins.StagedDirOf(v); dir != "" {
			return report.PathError("remove", v.Dir, fmt.Errorf("the volume is staged at %s", report.Quote(dir)))
		}
		return nil
	})
}

func (a *applier) unmap(ctx context.Context, m *survey.Map) error {
	if err := a.detachAll(ctx, m); err != nil {
		return err
	}
	if err := a.removeMountPoint(ctx, m.Path); err != nil || m.Published == "" {
		return err
	}
	return a.removeMountPoint(ctx, m.Published)
}

func (a *applier) removeLink(v *survey.Volume) error {
	if err := a.checkNotStaged(v); err != nil {
		return err
	}
	return a.unlink(v.Path, 0)
}

// checkNotNeeded refuses to delete what has become a volume's data since the survey.
func (a *applier) checkNotNeeded(ctx context.Context, step plan.Step) error {
	if step.Action != plan.ActionDelete || !a.Node.KnowsUsers() {
		return nil // the kubelet applies its plan at once
	}
	now, err := a.beforeDeletion.get(func() (*survey.Node, error) {
		return survey.Take(ctx, a.eng, a.Node.Root, survey.Options{LayoutOnly: true})
	})
	if err != nil {
		return err
	}
	if b, found := a.NeededIn(now, step.Pod, step.Path); found {
		return errors.New(diagnose.DescribeBacking(b))
	}
	return nil
}

// deletePodDirectory deletes recursively only once rmdir has shown that no volume is left.
func (a *applier) deletePodDirectory(ctx context.Context, pod *survey.Pod) error {
	return a.withArea(a.Node.PodsDir, func(pods survey.Area) error {
		names, err := pods.List(pod.Path)
		if err != nil {
			return report.PathError("list", pod.Path, err)
		}
		var own []string
		for _, name := range names {
			depth := 1
			if name == layout.SubPathsDir {
				depth = layout.DeepestSubPath
			}
			if !layout.LeadsToVolumes(name) {
				own = append(own, name)
			} else if err := a.removeEmpty(pods, dirfd.Join(pod.Path, name), depth); err != nil {
				return err
			}
		}
		var failures report.Failures
		for _, name := range own {
			failures.Add(a.deleteTree(ctx, dirfd.Join(pod.Path, name)))
		}
		if err := failures.Err(); err != nil {
			return err
		}
		if err := a.unlink(pod.Path, unix.AT_REMOVEDIR); err != nil {
			return err
		}
		// A mount on a covered file system has no step, if the cover lacks its mount point.
		return report.PathError("remove", pod.Path, unmount.ConfirmGone(a.eng, pod.Path))
	})
}

// removeEmpty removes a directory that holds only directories, so many levels deep.
func (a *applier) removeEmpty(area survey.Area, dir string, depth int) error {
	if depth > 0 {
		names, _ := area.List(dir) // rmdir says what is wrong
		for _, name := range names {
			if err := a.removeEmpty(area, dirfd.Join(dir, name), depth-1); err != nil {
				return err
			}
		}
	}
	return a.unlink(dir, unix.AT_REMOVEDIR)
}
