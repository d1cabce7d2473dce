package reconstruct

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/report"
	"github.com/unstick/unstick/internal/voldata"
)

// planUnstaging deals with the staged mounts that only pods in gone use and, if all is set, with those that none uses.
func (s *survey) planUnstaging(plan *Plan, gone map[types.UID]bool, all bool, madeBefore time.Time) {
	if s.partial {
		return // other pods may use them
	}
	for _, st := range s.staged {
		switch {
		case slices.ContainsFunc(st.Pods, func(uid types.UID) bool { return !gone[uid] }), len(st.Pods) == 0 && !all:
		case !plan.options.bypassDriver:
			plan.spare(st.Path, "no pod uses this staged volume, and it is not taken behind its driver's back")
		case st.birth.time.After(madeBefore):
			// The kubelet stages a volume before it makes the pod's directory for it.
			plan.spare(st.Path, "it was staged too recently, perhaps for a pod that is starting")
		case len(st.Pods) == 0 && s.registered(st.Driver):
			// So it looks while a pod's NodePublishVolume keeps failing, and the kubelet would not stage it again.
			plan.spare(st.Path, driverOf(st.Driver)+" is running, and may have staged it for a pod that has not started")
		default:
			action := actRemove
			if s.sites[st.Path] != nil {
				action = actUnmount
			}
			step := Step{Action: action, Path: st.Path, Reason: "a staged volume that no pod uses"}
			plan.add(step, volumes, func(ctx context.Context, r *run) error {
				if err := s.checkUnused(ctx, r, st); err != nil {
					return report.PathError(action, st.Path, err)
				}
				return s.unstage(ctx, r, st)
			})
		}
	}
}

// registered reports whether something listens on the socket by which node-driver-registrar announces a driver.
func (s *survey) registered(driver string) bool {
	dir, err := at.OpenRoot(at.Join(s.root, "plugins_registry"))
	if err != nil {
		return false
	}
	defer dir.Close()
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return true // when in doubt
	}
	defer at.Close(fd)
	// By the directory's descriptor, since a socket's path is limited to 107 bytes.
	err = unix.Connect(fd, &unix.SockaddrUnix{Name: dir.Entry(driver + "-reg.sock").ProcPath()})
	return err == nil || errors.Is(err, unix.EAGAIN)
}

func (s *survey) checkUnused(ctx context.Context, r *run, st *staged) error {
	now, err := r.resurvey.get(func() (*survey, error) { return takeSurvey(ctx, s.root, options{quiet: true}) })
	if err != nil {
		return err
	}
	if again := now.stagedByDir[st.dir]; again != nil && len(again.Pods) > 0 {
		return fmt.Errorf("pod %s uses it", report.Quote(string(again.Pods[0])))
	}
	return nil
}

// unstage removes the directory with the metadata last, since that is what the next scan looks for.
func (s *survey) unstage(ctx context.Context, r *run, st *staged) error {
	if st.Block && st.Plugin == csiPlugin {
		if err := s.unstageCSIBlock(ctx, r, st); err != nil {
			return err
		}
	}
	err := s.removeMountPoint(ctx, r, st.Path)
	switch {
	case st.Plugin == iscsiPlugin && errors.Is(err, report.ErrNotEmpty):
		return s.removeWithMetadata(st.Path, "iscsi.json")
	case err != nil || st.Plugin != csiPlugin:
		return err
	}
	if err := s.removeWithMetadata(st.metadataDir(), voldata.FileName); err != nil || !st.Block {
		return err
	}
	return s.unlink(st.dir, unix.AT_REMOVEDIR)
}

func (s *survey) unstageCSIBlock(ctx context.Context, r *run, st *staged) error {
	for _, dir := range []string{st.mapDir, s.csiBlockPath("publish", filepath.Base(st.dir))} {
		if err := s.unlink(dir, unix.AT_REMOVEDIR); err != nil {
			return err
		}
	}
	// A driver may bind the device's node on a file in the staging directory.
	return withArea(s.pluginsDir.Path, func(plugins area) error {
		names, _ := plugins.list(st.Path) // its removal says what is wrong
		for _, name := range names {
			path := at.Join(st.Path, name)
			if file, err := plugins.lstat(path); errors.Is(err, errCovered) || err == nil && file.Size == 0 {
				if err := s.removeMountPoint(ctx, r, path); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
