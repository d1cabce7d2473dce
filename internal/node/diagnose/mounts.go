package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// MountObstacles lists what is wrong with the mounts on one of a pod's mount points.
func MountObstacles(p *survey.Point) []Obstacle {
	// A recursive bind can bring hundreds of mounts. They are removed with it, so only a broken one is worth reporting.
	if outer := p.Outermost(); outer != p && !outer.Role.ExpectsMount() && !p.Broken() {
		return nil
	}
	var found []Obstacle
	switch top := p.Top(); {
	case top == nil:
	case p.Health == report.Dead:
		found = append(found, brokenMountObstacle(p, codes.DeadMount))
	case p.Health == report.Hung:
		found = append(found, brokenMountObstacle(p, codes.HungMount))
	case ExposesData(p) && inRewrittenDir(p):
		found = append(found, obstacleAt(p, codes.ExposedData, DescribeMount(top)+", through which a stock kubelet deletes at its next update of the volume, whatever holds it"))
	case ExposesData(p):
		found = append(found, obstacleAt(p, codes.ExposedData, DescribeMount(top)+", which the kubelet did not mount"))
	case isForeign(p):
		found = append(found, obstacleAt(p, codes.ForeignMount, DescribeMount(top)+", which the kubelet did not mount"))
	}
	// A broken mount protects its files only for now: the kubelet's deletion goes on as soon as the server answers again.
	if p.Broken() && mayLoseDataAt(p) {
		found = append(found, obstacleAt(p, codes.ExposedData, DescribeMount(p.Top())+", through which a stock kubelet deletes once its server works again"))
	}
	return append(found, layerObstacles(p)...)
}

// isForeign reports whether a mount was made by neither the kubelet, a driver nor the kernel.
func isForeign(p *survey.Point) bool {
	if p.Role == layout.OnEphemeral {
		// Several layers there are reported as a stack instead.
		return !p.Own && len(p.Layers) == 1
	}
	return !p.Role.ExpectsMount() && !isServersSubmount(p)
}

func obstacleAt(p *survey.Point, code codes.Finding, detail string) Obstacle {
	return Obstacle{Code: code, Path: p.Path, Detail: detail, Persistent: p.Persistent(), point: p}
}

// layerObstacles reports stacked and hidden mounts, which are wrong on any mount point.
func layerObstacles(p *survey.Point) []Obstacle {
	var found []Obstacle
	if len(p.Layers) > 1 {
		found = append(found, obstacleAt(p, codes.StackedMount, fmt.Sprintf("%d mounts on one mount point, with %s on top", len(p.Layers), p.Top())))
	}
	if len(p.Hidden) > 0 {
		found = append(found, obstacleAt(p, codes.HiddenMount, DescribeMount(p.Hidden[0])+" is in the mount table, and the path does not lead to it"))
	}
	return found
}

// isRemountedByDriver reports whether a working FUSE or network mount covers an earlier one. That is how a driver recovers
// a volume under a running pod. The layers beneath are not probed, so they are presumed dead.
func isRemountedByDriver(p *survey.Point) bool {
	isVolume := p.Role == layout.OnPersistent || p.Role == layout.OnSubPath || p.Role == layout.Outside
	allHaveServers := !slices.ContainsFunc(p.Layers, func(m *mounttable.Mount) bool { return !m.HasServer() })
	return isVolume && allHaveServers && p.Health == report.Healthy && len(p.Layers) > 1 && p.First().Device != p.Top().Device
}

// DescribeMount names a mount, with the directory that it shows.
func DescribeMount(m *mounttable.Mount) string {
	if m.Root == "/" {
		return m.String()
	}
	return report.Quote(m.Root) + " of " + m.String()
}

// isServersSubmount reports whether the kernel made the mount by itself, as it does where a server's export crosses into
// another of the server's file systems. Such a mount goes with the volume's unmount.
func isServersSubmount(p *survey.Point) bool {
	if p.Role != layout.InPersistent || p.Outer.Visible() == nil {
		return false
	}
	inner, outer := p.Top(), p.Outer.Top()
	return inner.IsNetwork() && inner.Type == outer.Type && serverOf(inner) == serverOf(outer)
}

// serverOf takes HOST from HOST:/EXPORT and from //HOST/SHARE.
func serverOf(m *mounttable.Mount) string {
	host, _, _ := strings.Cut(strings.TrimPrefix(m.Source, "//"), "/")
	return host
}

// ExposesData reports whether a stock kubelet's recursive deletion would get through the mount as it is now.
func ExposesData(p *survey.Point) bool { return p.Health == report.Healthy && wouldExposeData(p) }

// wouldExposeData reports whether a stock kubelet's recursive deletion would get through the mount, if the mount answered.
func wouldExposeData(p *survey.Point) bool {
	top := p.Top()
	if top == nil || p.OnFile {
		return false
	}
	readOnly := slices.Contains(strings.Split(top.Options, ","), "ro") && len(p.Inner) == 0
	switch {
	case inRewrittenDir(p):
		// The kubelet deletes here while the pod runs. What stops a teardown, such as the node agent's hold, does not stop that.
		return !readOnly
	case p.Held:
		return false
	case p.Role == layout.OnEphemeral && survey.IsWholeTmpfs(top):
		// The kubelet unmounts a tmpfs, and then deletes in the layer beneath. It gives up if the tmpfs has mounts in it.
		return len(p.Inner) == 0 && len(p.Layers) > 1 && p.Layers[len(p.Layers)-2].Root != "/"
	case p.Outer != nil && p.Outer.Own:
		// This mount keeps the kubelet's own tmpfs busy, so the teardown stops before it deletes.
		return false
	}
	inVolume := p.Role == layout.OnEphemeral || p.Role == layout.InEphemeral && strings.Contains(p.Path, "/"+layout.VolumesDir+"/")
	return inVolume && !readOnly
}

// inRewrittenDir reports whether a mount lies among the data of a secret, configMap or projected volume, which the kubelet
// deletes and writes anew at each update.
func inRewrittenDir(p *survey.Point) bool {
	return p.Role == layout.InEphemeral && layout.InRewrittenDir(p.Path)
}

// MayLoseData reports whether a stock kubelet's teardown of the pod could delete files behind a mount. A mount that is
// hung or failing counts, since its server can recover meanwhile.
func MayLoseData(p *survey.Pod) bool { return slices.ContainsFunc(p.Points, mayLoseDataAt) }

func mayLoseDataAt(p *survey.Point) bool { return !p.Dead() && wouldExposeData(p) }

// isKeptByHolders reports whether a release cannot remove the mount until its holders let go. That is so for a disk, and
// for a persistent volume that is not dead. Any other mount is removed even while it is busy.
func isKeptByHolders(p *survey.Point) bool {
	return len(p.Holders) > 0 && (p.First().MayHoldDisk() || !p.Dead() && p.Persistent())
}

// AbortCandidates returns one mount point for each hung connection that keeps a pod's processes or a holder waiting.
func AbortCandidates(p *survey.Pod) []*survey.Point {
	var hung []*survey.Point
	for _, point := range p.Points {
		if point.Health != report.Hung || !point.Top().HasServer() || point.Outermost() != point {
			continue
		}
		somebodyWaits := !p.Idle() || len(point.Holders) > 0
		sameConnection := func(other *survey.Point) bool { return other.Top().Device == point.Top().Device }
		if somebodyWaits && !slices.ContainsFunc(hung, sameConnection) {
			hung = append(hung, point)
		}
	}
	return hung
}
