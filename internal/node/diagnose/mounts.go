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

// Faults lists what is wrong with the mounts on one of a pod's mount points.
func Faults(p *survey.Point) []Obstacle {
	// A recursive bind can bring hundreds of mounts. They go with it, and only a broken one is news.
	if outer := p.Outermost(); outer != p && !outer.Role.ExpectsMount() && !p.Broken() {
		return nil
	}
	var found []Obstacle
	switch top := p.Top(); {
	case top == nil:
	case p.Health == report.Dead:
		found = append(found, brokenObstacle(p, codes.DeadMount))
	case p.Health == report.Hung:
		found = append(found, brokenObstacle(p, codes.HungMount))
	case ExposesData(p) && inRewrittenDir(p):
		found = append(found, obstacleAt(p, codes.ExposedData, Describe(top)+", through which a stock kubelet deletes at its next update of the volume, whatever holds it"))
	case ExposesData(p):
		found = append(found, obstacleAt(p, codes.ExposedData, Describe(top)+", which the kubelet did not mount"))
	case !p.Role.ExpectsMount() && !isServersSubmount(p), p.Role == layout.OnEphemeral && !p.Own && len(p.Layers) == 1:
		found = append(found, obstacleAt(p, codes.ForeignMount, Describe(top)+", which the kubelet did not mount"))
	}
	// The kubelet's deletion goes on as soon as the server answers again.
	if p.Broken() && mayLoseData(p) {
		found = append(found, obstacleAt(p, codes.ExposedData, Describe(p.Top())+", through which a stock kubelet deletes once its server works again"))
	}
	return append(found, stackFaults(p)...)
}

func obstacleAt(p *survey.Point, code codes.Finding, detail string) Obstacle {
	return Obstacle{Code: code, Path: p.Path, Detail: detail, Persistent: p.Persistent(), point: p}
}

// stackFaults lists what is wrong with a mount point wherever it is.
func stackFaults(p *survey.Point) []Obstacle {
	var found []Obstacle
	if len(p.Layers) > 1 {
		found = append(found, obstacleAt(p, codes.StackedMount, fmt.Sprintf("%d mounts on one mount point, with %s on top", len(p.Layers), p.Top())))
	}
	if len(p.Hidden) > 0 {
		found = append(found, obstacleAt(p, codes.HiddenMount, Describe(p.Hidden[0])+" is in the mount table, and the path does not lead to it"))
	}
	return found
}

// isRecovered reports whether a driver has put a working mount of a server over an earlier one, as it must to recover
// a volume under a running pod. The layers beneath cannot be asked.
func isRecovered(p *survey.Point) bool {
	volume := p.Role == layout.OnPersistent || p.Role == layout.OnSubPath || p.Role == layout.Outside
	return volume && p.Health == report.Healthy && len(p.Layers) > 1 && p.First().Device != p.Top().Device &&
		!slices.ContainsFunc(p.Layers, func(m *mounttable.Mount) bool { return !m.HasServer() })
}

// Describe names a mount, with the directory that it shows.
func Describe(m *mounttable.Mount) string {
	if m.Root == "/" {
		return m.String()
	}
	return report.Quote(m.Root) + " of " + m.String()
}

// isServersSubmount reports whether the kernel made the mount, where a server's export crosses into another of its
// file systems. An unmount of the volume takes such a mount with it.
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

// wouldExposeData supposes that the mount answers.
func wouldExposeData(p *survey.Point) bool {
	top := p.Top()
	if top == nil || p.OnFile {
		return false
	}
	readOnly := slices.Contains(strings.Split(top.Options, ","), "ro") && len(p.Inner) == 0
	// A hold and a busy tmpfs only stop the teardown.
	if inRewrittenDir(p) || p.Held {
		return inRewrittenDir(p) && !readOnly
	}
	// Of a volume in memory the kubelet unmounts one layer first, and gives up if that has mounts in it.
	if p.Role == layout.OnEphemeral && survey.IsWholeTmpfs(top) {
		return len(p.Inner) == 0 && len(p.Layers) > 1 && p.Layers[len(p.Layers)-2].Root != "/"
	}
	inVolume := p.Role == layout.OnEphemeral || p.Role == layout.InEphemeral && strings.Contains(p.Path, "/"+layout.VolumesDir+"/")
	return inVolume && !readOnly && (p.Outer == nil || !p.Outer.Own)
}

func inRewrittenDir(p *survey.Point) bool {
	return p.Role == layout.InEphemeral && layout.InRewrittenDir(p.Path)
}

// MayLoseData reports whether deleting the pod could lose files behind a mount. A server can recover meanwhile.
func MayLoseData(p *survey.Pod) bool { return slices.ContainsFunc(p.Points, mayLoseData) }

func mayLoseData(p *survey.Point) bool { return !p.Dead() && wouldExposeData(p) }

// heldFast reports whether the unmount loop refuses the mount for as long as its holders stay: it takes a busy mount
// only if that keeps no disk in use, and is dead or no persistent volume.
func heldFast(p *survey.Point) bool {
	return len(p.Holders) > 0 && (p.First().MayHoldDisk() || !p.Dead() && p.Persistent())
}

// AbortCandidates returns one mount point for each hung connection that keeps a pod's processes or a holder waiting.
func AbortCandidates(p *survey.Pod) []*survey.Point {
	var hung []*survey.Point
	for _, point := range p.Points {
		if point.Health == report.Hung && point.Top().HasServer() && point.Outermost() == point && (!p.Idle() || len(point.Holders) > 0) &&
			!slices.ContainsFunc(hung, func(other *survey.Point) bool { return other.Top().Device == point.Top().Device }) {
			hung = append(hung, point)
		}
	}
	return hung
}
