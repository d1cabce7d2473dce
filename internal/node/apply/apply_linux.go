package apply

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/kubelet/deletionhold"
	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/node/plan"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/unmount"
	"github.com/unstick/unstick/reconstruct/codes"
)

// Plan takes the steps of p, and tells observe how each ended. Plain unmounts go through the mounter, unless it is nil.
func Plan(ctx context.Context, eng *engine.Engine, p *plan.Plan, m mount.Interface, observer *report.Observer, observe func(index int, err error)) error {
	a := &applier{Plan: p, eng: eng, lookups: &lookups{}, persistent: unmount.Options{DelegateFor: mounter.DelegateFor(eng, m), Observer: observer}}
	a.ephemeral = a.persistent
	a.ephemeral.Ephemeral = true
	return run(ctx, eng.Guard, p.Steps, a, observe)
}

// applier is one call of Plan.
type applier struct {
	*plan.Plan
	*lookups
	eng *engine.Engine
	// persistent is for a mount point of the layout, and ephemeral for the pod's own storage.
	persistent, ephemeral unmount.Options
}

// lookups holds what the steps of one call have asked about the whole node.
type lookups struct {
	processes recent[map[string][]podprocs.Process]
	kubelet   recent[string]
	// A deletion's survey still has the pods that a staged volume waits for, so each has its own.
	resurvey, beforeDeletion recent[*survey.Node]
}

func (a *applier) take(ctx context.Context, step plan.Step) error {
	if step.HeldBack != nil {
		return report.PathError(step.Action, step.Path, step.HeldBack)
	}
	own := *a
	// A person has only confirmed the losses that the plan showed, and not that of a daemon which fell silent later.
	own.persistent.Confirmed = a.Confirmed && step.Warned
	own.persistent.SubPath = step.Code == codes.RemoveSubPath || step.Point != nil && step.Point.Role == layout.OnSubPath
	return own.checkAndTake(ctx, step)
}

func (a *applier) checkAndTake(ctx context.Context, step plan.Step) error {
	if err := a.checkUnchanged(step); err != nil {
		return report.PathError(step.Action, step.Path, err)
	}
	if err := a.checkNotNeeded(ctx, step); err != nil {
		return report.PathError(step.Action, step.Path, err)
	}
	switch step.Code {
	case codes.AbortConnection:
		return a.abort(ctx, step.Pod, step.Point)
	case codes.AwaitProcesses:
		return a.awaitProcesses(ctx, step.Pod)
	case codes.ReleaseMount:
		return a.marked(step.Pod.Path, a.releaseMount(ctx, step.Point))
	case codes.ReleaseStagedMount:
		return a.releaseStagedMount(ctx, step)
	case codes.ClearMountPoint:
		return a.marked(step.Pod.Path, a.clearMountPoint(step.Path))
	case codes.DetachLeakedLoop:
		return a.marked(step.Pod.Path, a.detachLoop(ctx, step.Device.Path, step.Loop))
	case codes.DropHold:
		return a.marked(step.Pod.Path, a.dropHold(deletionhold.Volume{Pod: step.Pod.UID, Name: step.Hold.Volume}))
	case codes.UncoverDirectory:
		return a.uncover(ctx, step.Path)
	case codes.RemoveSubPath, codes.RemoveVolume, codes.RemoveLostMount:
		return a.removeMountPoint(ctx, step.Path)
	case codes.RemoveCSIVolume, codes.RemoveCSILeftover:
		return a.removeCSI(ctx, step.Pod, step.Volume)
	case codes.UnmapBlockVolume:
		return a.unmap(ctx, step.Device)
	case codes.RemoveBlockLink:
		return a.removeLink(step.Volume)
	case codes.DeleteEphemeralVolume:
		return a.deleteTree(ctx, step.Path)
	case codes.DeletePodDirectory:
		return a.deletePodDirectory(ctx, step.Pod)
	case codes.RemoveStagedVolume:
		return a.removeStaged(ctx, step.Staged)
	case codes.RemoveOtherMount:
		return a.removeOther(ctx, step.Point)
	case codes.DetachOtherLoop:
		return a.detachLoop(ctx, step.Loop.File, step.Loop)
	}
	return fmt.Errorf("unknown step %q", step.Code)
}

func (a *applier) reachRoot() error {
	return a.withArea(a.Node.PodsDir, func(survey.Area) error { return nil })
}

// checkUnchanged lets a step go ahead only while its pods are still the idle ones that the survey saw.
func (a *applier) checkUnchanged(step plan.Step) error {
	if step.Phase <= plan.PhaseAwait {
		return nil // these are for a pod with killed processes, and look for themselves
	}
	if a.Reset {
		if kubelet, err := a.kubelet.get(func() (string, error) { return survey.RunningKubelet(a.Node.Root) }); err != nil {
			return err
		} else if kubelet != "" {
			return plan.KubeletRuns(kubelet)
		}
	}
	for _, pod := range step.Users {
		if err := a.checkIdle(pod); err != nil {
			return fmt.Errorf("pod %s: %w", pod, err)
		}
	}
	pod := step.Pod
	if pod == nil {
		return nil
	}
	if err := a.checkIdle(pod); err != nil {
		return err
	}
	return a.withArea(a.Node.PodsDir, func(pods survey.Area) error {
		now, err := pods.BirthOf(pod.Path)
		if err == nil && now.Identity != pod.Birth.Identity && (!pod.HasDir || !pod.Birth.Time.IsZero()) {
			return errors.New("the pod's directory has been made anew since the scan")
		}
		return nil // if it is gone or covered, the step finds that out for itself
	})
}

func (a *applier) checkIdle(pod *survey.Pod) error {
	if !a.Node.KnowsUsers() {
		return nil // the caller knows what runs
	}
	processes, err := a.processes.get(a.findProcesses)
	if running := processes[pod.UID]; len(running) > 0 {
		return fmt.Errorf("the pod has processes now: %s", report.NameSome(running))
	}
	return err
}

func (a *applier) findProcesses() (map[string][]podprocs.Process, error) {
	table, err := a.eng.Mounts.Read()
	if err != nil {
		return nil, err
	}
	return a.Node.FindProcesses(table)
}

// recent keeps an answer about the whole node for ten times as long as it took to get.
// Asking before every step would make a plan's time grow with the square of its size.
type recent[T any] struct {
	mu      sync.Mutex
	value   T
	expires time.Time
}

func (r *recent[T]) get(ask func() (T, error)) (T, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	began := time.Now()
	if began.Before(r.expires) {
		return r.value, nil
	}
	value, err := ask()
	if err == nil {
		r.value, r.expires = value, time.Now().Add(10*time.Since(began))
	}
	return value, err
}

func (r *recent[T]) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expires = time.Time{}
}
