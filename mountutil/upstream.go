package mountutil

import (
	mount "k8s.io/mount-utils"
	utilexec "k8s.io/utils/exec"
)

// These are the types of k8s.io/mount-utils itself, whose documentation applies.
type (
	// Interface mounts, unmounts and lists mounts.
	Interface = mount.Interface
	// MounterForceUnmounter is an Interface that can also force an unmount.
	MounterForceUnmounter = mount.MounterForceUnmounter
	// MountPoint is one line of /proc/mounts.
	MountPoint = mount.MountPoint
	// MountError is what SafeFormatAndMount returns.
	MountError = mount.MountError
	// MountErrorType is the kind of a MountError.
	MountErrorType = mount.MountErrorType
	// ResizeFs grows a file system to the size of its disk.
	ResizeFs = mount.ResizeFs
	// FakeMounter is an Interface for tests.
	FakeMounter = mount.FakeMounter
	// FakeAction is an entry in a FakeMounter's log.
	FakeAction = mount.FakeAction
	// UnmountFunc is what a FakeMounter calls on an unmount.
	UnmountFunc = mount.UnmountFunc
)

// The kinds of MountError.
const (
	FilesystemMismatch  = mount.FilesystemMismatch
	HasFilesystemErrors = mount.HasFilesystemErrors
	UnformattedReadOnly = mount.UnformattedReadOnly
	FormatFailed        = mount.FormatFailed
	GetDiskFormatFailed = mount.GetDiskFormatFailed
	UnknownMountError   = mount.UnknownMountError
)

// The actions that a FakeMounter logs.
const (
	FakeActionMount   = mount.FakeActionMount
	FakeActionUnmount = mount.FakeActionUnmount
)

// NewFakeMounter returns upstream's fake, which believes in the given mounts.
func NewFakeMounter(mps []MountPoint) *FakeMounter { return mount.NewFakeMounter(mps) }

// NewMountError returns a MountError with a formatted message.
func NewMountError(mountErrorValue MountErrorType, format string, args ...any) error {
	return mount.NewMountError(mountErrorValue, format, args...)
}

// NewResizeFs returns a resizer of file systems.
func NewResizeFs(exec utilexec.Interface) *ResizeFs { return mount.NewResizeFs(exec) }

// IsCorruptedMnt reports whether err comes from a broken mount. A timeout does not.
func IsCorruptedMnt(err error) bool { return mount.IsCorruptedMnt(err) }

// IsNotMountPoint is the opposite of the mounter's IsMountPoint, and true on an error.
//
// Deprecated: use the mounter's IsMountPoint.
func IsNotMountPoint(mounter Interface, file string) (bool, error) {
	return mount.IsNotMountPoint(mounter, file) //nolint:staticcheck // deprecated here too
}

// MakeBindOpts reports whether options ask for a bind, and returns the options of the bind and of its remount.
func MakeBindOpts(options []string) (bool, []string, []string) { return mount.MakeBindOpts(options) }

// MakeBindOptsSensitive is MakeBindOpts, and also returns the remount's sensitive options.
func MakeBindOptsSensitive(options, sensitiveOptions []string) (bool, []string, []string, []string) {
	return mount.MakeBindOptsSensitive(options, sensitiveOptions)
}

// PathWithinBase reports whether fullPath is basePath or lies under it, by their text alone.
func PathWithinBase(fullPath, basePath string) bool { return mount.PathWithinBase(fullPath, basePath) }

// StartsWithBackstep reports whether a relative path starts with "..".
func StartsWithBackstep(rel string) bool { return mount.StartsWithBackstep(rel) }
