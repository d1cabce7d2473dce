package subpath

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/mounter"
	"github.com/unstick/unstick/internal/report"
	"github.com/unstick/unstick/internal/unmount"
	"github.com/unstick/unstick/mountutil"
)

// The pod's directory can itself be on a hung mount.
var cleanings deadline.Supervisor

func (s *subpather) CleanSubPaths(podDir, volumeName string) error {
	clean, err := at.Clean(podDir)
	if err != nil {
		return fmt.Errorf("pod directory %s: %w", report.Quote(podDir), err)
	}
	if err := at.CheckName("volume", volumeName); err != nil {
		return err
	}
	target := at.Join(clean, subpathsDir+"/"+volumeName)
	abandoned, err := cleanings.Do(context.Background(), target, deadline.Unmount, func(ctx context.Context) error {
		return s.clean(ctx, clean, volumeName)
	})
	if abandoned {
		return report.PathError("remove", target, err)
	}
	return err
}

func (s *subpather) clean(ctx context.Context, podDir, volumeName string) error {
	began, inPod := time.Now(), subpathsDir+"/"+volumeName
	pod, err := at.OpenRoot(podDir)
	if errors.Is(err, unix.ENOENT) {
		return report.PathError("remove", at.Join(podDir, inPod), unmount.ConfirmGone(at.Join(podDir, inPod)))
	}
	if err != nil {
		return report.PathError("open", podDir, err)
	}
	defer pod.Close()

	all := pod.Entry(subpathsDir)
	err = s.inside(ctx, all, func(volumes at.Dir) error {
		const containersAndTargets = 2
		return s.removeLevels(ctx, volumes.Entry(volumeName), containersAndTargets)
	})
	// The last volume takes the directory with it. Until then it is not empty, and that is no failure.
	_ = at.Unlink(all.Dir, all.Name, unix.AT_REMOVEDIR)
	if err != nil {
		return err
	}
	target := at.Join(pod.Path, inPod)
	return report.PathError("remove", target, unmount.ConfirmUncovered(pod, target, began))
}

// removeLevels removes a directory of the layout, whose mount points lie so many levels down.
func (s *subpather) removeLevels(ctx context.Context, e at.Entry, levels int) error {
	if levels == 0 {
		return s.removeMountPoint(ctx, e)
	}
	err := s.inside(ctx, e, func(dir at.Dir) error {
		names, err := dir.Names()
		if errors.Is(err, unix.ENOENT) {
			return nil // another caller has finished
		}
		var failures report.Failures
		failures.Add(report.PathError("list", dir.Path, err))
		for _, name := range names {
			failures.Add(s.removeLevels(ctx, dir.Entry(name), levels-1))
		}
		return failures.Err()
	})
	if err != nil {
		return err
	}
	if err := at.Unlink(e.Dir, e.Name, unix.AT_REMOVEDIR); err == nil || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return s.removeMountPoint(ctx, e)
}

// inside calls visit if the entry is a directory. The layout has no mount there, so one is taken off and not entered.
func (s *subpather) inside(ctx context.Context, e at.Entry, visit func(at.Dir) error) error {
	dir, err := e.Enter()
	if errors.Is(err, unix.EXDEV) {
		if err := s.removeMountPoint(ctx, e); !errors.Is(err, report.ErrNotEmpty) {
			return err
		}
		dir, err = e.Enter()
	}
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	if err != nil {
		return report.PathError("open", e.Path, err)
	}
	defer dir.Close()
	return visit(dir)
}

func (s *subpather) removeMountPoint(ctx context.Context, e at.Entry) error {
	if _, own := mounter.Own(s.mounter); own {
		return unmount.RemoveEntry(ctx, e, unmount.Options{DelegateFor: mounter.DelegateFor(s.mounter)})
	}
	return mountutil.Cleanup(ctx, e.Path, s.mounter)
}
