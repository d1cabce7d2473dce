package subpath

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/evict"
	"github.com/unstick/unstick/internal/teardown/unmount"
)

func (s *subpather) PrepareSafeSubpath(sub Subpath) (string, func(), error) {
	podDir, err := dirfd.Clean(sub.PodDir)
	if err != nil {
		return "", nil, fmt.Errorf("pod directory %s: %w", report.Quote(sub.PodDir), err)
	}
	if err := cmp.Or(checkVolumeName(sub.VolumeName), dirfd.CheckName("container", sub.ContainerName)); err != nil {
		return "", nil, err
	}
	if sub.VolumeMountIndex < 0 {
		return "", nil, fmt.Errorf("volume mount index %d is negative", sub.VolumeMountIndex)
	}
	target := dirfd.Join(podDir, layout.SubPathTarget(sub.VolumeName, sub.ContainerName, sub.VolumeMountIndex))
	err = whileAnswered(sub.VolumePath, target, func(ctx context.Context) error {
		source, err := openSource(sub)
		if err != nil {
			return err
		}
		defer dirfd.Close(source)
		// By the time that a hung volume wakes up, its pod may have been torn down.
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err = s.bind(ctx, source, target); err != nil {
			removeEmptyParents(podDir, target)
		}
		return report.PathError("prepare subPath", sub.Path, err)
	})
	if err != nil {
		return "", nil, err
	}
	return target, nil, nil
}

func openSource(sub Subpath) (int, error) {
	volume, err := resolve("volume path", sub.VolumePath)
	if err != nil {
		return -1, err
	}
	path, err := resolve("subPath", sub.Path)
	if err != nil {
		return -1, err
	}
	fd, err := openInside(volume, path)
	return fd, report.PathError("open subPath", sub.Path, err)
}

func (s *subpather) bind(ctx context.Context, source int, target string) error {
	info, err := dirfd.Stat(source, "")
	if err != nil {
		return err
	}
	containerDir, _ := dirfd.Split(target)
	if err := os.MkdirAll(containerDir, 0o750); err != nil {
		return err
	}
	e, err := dirfd.Open(target)
	if err != nil {
		return err
	}
	defer e.Close()
	err = e.MakeMountPoint(info.Type != unix.S_IFDIR)
	if errors.Is(err, unix.EEXIST) {
		var reusable bool
		if reusable, err = s.clearTarget(ctx, e, info); reusable {
			return nil
		}
		if err == nil {
			err = e.MakeMountPoint(info.Type != unix.S_IFDIR)
		}
	}
	if err != nil {
		return err
	}
	// mount(8) must not resolve this link to a path, which the pod could change (CVE-2021-25741).
	link := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), source)
	if err := s.mounter.MountSensitiveWithoutSystemdWithMountFlags(link, target, "", []string{"bind"}, nil, []string{"--no-canonicalize"}); err != nil {
		// Whatever is left here, CleanSubPaths removes or reports.
		_ = unmount.RemoveEntry(ctx, engine.Default(), e, unmount.Options{SubPath: true})
		return err
	}
	klog.FromContext(ctx).V(3).Info("Bound a subPath", "target", target)
	return nil
}

// clearTarget removes what an earlier start of the container left, unless that is one mount of the right source.
func (s *subpather) clearTarget(ctx context.Context, e dirfd.Entry, source dirfd.Info) (reusable bool, err error) {
	showsSource := func() bool {
		current, err := dirfd.Stat(e.Dir, e.Name)
		// A directory that was made again on a server can have its old inode number, and only the server knows.
		return err == nil && current.Dev == source.Dev && current.Ino == source.Ino && mounter.CauseOfDeath(ctx, engine.Default(), e.Path) == nil
	}
	if showsSource() {
		if m, err := engine.Default().Mounts.Recall(e); err == nil && m.ParentID == e.DirMount {
			return true, nil
		}
	}
	err = unmount.RemoveEntry(ctx, engine.Default(), e, unmount.Options{DelegateFor: mounter.DelegateFor(engine.Default(), s.mounter), SubPath: true})
	if err == nil || showsSource() {
		return err != nil, nil
	}
	// The container must start, and a lazy unmount would hide that a disk is in use. Under another name,
	// the old mount or the files in its place stay on record, and CleanSubPaths deals with them.
	aside := e.Name + ".stale-" + strconv.FormatInt(time.Now().UnixNano(), 36)
	if renameErr := evict.Rename(engine.Default(), e, aside); renameErr != nil {
		return false, fmt.Errorf("%w; it cannot be moved aside: %w", err, renameErr)
	}
	klog.FromContext(ctx).Info("Moved a stale subPath aside", "target", e.Path, "name", aside, "reason", err)
	return false, nil
}

// removeEmptyParents removes the directories between the pod's and the target, as far as they are empty.
func removeEmptyParents(podDir, target string) {
	for dir, _ := dirfd.Split(target); dir != podDir && unix.Rmdir(dir) == nil; {
		dir, _ = dirfd.Split(dir)
	}
}
