package ensuremount

import (
	"os/exec"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/blockdev"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// isSourceOf reports whether shown, which is on top at the target, is a mount of the call's source and type.
func (c call) isSourceOf(shown *mounttable.Mount) bool {
	if c.isBind() {
		return c.isBoundAt(shown)
	}
	if !sameType(c.FSType, shown.Type) {
		// A helper such as mount.efs makes a network mount of its own choice, from which the source cannot be told.
		return shown.IsNetwork() && !(&mounttable.Mount{Type: c.FSType}).IsNetwork() && mounter.HasHelper("mount", c.FSType)
	}
	if shown.MayHoldDisk() {
		if same, onDisk := isDiskOf(c.Source, shown); onDisk {
			return same && c.asksForRootOf(shown)
		}
	}
	return sameName(c.Source, shown) || shown.IsFUSE() && c.has("fsname="+shown.Source)
}

// mayBeNamedByDaemon reports whether shown is a FUSE mount of the call's type whose name says nothing about its source.
func (c call) mayBeNamedByDaemon(shown *mounttable.Mount) bool {
	if source, err := dirfd.StatTarget(c.Source); c.isBind() || !shown.IsFUSE() || err == nil && source.IsDevice() {
		return false
	}
	// The spec may have the daemon's name for a type, which the daemon need not tell the kernel.
	untyped := c.Mount != nil && shown.Type == "fuse" && (&mounttable.Mount{Type: c.FSType}).MayHoldDisk()
	if !untyped && !sameType(c.FSType, shown.Type) {
		return false
	}
	if c.Mount != nil {
		// The daemon may never have been given the source. Two paths can be compared, as with bindfs.
		return !path.IsAbs(c.Source) || !path.IsAbs(shown.Source) || shown.Source == "/dev/fuse" || isSameFile(c.Source, shown.Source)
	}
	// Without a name from its daemon, libfuse uses the program's or the device's.
	return shown.Type == "fuse."+shown.Source || shown.Source == "/dev/fuse"
}

func isSameFile(one, other string) bool {
	first, firstErr := dirfd.StatTarget(one)
	second, secondErr := dirfd.StatTarget(other)
	return firstErr == nil && secondErr == nil && first.Identity == second.Identity
}

// showsDeletedSource reports whether shown is a bind of a file or a device that was at the source's path, and has been deleted.
func (c call) showsDeletedSource(shown *mounttable.Mount) bool {
	root, deleted := strings.CutSuffix(shown.Root, "//deleted")
	return deleted && c.isBind() && c.sourceIsAt(mounttable.Place{Device: shown.Device, Path: root}) && !c.isBoundAt(shown)
}

func (c call) sourceIsAt(place mounttable.Place) bool {
	_, holder, err := c.listed(c.Source)
	resolved, _ := dirfd.Follow(c.Source) // it fails only where listed does
	return err == nil && holder.PlaceOf(resolved) == place
}

// asksForRootOf reports whether shown is the part of its disk that the call means: all of it, or the subvolume that it names.
func (c call) asksForRootOf(shown *mounttable.Mount) bool {
	for _, option := range slices.Backward(c.options()) {
		if subvolume, named := strings.CutPrefix(option, "subvol="); named {
			return path.Join("/", subvolume) == shown.Root
		}
		if strings.HasPrefix(option, "subvolid=") {
			return slices.Contains(mounttable.SplitOptions(shown.SuperOptions), option)
		}
		if dir, named := strings.CutPrefix(option, "X-mount.subdir="); named {
			return path.Join("/", dir) == shown.Root
		}
	}
	return shown.Root == "/" || shown.Type == "btrfs" // any subvolume can be the default one
}

// isBoundAt compares inodes first, since the table gives "/" as the root of every NFS mount.
func (c call) isBoundAt(shown *mounttable.Mount) bool {
	source, sourceErr := dirfd.StatTarget(c.Source)
	target, targetErr := dirfd.StatTarget(c.point)
	switch {
	case sourceErr != nil || targetErr != nil:
		// Another user's FUSE mount does not tell.
		return c.sourceIsAt(shown.Content())
	case source.IsDevice():
		// A container that has restarted may have a /dev of its own, with new nodes.
		return source.Type == target.Type && source.Rdev == target.Rdev
	}
	return source.Dev == target.Dev && source.Ino == target.Ino
}

// isDiskOf compares devices, whose names vary. onDisk is false if source is neither a device nor an image.
func isDiskOf(source string, shown *mounttable.Mount) (same, onDisk bool) {
	if tag, _, _ := strings.Cut(source, "="); slices.Contains([]string{"LABEL", "UUID", "PARTLABEL", "PARTUUID"}, tag) {
		// Without an answer the source is no disk that we know, and its name will not match.
		found, _ := exec.Command("blkid", "--list-one", "--output", "device", "--match-token", source).Output()
		source = strings.TrimSpace(string(found))
	}
	mounted := shown.Device.Number()
	if shown.Device.Major == 0 {
		// btrfs has a number of its own.
		node, err := dirfd.StatTarget(shown.Source)
		if err != nil || node.Type != unix.S_IFBLK {
			return false, false
		}
		mounted = node.Rdev
	}
	switch info, err := dirfd.StatTarget(source); {
	case err != nil || source == "":
		return false, false
	case info.Type == unix.S_IFREG:
		image, err := dirfd.Follow(source)
		return err == nil && blockdev.Attribute(mounted, "loop/backing_file") == image, true
	default:
		return info.Rdev == mounted, info.Type == unix.S_IFBLK
	}
}

// typeAliases holds the types that the kernel lists under another name.
var typeAliases = map[string]string{"nfs4": "nfs", "smb3": "cifs"}

func sameType(asked, shown string) bool {
	if slices.Contains([]string{"", "auto", shown}, asked) || typeAliases[asked] == shown || typeAliases[shown] == asked {
		return true
	}
	// A helper such as mount.glusterfs or mount.ntfs starts a FUSE server.
	return shown == "fuse."+asked || asked == "fuse" && strings.HasPrefix(shown, "fuse.") ||
		shown == "fuse" && strings.HasPrefix(asked, "fuse.") || shown == "fuseblk" && mounter.HasHelper("mount", asked)
}

// sameName compares a source with the kernel's spelling of it.
func sameName(asked string, shown *mounttable.Mount) bool {
	if !shown.HasServer() {
		return asked == shown.Source
	}
	spell := func(source string) string {
		if _, afterProgram, found := strings.Cut(source, "#"); found && shown.IsFUSE() {
			source = afterProgram // the old form, as in sshfs#host:/dir
		}
		// Their helpers turn the servers' names into addresses.
		if _, dir, found := strings.Cut(source, ":/"); found && (shown.Type == "ceph" || shown.Type == "lustre") {
			source = dir
		}
		return path.Clean("/" + strings.ReplaceAll(source, `\`, "/"))
	}
	if shown.Type == "cifs" || shown.Type == "smb3" {
		return strings.EqualFold(spell(asked), spell(shown.Source))
	}
	return spell(asked) == spell(shown.Source)
}
