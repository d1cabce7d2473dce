package heal

import (
	"cmp"
	"slices"
	"strings"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// facts is a pod at one moment. Nothing in this file asks the kernel.
type facts struct {
	dir string
	// own is this process's table, and home the mount in it that holds the pod's directory.
	own  *mounttable.Table
	home *mounttable.Mount
	// inDir holds the mounts in the pod's directory that a path leads to.
	inDir      []*mounttable.Mount
	volumes    []*volume
	containers []*container
	// verdicts has an entry for each mount that was asked.
	verdicts map[*mounttable.Mount]health.Result
}

// volume is any of the pod's volumes.
type volume struct {
	name, point string
	persistent  bool
	// published is nil if nothing is mounted on the point.
	published *mounttable.Mount

	// wanted says that the caller asked for this volume to be healed. Only then are the other fields set.
	wanted, reportOnly bool
	// former is what the point showed before the caller mounted it again.
	former   *mounttable.Mount
	staged   *mounttable.Mount
	subPaths []*mounttable.Mount
}

// container is a mount namespace with a process of the pod in it.
type container struct {
	// name is empty if the namespace cannot be shown to be one of the pod's containers.
	name string
	pid  int
	// ownUsers says that a user namespace other than ours owns it, whose root can mount and remount there.
	ownUsers bool
	table    *mounttable.Table
	declared []Declared
	// configured has the mount points that its runtime started it with, if those are known.
	configured []string
	// mounts holds those that a path leads to, outer ones first.
	mounts []*mounttable.Mount
}

func (f *facts) isDead(m *mounttable.Mount) bool { return f.verdicts[m].IsDead() }

func (f *facts) answers(m *mounttable.Mount) bool { return f.verdicts[m].Health == report.Healthy }

// live returns the mount that the volume's copies can be made from, or nil if there is none.
func (f *facts) live(v *volume) *mounttable.Mount {
	switch {
	case f.answers(v.published):
		return v.published
	case f.isDead(v.published) && f.answers(v.staged) && alike(v.staged, v.published):
		return v.staged
	}
	return nil
}

// mayYetAnswer reports whether a mount that could be the volume's source is slow, or gives an error that may pass.
func (f *facts) mayYetAnswer(v *volume) bool {
	return slices.ContainsFunc([]*mounttable.Mount{v.published, v.staged}, func(m *mounttable.Mount) bool {
		return f.verdicts[m].Health == report.Hung || f.verdicts[m].IsFailing()
	})
}

// witnesses returns the mounts that are known to have been the volume, and that other copies can be recognised by.
// Each is still mounted or is pinned, so no other file system has been given its device number.
func (f *facts) witnesses(v *volume) (known []*mounttable.Mount) {
	if v.former != nil {
		known = append(known, v.former)
	}
	if f.isDead(v.published) {
		known = append(known, v.published)
	}
	for _, m := range v.subPaths {
		// A subPath may show another file system, which was mounted inside the volume.
		if f.isDead(m) && alike(m, v.published) {
			known = append(known, m)
		}
	}
	return known
}

// ownerOf returns the volume that m is known to be a copy of, or nil.
func (f *facts) ownerOf(m *mounttable.Mount) *volume {
	for _, v := range f.volumes {
		if slices.ContainsFunc(f.witnesses(v), func(known *mounttable.Mount) bool { return shows(known, m) }) {
			return v
		}
	}
	return nil
}

// isViewOfTheNode reports whether a container's mount is one of the node's own, seen through a hostPath volume.
func (f *facts) isViewOfTheNode(c *container, m *mounttable.Mount) bool {
	place, placed := c.table.PlaceUnder(c.table.Stack(m)[0])
	return placed && len(f.own.On(place)) > 0
}

// obstacle returns the outermost server on the way to m that has not answered, or nil. A lookup in such a mount would
// hang, or would fail and make the kernel drop the mounts inside it.
func (f *facts) obstacle(c *container, m *mounttable.Mount) *mounttable.Mount {
	for _, above := range slices.Backward(c.table.Above(m)) {
		if above.HasServer() && !f.answers(above) {
			return above
		}
	}
	return nil
}

// nameOf returns the name of the container that has this table. The kubelet gives each a termination log,
// at containers/NAME/ID in its pod's directory.
func (f *facts) nameOf(table *mounttable.Table) string {
	logs := f.home.PlaceOf(dirfd.Join(f.dir, layout.ContainersDir))
	for _, m := range table.Of(logs.Device) {
		if rest, inside := strings.CutPrefix(m.Root, logs.Path+"/"); inside {
			name, _, _ := strings.Cut(rest, "/")
			return name
		}
	}
	return ""
}

// visible returns those of the mounts that a path leads to, outer ones first.
func visible(table *mounttable.Table, mounts []*mounttable.Mount) []*mounttable.Mount {
	mounts = slices.DeleteFunc(mounts, func(m *mounttable.Mount) bool { return !table.IsVisible(m) })
	slices.SortStableFunc(mounts, func(a, b *mounttable.Mount) int { return cmp.Compare(len(a.Point), len(b.Point)) })
	return mounts
}

// mountAt returns the one of the mounts that has that mount point, or nil.
func mountAt(mounts []*mounttable.Mount, point string) *mounttable.Mount {
	if i := slices.IndexFunc(mounts, func(m *mounttable.Mount) bool { return m.Point == point }); i >= 0 {
		return mounts[i]
	}
	return nil
}

func isNFS(m *mounttable.Mount) bool { return m.Type == "nfs" || m.Type == "nfs4" }

// The kernel also adds this mark to a directory that is still there, after one lookup of it has failed.
const deletedMark = "//deleted"

// directoryOf returns the path, within its file system, of what m shows. NFS has that in its source, and "/" for every root.
func directoryOf(m *mounttable.Mount) string {
	if _, dir, found := strings.Cut(m.Source, ":/"); found && isNFS(m) {
		return "/" + strings.Trim(dir, "/")
	}
	return strings.TrimSuffix(m.Root, deletedMark)
}

// shows reports whether what inner shows is a part of what outer shows, or all of it.
func shows(outer, inner *mounttable.Mount) bool {
	return outer.Device == inner.Device && dirfd.Within(directoryOf(inner), directoryOf(outer))
}

// alike reports whether two mounts could be of one volume. Many daemons give all their mounts the same name.
func alike(a, b *mounttable.Mount) bool {
	if a == nil || b == nil || a.Type != b.Type {
		return false
	}
	if isNFS(a) {
		return dirfd.Within(a.Source, b.Source) || dirfd.Within(b.Source, a.Source)
	}
	return a.Source == b.Source
}

// relative returns the rest of a path that lies within dir, without a leading slash.
func relative(path, dir string) string { return strings.TrimPrefix(path[len(dir):], "/") }
