package survey

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Each probe of a hung file system occupies a thread.
const probesAtOnce = 512

// probe asks each file system once. It goes by path: a descriptor in a probe that never returns would keep the tmpfs
// around a hung mount busy.
func (s *surveyor) probe(ctx context.Context, points []*Point) {
	byDevice := map[mounttable.Device][]*Point{}
	for _, p := range points {
		switch top, outer := p.Visible(), p.Outermost(); {
		case top == nil, p.SelfBind, outer != p && outer.Visible() != nil && outer.Visible().HasServer():
			// The path leads elsewhere, or to no volume, or through a mount that can itself hang.
		case !top.HasServer() && !top.MayHoldDisk() && !IsDeleted(top.Root):
			// The kernel's memory always answers, and asking would set off an automount.
			p.record(health.Result{Health: report.Healthy})
		default:
			byDevice[top.Device] = append(byDevice[top.Device], p)
		}
	}
	deadline.Each(slices.Collect(maps.Values(byDevice)), probesAtOnce, func(binds []*Point) { s.probeBinds(ctx, binds) })
}

// probeBinds takes the mounts of one file system. Silence is the whole file system's, but an error can be about one
// directory, as when the server has removed it.
func (n *Node) probeBinds(ctx context.Context, binds []*Point) {
	probe := func(p *Point) health.Result { return n.eng.Health.ProbeInTurn(ctx, p.Path, p.Top(), n.ProbeLimit) }
	first := probe(binds[0])
	var others []*Point
	for _, p := range binds {
		if first.Health == report.Hung || first.Health != report.Unknown && p.Top().Shows(binds[0].Top()) {
			p.record(first)
		} else {
			others = append(others, p)
		}
	}
	deadline.Each(others, len(others), func(p *Point) { p.record(probe(p)) })
}

func (p *Point) record(result health.Result) {
	p.Health, p.Cause, p.Failing = result.Health, result.Cause, result.IsFailing()
	switch {
	case p.Health == report.Healthy:
		p.Slow, p.ReadOnly = result.Unanswered, health.ReadOnlyAfterErrors(p.Top())
		p.noteType()
	case p.Role == layout.OnSubPath && p.ShowsDeletedDirectory() && !p.Top().HasServer():
		// Each update of a configMap or a secret leaves a directory's subPath so. The kubelet unmounts it as any other,
		// unless a server tells it that the path does not exist.
		p.Health, p.Cause = report.Healthy, nil
	case p.SilentFUSE():
		p.NeverAnswered = hasNoTimes(p.Path)
	}
}

// hasNoTimes asks only the kernel's cache, in which the times of a FUSE root are zero until its daemon has given any.
func hasNoTimes(path string) bool {
	var x unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, dirfd.CachedOnly|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_MTIME|unix.STATX_CTIME, &x)
	return err == nil && x.Mtime.Sec == 0 && x.Ctime.Sec == 0
}

// noteType only matters where the kubelet would delete recursively.
func (p *Point) noteType() {
	if p.Role == layout.InEphemeral || p.Role == layout.OnEphemeral && !p.Own {
		info, err := dirfd.Stat(unix.AT_FDCWD, p.Path)
		p.OnFile = err == nil && info.Type != unix.S_IFDIR
	}
}
