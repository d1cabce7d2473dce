// Package csidriver is a small but real CSI driver, and shows how one uses
// mountutil. A volume is a sparse file that is attached to a loop device or, with the
// StorageClass parameter "fuse: bindfs", a directory that a FUSE daemon serves.
//
// Begin with stage.go and publish.go. The driver never looks at a mount itself, and has no timer,
// because these calls do that work:
//
//   - [mountutil.EnsureMounted] stages and publishes, however often it is asked. In fuse.go it starts a daemon.
//   - [mountutil.SafeFormatAndMount] keeps mkfs off a disk that cannot be read or is damaged.
//   - [mountutil.MountContext] makes a passing mount, and leaves none behind when the call times out.
//   - [mountutil.Stats] measures a volume, and says what is wrong with it even if it hangs.
//   - [mountutil.Cleanup] returns nil only when nothing is mounted on a path and the path is gone.
//   - [mountutil.Abort] frees whoever is blocked in a hung mount.
//   - [mountutil.DeviceReleased] proves that no mount, in any namespace, still uses a device.
//
// The driver asks the kernel at each call, so any call can be repeated, also after a crash. Its only state is in
// restore.go, which gives running pods their FUSE volumes back after a restart.
package csidriver

import (
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"k8s.io/utils/exec"

	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/volumepathhandler"
)

// Config has one optional field, AbortHung.
type Config struct {
	// Name is what a PersistentVolume calls the driver.
	Name   string
	NodeID string
	// Images is the directory that holds the volumes. A file's name is its volume's ID.
	Images string
	// Mounter is usually mountutil.New("").
	Mounter mountutil.Interface
	// AbortHung cuts the connection of a hung FUSE or network mount that a pod has left on its volume, when that
	// keeps it from being unpublished. It hits all who share the connection, so an operator has to ask for it.
	AbortHung bool
}

// Driver implements CSI's identity, controller and node services.
type Driver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	csi.UnimplementedNodeServer

	config    Config
	formatter *mountutil.SafeFormatAndMount
	loops     volumepathhandler.BlockVolumePathHandler
	// inFlight holds the ID of each volume that a call is working on.
	inFlight sync.Map
}

// New returns a driver that is ready for [Driver.Serve].
func New(config Config) *Driver {
	return &Driver{
		config:    config,
		formatter: mountutil.NewSafeFormatAndMount(config.Mounter, exec.New()),
		loops:     volumepathhandler.NewBlockVolumePathHandler(),
	}
}
