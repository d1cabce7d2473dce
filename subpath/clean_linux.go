package subpath

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/unmount"
)

// The pod's directory can itself be on a hung mount, so a cleanup runs where it can be abandoned.
const opClean deadline.Op = "subpath.Clean"

func (s *subpather) CleanSubPaths(podDir, volumeName string) error {
	clean, err := dirfd.Clean(podDir)
	if err != nil {
		return fmt.Errorf("pod directory %s: %w", report.Quote(podDir), err)
	}
	inPod := layout.SubPathsOf(volumeName)
	target := dirfd.Join(clean, inPod)
	if invalid := checkVolumeName(volumeName); invalid != nil {
		// The kubelet asks before every unmount, so where there is nothing to refuse, an error would only keep the pod.
		if exists, err := mounter.Exists(engine.Default(), target); !exists && err == nil {
			return nil
		}
		return invalid
	}
	abandoned, err := engine.Default().Supervise(context.Background(), opClean, target, deadline.Unmount, func(ctx context.Context) error {
		return s.clean(ctx, clean, inPod)
	})
	if abandoned {
		return report.PathError("remove", target, err)
	}
	return err
}

func (s *subpather) clean(ctx context.Context, podDir, inPod string) error {
	pod, err := dirfd.OpenRoot(podDir)
	if errors.Is(err, unix.ENOENT) {
		return report.PathError("remove", dirfd.Join(podDir, inPod), unmount.ConfirmGone(engine.Default(), dirfd.Join(podDir, inPod)))
	}
	if err != nil {
		return report.PathError("open", podDir, err)
	}
	defer pod.Close()

	if err := s.removeVolumeDir(ctx, pod, inPod); err != nil {
		return err
	}
	target := dirfd.Join(pod.Path, inPod)
	return report.PathError("remove", target, unmount.ConfirmUncovered(engine.Default(), pod, target))
}

// removeVolumeDir removes a volume's directory, at a relative path, and the directories on the way that this leaves empty.
func (s *subpather) removeVolumeDir(ctx context.Context, dir dirfd.Dir, path string) error {
	name, rest, deeper := strings.Cut(path, "/")
	e := dir.Entry(name)
	if !deeper {
		const containersAndTargets = 2
		return s.removeLevels(ctx, e, containersAndTargets)
	}
	err := s.inside(ctx, e, func(next dirfd.Dir) error { return s.removeVolumeDir(ctx, next, rest) })
	// The last volume takes a shared directory with it. Until then it is not empty, and that is no failure.
	_ = dirfd.Unlink(e.Dir, e.Name, unix.AT_REMOVEDIR)
	return err
}

// removeLevels removes a directory of the layout, whose mount points lie so many levels down.
func (s *subpather) removeLevels(ctx context.Context, e dirfd.Entry, levels int) error {
	if levels == 0 {
		return s.removeMountPoint(ctx, e)
	}
	err := s.inside(ctx, e, func(dir dirfd.Dir) error {
		return visitAll(dir, func(inner dirfd.Entry) error {
			// The node agent's hold is for a kubelet that would delete through a mount.
			if inner.Name == layout.HoldFile && dirfd.Unlink(inner.Dir, inner.Name, 0) == nil {
				return nil
			}
			return s.removeLevels(ctx, inner, levels-1)
		})
	})
	if err != nil {
		return err
	}
	if err := dirfd.Unlink(e.Dir, e.Name, unix.AT_REMOVEDIR); err == nil || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return s.removeMountPoint(ctx, e)
}

// visitAll visits each entry of dir. It goes on after a failure.
func visitAll(dir dirfd.Dir, visit func(dirfd.Entry) error) error {
	names, err := dir.Names()
	if errors.Is(err, unix.ENOENT) {
		return nil // another caller has finished
	}
	var failures report.Failures
	failures.Add(report.PathError("list", dir.Path, err))
	for _, name := range names {
		failures.Add(visit(dir.Entry(name)))
	}
	return failures.Err()
}

// inside calls visit if the entry is a directory. The layout has no mount there, so one is taken off and not entered.
func (s *subpather) inside(ctx context.Context, e dirfd.Entry, visit func(dirfd.Dir) error) error {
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

func (s *subpather) removeMountPoint(ctx context.Context, e dirfd.Entry) error {
	options := unmount.Options{DelegateFor: mounter.DelegateFor(engine.Default(), s.mounter), SubPath: true}
	if _, own := mounter.Own(s.mounter); own {
		return unmount.RemoveEntry(ctx, engine.Default(), e, options)
	}
	return mounter.Cleanup(ctx, engine.Default(), e.Path, s.mounter, options, func() error { return mount.CleanupMountPoint(e.Path, s.mounter, true) })
}
