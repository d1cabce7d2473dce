package subpath

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
)

func (s *subpather) CleanContainerSubPaths(podDir, containerName string) error {
	clean, err := dirfd.Clean(podDir)
	if err != nil {
		return fmt.Errorf("pod directory %s: %w", report.Quote(podDir), err)
	}
	if err := dirfd.CheckName("container", containerName); err != nil {
		return err
	}
	target := dirfd.Join(clean, layout.SubPathsDir+"/*/"+containerName)
	abandoned, err := engine.Default().Supervise(context.Background(), opClean, target, deadline.Unmount, func(ctx context.Context) error {
		pod, err := dirfd.OpenRoot(clean)
		if errors.Is(err, unix.ENOENT) {
			return nil
		}
		if err != nil {
			return report.PathError("open", clean, err)
		}
		defer pod.Close()
		return eachIn(pod.Entry(layout.SubPathsDir), func(volume dirfd.Entry) error {
			return eachIn(volume, func(container dirfd.Entry) error {
				if container.Name != containerName {
					return nil
				}
				return s.removeTargets(ctx, container)
			})
		})
	})
	if abandoned {
		return report.PathError("remove", target, err)
	}
	return err
}

// A volume's name can have slashes, so a directory that looks like a container's may lead on to other containers' subPaths.
var targetName = regexp.MustCompile(`^[0-9]+(\.stale-[0-9a-z]+)?$`)

func (s *subpather) removeTargets(ctx context.Context, container dirfd.Entry) error {
	return eachIn(container, func(target dirfd.Entry) error {
		if !targetName.MatchString(target.Name) {
			return nil
		}
		return s.removeMountPoint(ctx, target)
	})
}

// eachIn visits what is in a directory of the layout, and removes the directory if that leaves it empty.
// Other containers are running, so unlike inside it takes no mount off the directory itself.
func eachIn(e dirfd.Entry, visit func(dirfd.Entry) error) error {
	dir, err := e.Enter()
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	if err != nil {
		return report.PathError("open", e.Path, err)
	}
	defer dir.Close()
	err = visitAll(dir, visit)
	// Another container's subPaths keep it, and that is no failure.
	_ = dirfd.Unlink(e.Dir, e.Name, unix.AT_REMOVEDIR)
	return err
}
