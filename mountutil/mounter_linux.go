package mountutil

import (
	"time"

	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/engine"
)

// Mounter is what New returns. It implements Interface and MounterForceUnmounter. The zero value is ready
// for use, as from NewWithoutSystemd.
//
// It makes binds, tmpfs and ramfs mounts by system call, and runs mount(8) for all else.
// None of its queries or unmounts waits for a hung mount without a deadline.
type Mounter struct {
	config
}

type config = mounter.Config

var _ MounterForceUnmounter = (*Mounter)(nil)

func (m *Mounter) own() *mounter.Mounter {
	return &mounter.Mounter{Engine: engine.Default(), Config: m.config}
}

// New returns a *Mounter. mounterPath, if not empty, is run in front of mount(8) for network file systems.
// New writes nothing.
func New(mounterPath string) Interface {
	return &Mounter{config: mounter.WithSystemd(mounterPath)}
}

// NewWithoutSystemd is New, but never runs mount(8) in a systemd scope.
func NewWithoutSystemd(mounterPath string) Interface {
	return &Mounter{config: mounter.WithoutSystemd(mounterPath)}
}

// NewExec is New, but always runs mount(8) and umount(8), for a driver that ships wrappers with those names.
// UNSTICK_MOUNT=exec in the environment does the same for every Mounter.
func NewExec(mounterPath string) Interface {
	return &Mounter{config: mounter.CommandsOnly(mounterPath)}
}

// Mount mounts source on target, which must exist. The options are logged, so they must hold no secret.
// It has no deadline: see MountContext.
func (m *Mounter) Mount(source, target, fstype string, options []string) error {
	return m.own().Mount(source, target, fstype, options)
}

// MountSensitive is Mount with further options that reach no log and no error.
func (m *Mounter) MountSensitive(source, target, fstype string, options, sensitiveOptions []string) error {
	return m.own().MountSensitive(source, target, fstype, options, sensitiveOptions)
}

// MountSensitiveWithoutSystemd is MountSensitive without a systemd scope.
func (m *Mounter) MountSensitiveWithoutSystemd(source, target, fstype string, options, sensitiveOptions []string) error {
	return m.own().MountSensitiveWithoutSystemd(source, target, fstype, options, sensitiveOptions)
}

// MountSensitiveWithoutSystemdWithMountFlags is MountSensitiveWithoutSystemd with flags for mount(8).
func (m *Mounter) MountSensitiveWithoutSystemdWithMountFlags(source, target, fstype string, options, sensitiveOptions, mountFlags []string) error {
	return m.own().MountSensitiveWithoutSystemdWithMountFlags(source, target, fstype, options, sensitiveOptions, mountFlags)
}

// Unmount removes one layer from target, within 30 s, and follows a symlink as umount(8) does. A path that is
// no mount point is a success, and a mount in use gives a *BusyError. To remove a volume, use Cleanup.
func (m *Mounter) Unmount(target string) error { return m.own().Unmount(target) }

// UnmountWithForce is Unmount, except that it detaches a mount whose server has been silent for the whole timeout.
func (m *Mounter) UnmountWithForce(target string, umountTimeout time.Duration) error {
	return m.own().UnmountWithForce(target, umountTimeout)
}

// CanSafelySkipMountPointCheck is always true, because Unmount succeeds on a path that is no mount point.
func (m *Mounter) CanSafelySkipMountPointCheck() bool { return m.own().CanSafelySkipMountPointCheck() }

// List returns all mounts of this mount namespace, with their escapes decoded.
func (m *Mounter) List() ([]MountPoint, error) { return m.own().List() }

// IsLikelyNotMountPoint reports whether file is no mount point. It recognises binds too, and asks no server.
// A file system that refuses even that, as XFS does after a shutdown, gives an error that IsCorruptedMnt accepts.
func (m *Mounter) IsLikelyNotMountPoint(file string) (bool, error) {
	return m.own().IsLikelyNotMountPoint(file)
}

// IsMountPoint reports whether file is a mount point. A dead mount gives an error that IsCorruptedMnt accepts,
// which is a driver's cue to mount again. A slow or hung one gives true, after 2 s.
func (m *Mounter) IsMountPoint(file string) (bool, error) { return m.own().IsMountPoint(file) }

// GetMountRefs returns the other mount points that show the same directory as pathname. A hung mount has its
// references. One that answers with an error has none, as upstream's, unless it is a volume in a pod's directory.
func (m *Mounter) GetMountRefs(pathname string) ([]string, error) {
	return m.own().GetMountRefs(pathname)
}
