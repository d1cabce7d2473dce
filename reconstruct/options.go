package reconstruct

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/unstick/unstick/internal/node/plan"
	"github.com/unstick/unstick/mountutil"
)

// PlanOption adjusts a plan. A planner refuses one that would have no effect on its kind of plan.
type PlanOption func(*planOptions)

type planOptions struct {
	planner planner
	// unusedOptionErr is set if an option was given that would have no effect on this kind of plan.
	unusedOptionErr error
	mounter         mountutil.Interface
	observe         func(mountutil.Event)
	observeStep     func(Step, error)
	plan.Options
}

// planner is the name of a method that makes a plan.
type planner string

const (
	forRemoval planner = "PlanRemoval"
	forRelease planner = "PlanRelease"
	forPrune   planner = "PlanPrune"
	forReset   planner = "PlanReset"
)

// limitedTo makes an option that only some planners take.
func limitedTo(planners []planner, name string, set PlanOption) PlanOption {
	return func(o *planOptions) {
		set(o)
		if !slices.Contains(planners, o.planner) {
			o.unusedOptionErr = fmt.Errorf("%s has no use for %s, which is for %v; leave it out", o.planner, name, planners)
		}
	}
}

// WithMounter makes Apply use mounter for the ordinary unmounts of volumes and subPaths.
func WithMounter(mounter mountutil.Interface) PlanOption {
	return func(o *planOptions) { o.mounter = mounter }
}

// WithObserver makes Apply call observe for each mount that is removed, and with the progress of a long deletion.
// The calls come one at a time, and none comes after Apply has returned.
func WithObserver(observe func(mountutil.Event)) PlanOption {
	return func(o *planOptions) { o.observe = observe }
}

// WithStepObserver makes Apply call observe with the result of each step, in order. A step that was not tried has an error too.
func WithStepObserver(observe func(Step, error)) PlanOption {
	return func(o *planOptions) { o.observeStep = observe }
}

// Confirmed says that a person will have accepted the plan's Warnings by the time it is applied. A silent FUSE volume that has
// the warning codes.MayLoseWrites then loses its last mount at once. Without it, that step fails with
// mountutil.ErrPending until this process has seen the daemon silent for 2 minutes.
func Confirmed() PlanOption { return func(o *planOptions) { o.Confirmed = true } }

// BypassDriver lets PlanRemoval, PlanPrune and PlanReset remove CSI volumes without calling their driver, and then the
// staged mounts that no pod uses any more. It is for a driver that is gone for good.
func BypassDriver() PlanOption {
	return limitedTo([]planner{forRemoval, forPrune, forReset}, "BypassDriver", func(o *planOptions) { o.BypassDriver = true })
}

// DiscardFiles makes PlanReset give up the files that it would keep as codes.UnknownFiles, such as a driver's state.
// It deletes none, and only lets the root count as safe to delete.
func DiscardFiles() PlanOption {
	return limitedTo([]planner{forReset}, "DiscardFiles", func(o *planOptions) { o.DiscardFiles = true })
}

// WithForce lets PlanRelease abort the hung mounts that killed processes are stuck in, or that something holds.
// That cuts off everybody who shares the connection, in other pods too, and loses the writes that are not stored yet.
// The abort does not wait for Confirmed, so show a person the plan before you apply it.
func WithForce() PlanOption {
	return limitedTo([]planner{forRelease}, "WithForce", func(o *planOptions) { o.Force = true })
}

// WithPodList tells PlanRelease which pods have ended, and it warns of any other pod that it changes.
// It tells PlanRemoval which pods stay, so that it can take a volume whose data is in one of those.
func WithPodList(list *PodList) PlanOption {
	return limitedTo([]planner{forRelease, forRemoval}, "WithPodList", func(o *planOptions) { o.List = *cmp.Or(list, &PodList{}) })
}

// SkipRefused makes PlanRelease put a pod that it must refuse in Kept, and go on with the others instead of failing.
func SkipRefused() PlanOption {
	return limitedTo([]planner{forRelease}, "SkipRefused", func(o *planOptions) { o.SkipRefused = true })
}

// WithStaged makes PlanRelease also unmount the dead or hung node-wide mounts at these paths, and their pods' binds of them.
// It refuses one whose pods have processes. The metadata stays, so that the kubelet still calls the driver.
func WithStaged(paths ...string) PlanOption {
	return limitedTo([]planner{forRelease}, "WithStaged", func(o *planOptions) { o.Staged = append(o.Staged, paths...) })
}
