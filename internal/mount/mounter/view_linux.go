package mounter

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// Attempt is a mount that some mounter is about to make.
type Attempt struct {
	Source, Target     string
	Options, Sensitive []string
}

// Make calls mount, and adds the likely cause to a disk's failure.
//
// The kernel refuses to mount read-only a disk whose file system is writable elsewhere. Then Make
// mounts it as it is, and makes only the new mount read-only.
func (a Attempt) Make(eng *engine.Engine, mount func(options, sensitive []string) error) error {
	failure := mount(a.Options, a.Sensitive)
	if failure == nil {
		return nil
	}
	all := mounttable.SplitOptions(strings.Join(slices.Concat(a.Options, a.Sensitive), ","))
	if slices.ContainsFunc(all, func(option string) bool { return slices.Contains([]string{"bind", "rbind", "remount", "move"}, option) }) {
		return failure
	}
	if FlagsOf(all...)&unix.MS_RDONLY == 0 || !isMountedWritable(eng, a.Source) {
		return ExplainFailure(eng, a.Source, failure)
	}
	before, err := dirfd.TargetMountID(a.Target)
	if err != nil || mount(withoutReadOnly(a.Options), withoutReadOnly(a.Sensitive)) != nil {
		return failure
	}
	// With nofail, or from a fake, success may have mounted nothing, and the remount must not hit another mount.
	id, err := dirfd.TargetMountID(a.Target)
	if err != nil || id == before {
		return failure
	}
	if err := makeReadOnly(a.Target); err != nil {
		err = fmt.Errorf("make the mount read-only: %w", err)
		if now, _ := dirfd.TargetMountID(a.Target); now == id {
			return errors.Join(err, undoBind(a.Target))
		}
		return err
	}
	return nil
}

// makeReadOnly changes only the mount, and repeats its other flags, which a remount would drop.
func makeReadOnly(target string) error {
	inherited, err := inheritedOptions(target)
	if err != nil {
		return err
	}
	if err := unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|FlagsOf(inherited...), ""); err != nil {
		return err
	}
	// A remount does not propagate, so the node's copy is still writable. A copy that is attached brings its flags along.
	view, err := unix.OpenTree(unix.AT_FDCWD, target, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer dirfd.Close(view)
	if err := undoBind(target); err != nil {
		return err
	}
	return os.NewSyscallError("move_mount", unix.MoveMount(view, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS))
}

func withoutReadOnly(options []string) (rest []string) {
	for _, given := range options {
		if kept := slices.DeleteFunc(strings.Split(given, ","), func(option string) bool { return option == "ro" }); len(kept) > 0 {
			rest = append(rest, strings.Join(kept, ","))
		}
	}
	return rest
}

func isMountedWritable(eng *engine.Engine, source string) bool {
	return slices.ContainsFunc(mountsOfDisk(eng, source), func(m *mounttable.Mount) bool {
		return slices.Contains(mounttable.SplitOptions(m.SuperOptions), "rw")
	})
}

// mountsOfDisk returns the mounts in sight of the block device at that path. What cannot be looked at has none.
func mountsOfDisk(eng *engine.Engine, source string) []*mounttable.Mount {
	info, err := dirfd.StatTarget(source)
	if err != nil || info.Type != unix.S_IFBLK {
		return nil
	}
	table, err := eng.Mounts.Read()
	if err != nil {
		return nil
	}
	return table.Of(mounttable.DeviceOf(info.Rdev))
}
