package apply

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/unstick/unstick/internal/kubelet/deletionhold"
	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/node/plan"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/unmount"
)

// marked marks a directory as released, unless the step failed, and returns the step's error.
func (a *applier) marked(dir string, err error) error {
	if err != nil {
		return err
	}
	return a.withArea(a.areaOf(dir), func(area survey.Area) error {
		area.MarkReleased(dir)
		return nil
	})
}

func (a *applier) releaseMount(ctx context.Context, point *survey.Point) error {
	return a.withEntry(point.Path, func(e dirfd.Entry) error {
		if point.Role.IsEphemeral() {
			return a.releaseOwn(ctx, point, e)
		}
		if point.Role == layout.OnPersistent || point.Role == layout.BesideCSI {
			if needed, err := a.stillInTheWay(ctx, point, e); !needed {
				return report.PathError(plan.ActionUnmount, e.Path, err)
			}
		}
		if err := unmount.RemoveEntry(ctx, a.eng, e, a.persistent); err != nil || point.Role != layout.OnPersistent {
			return err
		}
		// The plugin then finds what it finds after a reboot. Some CSI drivers take a missing target for an error.
		return putBack(e)
	})
}

func (a *applier) clearMountPoint(path string) error {
	return a.withEntry(path, func(e dirfd.Entry) error {
		if _, _, err := e.Mounted(); survey.Absent(err) {
			return nil
		}
		return report.PathError("remove the directories in", path, unmount.ClearDirectories(e))
	})
}

// stillInTheWay keeps a release from taking a volume that has recovered, or that its driver has mounted again.
func (a *applier) stillInTheWay(ctx context.Context, point *survey.Point, e dirfd.Entry) (bool, error) {
	now, err := a.eng.Mounts.Of(e.Dir, e.Name)
	switch top := point.Top(); {
	case survey.Absent(err):
		return false, unmount.ConfirmGone(a.eng, e.Path)
	case err != nil:
		return true, nil //nolint:nilerr // a broken mount can fail any look, and the unmount has its own checks
	case now.ID == e.DirMount:
		return true, nil
	case top == nil || now.ID != top.ID || !now.Shows(top):
		return false, survey.ErrChanged
	case len(point.Layers) > 1 || len(point.Hidden) > 0 || len(point.Inner) > 0:
		return true, nil
	}
	switch now := a.eng.Health.ProbeInTurn(ctx, e.Path, point.Top(), a.Node.ProbeLimit); {
	case now.Health == report.Healthy:
		return false, errors.New("the mount answers again, and was left")
	case now.IsFailing() && !point.Failing && !a.Force: // after an abort, the error is our own doing
		return false, fmt.Errorf("its server answers again, if only with an error (%s), so the mount was left; scan again", now.Cause.Error())
	}
	return true, nil
}

// releaseOwn deletes the pod's files beneath a mount only where the mount cannot go otherwise.
func (a *applier) releaseOwn(ctx context.Context, point *survey.Point, e dirfd.Entry) error {
	options := a.ephemeral
	if point.Role != layout.OnEphemeral {
		options.DelegateFor = nil // the workload can make this path lead elsewhere
	}
	err := unmount.RemoveEntry(ctx, a.eng, e, options)
	switch {
	case errors.Is(err, report.ErrNotEmpty) && a.isUnmounted(e.Path):
		return nil
	case errors.Is(err, report.ErrNotEmpty), errors.Is(err, unmount.ErrFilesBeneath):
		return unmount.RemoveTreeEntry(ctx, a.eng, e, unmount.TreeOptions{Options: options})
	}
	return err
}

func (a *applier) dropHold(v deletionhold.Volume) error {
	pods, err := deletionhold.Open(a.Node.PodsDir)
	if err != nil {
		return err
	}
	defer pods.Close()
	foreign, err := survey.VolumesWithForeignMounts(a.eng, pods)
	if err != nil {
		return err
	}
	return pods.Drop(v, foreign)
}

func (a *applier) abort(ctx context.Context, pod *survey.Pod, point *survey.Point) error {
	return report.PathError(plan.ActionAbort, point.Path, a.withEntry(point.Path, func(e dirfd.Entry) error {
		processes, err := a.findProcesses()
		if err != nil {
			return err
		}
		if now := (survey.Pod{Processes: processes[pod.UID]}); now.Running() {
			return fmt.Errorf("the pod has processes now: %s", report.NameSome(now.Processes))
		}
		top := point.Top()
		if now, err := a.eng.Mounts.Of(e.Dir, e.Name); survey.Absent(err) || err == nil && now.ID == e.DirMount {
			return nil
		} else if err != nil || !now.Shows(top) {
			return survey.ErrChanged
		}
		if a.eng.Health.ProbeInTurn(ctx, e.Path, top, a.Node.ProbeLimit).Health != report.Hung || ctx.Err() != nil {
			return context.Cause(ctx) // it no longer holds anybody up
		}
		if err := unmount.Abort(e, top.ID); err != nil {
			return err
		}
		a.persistent.Observer.Tell(report.Event{Kind: report.Aborted, Path: point.Path, FSType: top.Type})
		return nil
	}))
}

const exitPatience = 10 * time.Second

func (a *applier) awaitProcesses(ctx context.Context, pod *survey.Pod) error {
	defer a.processes.forget()
	for backoff := a.eng.Backoff(); ; {
		processes, err := a.findProcesses()
		left := processes[pod.UID]
		if err != nil || len(left) == 0 {
			return err
		}
		if !backoff.Wait(ctx, exitPatience) {
			return fmt.Errorf("pod %s still has processes: %s", pod, report.NameSome(left))
		}
	}
}
