package mountutil

import (
	"context"

	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/mount/ensuremount"
	"github.com/unstick/unstick/internal/mount/heal"
	"github.com/unstick/unstick/internal/sys/engine"
)

// ErrMismatch means that EnsureMounted found another mount on the target, and left it. In CSI that is ALREADY_EXISTS.
var ErrMismatch = ensuremount.ErrMismatch

// Spec describes a mount.
//
//	type Spec struct {
//		// Source is a device, a share or, for a bind, an absolute path. It is logged.
//		Source string
//		// Target is the mount point, as an absolute path.
//		Target string
//		// FSType is the type of the file system. It may be empty for a bind or a disk.
//		FSType string
//		// Options are those of mount(8), such as "bind" and "ro". They are logged.
//		Options []string
//		// SensitiveOptions are further options, which reach no log and no error.
//		SensitiveOptions []string
//		// Mount, if set, mounts in place of the mounter, as by starting a FUSE daemon. It may return before the mount
//		// is there: the call waits for that until its context ends, or for 2 minutes if that has no deadline.
//		// The context ends with the call, so a daemon must not be tied to it. The fields above then only describe
//		// the mount, so that a repeated call knows it, and Source may be empty.
//		Mount func(context.Context) error
//		// Mounted, if set, runs once after a new mount, as for a chmod of its root. Its error undoes the mount.
//		Mounted func(context.Context) error
//		// Heal has EnsureMounted also replace the dead copies of a pod's volume, in that pod's subPaths and running
//		// containers. It needs Linux 5.12 and, for the containers, hostPID. If a copy is left dead, the new mount stays
//		// and the error says why; a repeated call only logs that. It does nothing for a target that is not a pod's,
//		// or in MountContext.
//		Heal bool
//	}
type Spec = ensuremount.Spec

// MountContext is m.MountSensitive, except that it returns when ctx ends. A mount cannot be interrupted, so it runs on,
// and is undone if it lands, unless an EnsureMounted of the same spec is waiting for it. Until then, further calls
// for that target wait. m may be nil.
//
// Like Mount, it needs the target to exist, and stacks on whatever is there. Most drivers want EnsureMounted.
func MountContext(ctx context.Context, m Interface, spec Spec) error {
	return ensuremount.Mount(ctx, engine.Default(), orDefault(m), spec)
}

// EnsureMounted is a MountContext that can be repeated, also by concurrent callers. It makes the target if that
// is missing: a file for a bind of a file or a device, and otherwise a directory. Where a mount is there already,
//
//   - one with the same source, type and flags is a success;
//   - a dead one is replaced. If that fails, the target stays covered, so that nobody writes to the node's disk;
//   - one that gives an error which may pass, such as EIO, is replaced too, but gives a *BusyError while it is in use;
//   - a hung one gives an error that wraps context.DeadlineExceeded, after at most 10 s;
//   - any other gives ErrMismatch.
//
// The flags are ro, nosuid, nodev, noexec, nosymfollow, noatime and nodiratime. Other options are not compared.
//
// It refuses a new mount that is dead, a bind from a kubelet's staging path with nothing mounted, and a kubelet's path
// that the kubelet would not see. Unless the options have "ro", a file system that has gone read-only after errors
// gives an error that wraps syscall.EROFS.
//
// On Windows it compares only the source, makes no target, and replaces nothing.
func EnsureMounted(ctx context.Context, m Interface, spec Spec) error {
	return ensuremount.Mounted(ctx, engine.Default(), orDefault(m), spec, heal.Runtime{Processes: podprocs.PIDsOf, ConfiguredMounts: podprocs.ConfiguredMounts})
}

func orDefault(m Interface) Interface {
	if m == nil {
		return New("")
	}
	return m
}
