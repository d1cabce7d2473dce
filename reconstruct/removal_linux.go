package reconstruct

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/loop"
	"github.com/unstick/unstick/internal/report"
	"github.com/unstick/unstick/internal/unmount"
	"github.com/unstick/unstick/internal/voldata"
)

func (s *survey) planRemoval(plan *Plan, uids []types.UID) {
	var pods []*pod
	for _, uid := range slices.Compact(slices.Sorted(slices.Values(uids))) {
		path := at.Join(s.podsDir.Path, string(uid))
		switch {
		case s.pods[uid] != nil:
			pods = append(pods, s.pods[uid])
		case s.partial && !slices.Contains(s.only, uid):
			plan.keep(path, "the scan did not look at it")
		case slices.Contains(s.strays, path):
			plan.keep(path, "it is not a pod's directory")
		}
	}
	s.planUnstaging(plan, s.planPods(plan, pods), false, time.Now())
}

// planPods returns the pods of which the plan leaves nothing.
func (s *survey) planPods(plan *Plan, pods []*pod) map[types.UID]bool {
	gone := map[types.UID]bool{}
	for _, p := range pods {
		kept := len(plan.Kept)
		pp := podPlanner{survey: s, plan: plan, pod: p}
		if len(p.Processes) > 0 {
			plan.keep(p.Path, "the pod has processes: "+report.NameSome(p.Processes))
			continue
		}
		pp.removeVolumes()
		if gone[p.UID] = len(plan.Kept) == kept; gone[p.UID] && p.hasDir {
			pp.add(directory, actDelete, p.Path, "the pod's directory", pp.deleteDirectory)
		}
	}
	return gone
}

func (pp podPlanner) removeVolumes() {
	pp.plan.Kept = append(pp.plan.Kept, pp.pod.unknown...)
	for _, site := range pp.pod.sites {
		switch {
		case site.handle() != site:
		case site.role == onLayout:
			pp.uncover(site, binds)
		case site.role == inPersistent, !pp.pod.hasDir:
			if !pp.inCSI(site) || pp.plan.options.bypassDriver || !pp.pod.hasDir {
				pp.removePoint(binds, mountPoint{path: site.path, site: site}, "a mount that the kubelet has lost track of")
			}
		}
	}
	for _, target := range pp.pod.subPaths {
		pp.removePoint(binds, target, "a subPath")
	}
	for _, m := range pp.pod.maps {
		if m.volume == nil {
			pp.removeBlock(nil, m)
		}
	}
	for _, v := range pp.pod.volumes {
		switch {
		case v.Plugin == "":
		case v.doubt != "":
			pp.plan.keep(v.dir, v.doubt)
		case v.Block:
			var own *deviceMap
			if i := slices.IndexFunc(pp.pod.maps, func(m *deviceMap) bool { return m.volume == v }); i >= 0 {
				own = pp.pod.maps[i]
			}
			pp.removeBlock(v, own)
		case isEphemeral(v.Plugin):
			pp.add(volumes, actDelete, v.Path, "the pod's own files", func(ctx context.Context, r *run) error { return pp.deleteTree(ctx, r, v.Path) })
		case v.Plugin == csiPlugin:
			pp.removeCSI(v)
		default:
			pp.removePoint(volumes, v.point, "a volume of "+report.Quote(v.Plugin))
		}
	}
}

func (pp podPlanner) inCSI(s *site) bool {
	return at.Within(s.path, at.Join(pp.pod.Path, volumesDir+"/kubernetes.io~csi"))
}

func (pp podPlanner) removePoint(phase phase, point mountPoint, what string) {
	action := actUnmount
	if point.occupied != "" {
		pp.plan.keep(point.path, point.occupied)
		return
	}
	if point.site == nil {
		action, what = actRemove, "the empty mount point of "+what
	}
	pp.add(phase, action, point.path, what, func(ctx context.Context, r *run) error { return pp.removeMountPoint(ctx, r, point.path) })
}

const callTheDriver = "; restart the kubelet so that it calls the driver"

func driverOf(name string) string {
	if name == "" {
		return "its CSI driver"
	}
	return "CSI driver " + report.Quote(name)
}

func (pp podPlanner) removeCSI(v *volume) {
	bypass := pp.plan.options.bypassDriver
	var mounts []string
	for _, site := range pp.pod.sites {
		if site.outer == nil && at.Within(site.path, v.dir) {
			mounts = append(mounts, site.path)
		}
	}
	extra := slices.DeleteFunc(slices.Clone(v.extra), func(name string) bool { return slices.Contains(mounts, at.Join(v.dir, name)) })
	switch {
	case len(mounts) > 0 && !bypass && v.Driver == "":
		pp.plan.keep(v.dir, "it is still mounted, and a stock kubelet cannot call its driver: "+v.Reason)
	case len(mounts) > 0 && !bypass:
		pp.plan.keep(v.dir, driverOf(v.Driver)+" still has it mounted"+callTheDriver)
	case v.point.occupied != "":
		pp.plan.keep(v.Path, v.point.occupied)
	case v.Staged != "" && !bypass:
		pp.plan.keep(v.dir, driverOf(v.Driver)+" still has it staged"+callTheDriver)
	case len(extra) > 0:
		pp.plan.keep(at.Join(v.dir, extra[0]), "the kubelet did not put it there; move it elsewhere")
	case len(mounts) > 0:
		pp.add(volumes, actUnmount, v.Path, "a volume, without "+driverOf(v.Driver), func(ctx context.Context, r *run) error {
			for _, path := range mounts {
				if err := pp.removeMountPoint(ctx, r, path); err != nil {
					return err
				}
			}
			return pp.removeCSIDir(v)
		})
	default:
		pp.add(volumes, actRemove, v.dir, "what is left of a CSI volume that is not mounted", func(context.Context, *run) error {
			if err := pp.checkNotStaged(v); err != nil {
				return err
			}
			return pp.removeCSIDir(v)
		})
	}
}

// removeCSIDir relies on rmdir, which refuses a mount point that has a mount or files. The metadata then stays.
func (pp podPlanner) removeCSIDir(v *volume) error {
	if err := pp.withEntry(v.Path, func(e at.Entry) error { return report.PathError("remove", v.Path, e.Remove()) }); err != nil && !absent(err) {
		return err
	}
	return pp.removeWithMetadata(v.dir, voldata.FileName)
}

func (pp podPlanner) checkNotStaged(v *volume) error {
	if pp.plan.options.bypassDriver || v.Plugin != csiPlugin {
		return nil
	}
	return withArea(pp.pluginsDir.Path, func(plugins area) error {
		if dir := v.stagedIn(plugins); dir != "" {
			return report.PathError("remove", v.dir, fmt.Errorf("the volume is staged at %s", report.Quote(dir)))
		}
		return nil
	})
}

// removeBlock takes a pod's link, its map, or both.
func (pp podPlanner) removeBlock(v *volume, m *deviceMap) {
	if !pp.plan.options.bypassDriver {
		if v != nil && v.Plugin == csiPlugin && v.Staged != "" {
			pp.plan.keep(v.dir, driverOf(v.Driver)+" still has it staged"+callTheDriver)
			return
		}
		if m != nil && m.published != "" {
			pp.plan.keep(m.published, driverOf(m.staged.Driver)+" still has it published, and the pod has no link by which a stock kubelet would know")
			return
		}
	}
	if m != nil {
		pp.add(binds, actUnmount, m.path, "a block volume's map file, and its loop device", func(ctx context.Context, r *run) error {
			if err := detachLoops(ctx, m.path, func(loop.Match) bool { return true }); err != nil {
				return err
			}
			if err := pp.removeMountPoint(ctx, r, m.path); err != nil || m.published == "" {
				return err
			}
			return pp.removeMountPoint(ctx, r, m.published)
		})
	}
	if v != nil {
		pp.add(volumes, actRemove, v.Path, "a block volume's link", func(context.Context, *run) error {
			if err := pp.checkNotStaged(v); err != nil {
				return err
			}
			return pp.unlink(v.Path, 0)
		})
	}
}

// deleteDirectory deletes recursively only once rmdir has shown that no volume is left.
func (pp podPlanner) deleteDirectory(ctx context.Context, r *run) error {
	return withArea(pp.podsDir.Path, func(pods area) error {
		names, err := pods.list(pp.pod.Path)
		if err != nil {
			return report.PathError("list", pp.pod.Path, err)
		}
		var own []string
		for _, name := range names {
			if depth, inLayout := layoutDepth[name]; !inLayout {
				own = append(own, name)
			} else if err := pp.removeEmpty(pods, at.Join(pp.pod.Path, name), depth); err != nil {
				return err
			}
		}
		var failures report.Failures
		for _, name := range own {
			failures.Add(pp.deleteTree(ctx, r, at.Join(pp.pod.Path, name)))
		}
		if err := failures.Err(); err != nil {
			return err
		}
		if err := pp.unlink(pp.pod.Path, unix.AT_REMOVEDIR); err != nil {
			return err
		}
		// A mount on a covered file system has no step, if the cover lacks its mount point.
		return report.PathError("remove", pp.pod.Path, unmount.ConfirmGone(pp.pod.Path))
	})
}

// removeEmpty removes a directory that holds only directories, so many levels deep.
func (pp podPlanner) removeEmpty(pods area, dir string, depth int) error {
	if depth > 0 {
		names, _ := pods.list(dir) // rmdir says what is wrong
		for _, name := range names {
			if err := pp.removeEmpty(pods, at.Join(dir, name), depth-1); err != nil {
				return err
			}
		}
	}
	return pp.unlink(dir, unix.AT_REMOVEDIR)
}
