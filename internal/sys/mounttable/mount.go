// Package mounttable reads the kernel's mount table, and works out from it
// which mounts sit on a directory entry and how far an unmount would propagate.
package mounttable

import (
	"slices"
	"strconv"
	"strings"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
)

// Device is the number of a mounted file system, as the table gives it. On btrfs, stat gives another.
type Device struct{ Major, Minor uint32 }

// Mount is one entry of the table.
type Mount struct {
	// ID is unique across namespaces, but is reused as soon as the mount is gone.
	ID, ParentID int
	Device       Device
	// Root is the directory of the file system that is mounted, and Point where it is mounted.
	Root, Point  string
	Type, Source string
	// Options, SuperOptions and Tags are as the kernel printed them. See SplitOptions.
	Options, SuperOptions, Tags string
}

// Place identifies a directory entry, whichever path or namespace it is seen from.
type Place struct {
	Device Device
	// Path starts at the root of the file system.
	Path string
}

// Contains reports whether other is the place itself, or lies inside it.
func (p Place) Contains(other Place) bool {
	return p.Device == other.Device && dirfd.Within(other.Path, p.Path)
}

// PlaceOf returns the place of a path that lies within the mount.
func (m *Mount) PlaceOf(path string) Place {
	return Place{Device: m.Device, Path: dirfd.Join(m.Root, strings.TrimPrefix(path, m.Point))}
}

// Content returns the directory that the mount shows.
func (m *Mount) Content() Place { return Place{Device: m.Device, Path: m.Root} }

// Shows reports whether both mounts show the same directory of the same file system.
func (m *Mount) Shows(other *Mount) bool { return m.Device == other.Device && m.Root == other.Root }

// PeerGroup returns the group to which the mount passes on mounts and unmounts, or 0 if it is not shared.
func (m *Mount) PeerGroup() int { return m.tag("shared:") }

func (m *Mount) tag(prefix string) int {
	for tag := range strings.FieldsSeq(m.Tags) {
		if value, ok := strings.CutPrefix(tag, prefix); ok {
			group, _ := strconv.Atoi(value) // the kernel prints a number
			return group
		}
	}
	return 0
}

func (m *Mount) String() string {
	if m.Source == "" || m.Source == "none" || m.Source == m.Type {
		return report.Quote(m.Type)
	}
	return report.Quote(m.Type) + " on " + report.Quote(m.Source)
}

// IsFUSE reports whether a process serves the mount. That leaves out fuseblk, which has a disk beneath it.
func (m *Mount) IsFUSE() bool { return m.Type == "fuse" || strings.HasPrefix(m.Type, "fuse.") }

// IsLoop reports whether the file system is on a loop device.
func (m *Mount) IsLoop() bool {
	const loopMajor = 7
	return m.Device.Major == loopMajor || m.Type == "btrfs" && strings.HasPrefix(m.Source, "/dev/loop")
}

// IsMemoryMedium reports whether the file system is of a kind that the kubelet mounts for a volume in memory.
func (m *Mount) IsMemoryMedium() bool { return m.Type == "tmpfs" || m.Type == "hugetlbfs" }

// IsNetwork reports whether another machine serves the mount.
func (m *Mount) IsNetwork() bool { return slices.Contains(networkTypes, m.Type) }

// HasServer reports whether the mount depends on a server, which can die or hang.
func (m *Mount) HasServer() bool { return m.IsFUSE() || m.IsNetwork() }

// MayHoldDisk reports whether the mount can keep a device in use. A type that we do not know can.
func (m *Mount) MayHoldDisk() bool { return !m.HasServer() && !slices.Contains(memoryTypes, m.Type) }

var networkTypes = []string{
	"9p", "afs", "beegfs", "ceph", "cifs", "glusterfs", "lustre", "nfs", "nfs4", "smb3", "virtiofs",
}

// Not devtmpfs, whose binds are block volumes, and not overlay, whose layers can be on a disk.
var memoryTypes = []string{
	"autofs", "binfmt_misc", "bpf", "cgroup", "cgroup2", "configfs", "debugfs", "devpts", "efivarfs", "fusectl",
	"hugetlbfs", "mqueue", "nsfs", "proc", "pstore", "ramfs", "rpc_pipefs", "securityfs", "selinuxfs", "sysfs",
	"tmpfs", "tracefs",
}
