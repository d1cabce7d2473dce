package mounttable

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
)

// Bind is the type to give Remember for a bind.
const Bind = "bind"

// mount(8) can end up with any type, but these give what their names say. Other mounts are found in the table.
var (
	literalTypes = []string{"tmpfs", "ramfs", "hugetlbfs", "ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "vfat", "nfs", "nfs4"}
	typesByMagic = map[uint32]string{
		unix.TMPFS_MAGIC: "tmpfs", unix.EXT4_SUPER_MAGIC: "ext4", unix.XFS_SUPER_MAGIC: "xfs",
		unix.BTRFS_SUPER_MAGIC: "btrfs", unix.NFS_SUPER_MAGIC: "nfs",
	}
)

// Remember calls mount, which mounts a file system of that type on target, and notes the result for Recall.
// A failure to note it only costs a pass over the table later.
func (r *Reader) Remember(target, fstype string, mount func() error) error {
	clean, err := dirfd.Clean(target)
	if hasStatmount() || err != nil {
		return mount()
	}
	e, err := dirfd.Open(clean)
	if err != nil {
		return mount()
	}
	defer e.Close()
	before, wasMounted, lookErr := e.Mounted()
	failure := mount()
	id, mounted, _ := e.Mounted()
	if !mounted || id == before {
		return failure
	}
	var c change
	if failure == nil && lookErr == nil && !wasMounted {
		c = describe(e, id, fstype)
	}
	r.note(id, c)
	return failure
}

// describe returns no mount where the type of the new one is in doubt.
func describe(e dirfd.Entry, id int, asked string) change {
	fstype := typeOfNew(e, asked)
	if fstype == "" {
		return change{}
	}
	root, err := identify(e.Dir, e.Name)
	if err != nil {
		return change{}
	}
	m := &Mount{ID: id, ParentID: e.DirMount, Device: root.device, Root: "/", Point: e.Path, Type: fstype}
	switch {
	case !m.IsFUSE():
		m.Root = "inode " + strconv.FormatUint(root.inode, 10) // a bind, or an option, can choose any directory
	case root.device.Major != 0:
		return change{} // it is on a disk, and so is fuseblk
	}
	return change{root: root, mount: m}
}

// typeOfNew returns the type of what was just mounted on the entry, or "". It puts no question to a new server.
func typeOfNew(e dirfd.Entry, asked string) string {
	switch {
	case slices.Contains(literalTypes, asked):
		return asked
	case asked == "fuse", strings.HasPrefix(asked, "fuse."):
		return asked // a daemon can choose another subtype than its own name, which then only shows in messages
	case asked == Bind:
		// The mounter has just had the source's statfs, for its flags.
		var fs unix.Statfs_t
		if unix.Statfs(e.ProcPath(), &fs) == nil {
			return typesByMagic[uint32(fs.Type)]
		}
	}
	return ""
}
