package diagnose

import (
	"slices"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/reconstruct/codes"
)

// stagingKind groups the volumes that are staged alike. One driver may mount its disks when it stages them, and its
// shares only when it publishes them.
type stagingKind struct{ driver, fileSystem string }

// unmountedStagedFindings reports the staging points that have no mount, although their disk or their volume is in use.
//
// An unmounted staging point is normal for a driver that mounts only when it publishes, and before Kubernetes 1.34 even one that
// does not stage gets such a directory. So it is a problem only where volumes of its kind are known to be mounted there.
func (d *Diagnoser) unmountedStagedFindings() []Finding {
	// mounted holds the kinds that are seen to be mounted on a staging point. bare counts the volumes of each kind that are not.
	mounted, bare := map[stagingKind]bool{}, map[stagingKind]int{}
	for _, st := range d.node.Staged {
		if point := st.Point(); point != nil && !point.SelfBind {
			mounted[stagingKind{st.Metadata.Driver, point.First().Type}] = true
		} else if published, _ := d.mountInLivePods(st); published != nil {
			bare[stagingKind{st.Metadata.Driver, published.First().Type}]++
		}
	}
	var findings []Finding
	for _, st := range d.node.Staged {
		f := Finding{Path: st.Path, Driver: st.Metadata.Driver, Persistent: true}
		if st.Claim != nil {
			f.Code, f.Severity, f.Detail, f.Pods, f.Advice = codes.ClaimedDisk, codes.Stuck, st.Claim.Error(), d.podRefs(st.Pods...), freeDisk
			findings = append(findings, f)
			continue
		}
		published, pods := d.mountInLivePods(st)
		if published == nil {
			continue
		}
		m := published.First()
		f.Code, f.Pods = codes.UnmountedStagedVolume, d.podRefs(pods...)
		f.Detail = m.String() + " is mounted in a pod, and not on its staging point"
		switch kind := (stagingKind{st.Metadata.Driver, m.Type}); {
		case st.Plugin != layout.CSIPlugin, mounted[kind]:
			f.Severity, f.Detail = codes.Degraded, f.Detail+", so the volume's next pod would get the node's disk"
			f.Advice = Advice{Remedy: codes.RestartKubelet, Text: "restart the kubelet, which stages the volume again, before another pod of it starts on this node"}
		// Nothing shows how this driver works, but a whole disk is usually staged.
		case bare[kind] == 1 && m.MayHoldDisk() && m.Root == "/":
			f.Severity, f.Detail = codes.Note, f.Detail+"; if its driver mounts there, the volume's next pod would get the node's disk"
			f.Advice = inspect("restart the kubelet if the driver stages its volumes by mounting them, and otherwise leave it")
		default:
			continue
		}
		findings = append(findings, f)
	}
	return findings
}

// mountInLivePods takes a staged volume whose staging point has no mount. It returns the live pods that have the volume
// mounted all the same, and one of those mounts.
func (d *Diagnoser) mountInLivePods(st *survey.Staged) (published *survey.Point, pods []*survey.Pod) {
	if st.Block || st.Point() != nil || st.Metadata.Missing {
		return nil, nil
	}
	for _, p := range st.Pods {
		i := slices.IndexFunc(p.Volumes, func(v *survey.Volume) bool { return v.Staged == st.Path && d.StateOf(p, v).Mounted })
		if status := d.statusOf(p); i >= 0 && (status == statusLive || status == statusUnknown && p.Running()) {
			published, pods = p.Volumes[i].Point, append(pods, p)
		}
	}
	return published, pods
}
