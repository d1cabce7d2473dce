package reconstruct

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/health"
	"github.com/unstick/unstick/internal/loop"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
	"github.com/unstick/unstick/internal/unmount"
)

func (s *survey) planRelease(plan *Plan, uids []types.UID) error {
	if s.partial {
		return errPartial
	}
	for _, uid := range slices.Compact(slices.Sorted(slices.Values(uids))) {
		if s.pods[uid] == nil {
			return fmt.Errorf("pod %s is not on this node", report.Quote(string(uid)))
		}
		pp := podPlanner{survey: s, plan: plan, pod: s.pods[uid]}
		if err := pp.freeProcesses(); err != nil {
			return err
		}
		pp.release()
	}
	return nil
}

// release puts all its steps in one phase: a busy subPath is no reason to leave data in a stock kubelet's way.
func (pp podPlanner) release() {
	reasons := map[*site][]string{}
	for _, s := range pp.pod.sites {
		for _, fault := range s.faults() {
			reason := string(fault.Kind) + " mount"
			if s.handle() != s {
				reason += " inside it"
			}
			if !slices.Contains(reasons[s.handle()], reason) {
				reasons[s.handle()] = append(reasons[s.handle()], reason)
			}
		}
		if s.role == onSubPath && s.handle() == s {
			reasons[s] = append(reasons[s], "subPath")
		}
	}
	ordered := slices.Clone(pp.pod.sites)
	slices.SortStableFunc(ordered, func(a, b *site) int { return a.releaseOrder() - b.releaseOrder() })
	for _, s := range ordered {
		switch {
		case s.handle() != s:
		case s.role == onLayout:
			pp.uncover(s, volumes)
		case s.outer != nil && len(reasons[s.outer]) > 0:
			// It goes with the volume's tmpfs.
		case len(reasons[s]) > 0:
			pp.add(volumes, actUnmount, s.path, strings.Join(reasons[s], ", "), func(ctx context.Context, r *run) error {
				return pp.withEntry(s.path, func(e at.Entry) error { return s.release(ctx, r, e) })
			})
		case len(s.holders) > 0 && len(s.inner) == 0:
			pp.plan.keep(s.path, "it is in use by "+report.NameSome(s.holders))
		case s.role == onPersistent && pp.inCSI(s):
			pp.plan.spare(s.path, "a mount that is neither dead nor hung is left to its CSI driver")
		}
	}
	for _, v := range pp.pod.volumes {
		if v.point.occupied != "" && v.point.site == nil {
			pp.plan.keep(v.Path, v.point.occupied)
		}
	}
	for _, m := range pp.pod.maps {
		for _, l := range m.leaked() {
			pp.add(volumes, actDetach, l.device.Path(), "leaked loop device", func(ctx context.Context, _ *run) error {
				return detachLoops(ctx, m.path, func(match loop.Match) bool { return match.Device == l.device })
			})
		}
	}
}

// releaseOrder puts data first: a stock kubelet keeps retrying its deletion meanwhile.
func (s *site) releaseOrder() int {
	switch {
	case s.top() != nil && !s.own && s.exposesData():
		return 0
	case s.role == onSubPath:
		return 1
	}
	return 2
}

func (s *site) release(ctx context.Context, r *run, e at.Entry) error {
	if s.role.ephemeral() {
		return s.releaseOwn(ctx, r, e)
	}
	if s.role == onPersistent || s.role == besideCSI {
		if needed, err := s.stillInTheWay(ctx, e); !needed {
			return report.PathError("unmount", e.Path, err)
		}
	}
	if err := unmount.RemoveEntry(ctx, e, r.persistent); err != nil || s.role != onPersistent {
		return err
	}
	// The plugin then finds what it finds after a reboot. Some CSI drivers take a missing target for an error.
	if err := unix.Mkdirat(e.Dir, e.Name, 0o750); err != nil && !errors.Is(err, unix.EEXIST) && !absent(err) {
		return report.PathError("put back the mount point", e.Path, err)
	}
	return nil
}

// stillInTheWay keeps a release from taking a volume that has recovered, or that its driver has mounted again.
func (s *site) stillInTheWay(ctx context.Context, e at.Entry) (bool, error) {
	now, err := mounttable.Of(e.Dir, e.Name)
	switch {
	case absent(err):
		return false, unmount.ConfirmGone(e.Path)
	case err != nil:
		return true, nil //nolint:nilerr // a broken mount can fail any look, and the unmount has its own checks
	case now.ID == e.DirMount:
		return true, nil
	case s.top() == nil || now.ID != s.top().ID || !now.Shows(s.top()):
		return false, errChanged
	case len(s.layers) > 1 || len(s.hidden) > 0 || len(s.inner) > 0:
		return true, nil
	case health.ProbePath(ctx, e.Path, now, deadline.Probe).Health == report.Healthy:
		return false, errors.New("the mount answers again, and was left")
	}
	return true, nil
}

// releaseOwn deletes the pod's files beneath a mount only where the mount cannot go otherwise.
func (s *site) releaseOwn(ctx context.Context, r *run, e at.Entry) error {
	options := r.ephemeral
	if s.role != onEphemeral {
		options.DelegateFor = nil // the workload can make this path lead elsewhere
	}
	err := unmount.RemoveEntry(ctx, e, options)
	switch {
	case errors.Is(err, report.ErrNotEmpty) && isUnmounted(e.Path):
		return nil
	case errors.Is(err, report.ErrNotEmpty), errors.Is(err, unmount.ErrFilesBeneath):
		return unmount.RemoveTreeEntry(ctx, e, unmount.TreeOptions{Options: options})
	}
	return err
}

func isUnmounted(path string) bool {
	table, err := mounttable.Read()
	return err == nil && len(table.Under(path)) == 0
}

// uncover takes a mount off the kubelet's own directories. What it covered is unknown until the next scan.
func (pp podPlanner) uncover(s *site, phase phase) {
	if len(s.inner) > 0 {
		pp.plan.keep(s.path, describe(s.first())+" is mounted over the kubelet's directories, with other mounts in or beneath it; unmount it by hand")
		return
	}
	pp.add(phase, actUnmount, s.path, "foreign mount over the kubelet's directories", func(ctx context.Context, r *run) error {
		if err := pp.removeMountPoint(ctx, r, s.path); !errors.Is(err, report.ErrNotEmpty) {
			return err
		}
		return nil
	})
}
