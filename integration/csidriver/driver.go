// Package csidriver is a small but real CSI driver, and shows how one uses
// mountutil. A volume is a sparse file that is attached to a loop device.
//
// Begin with stage.go and publish.go. The driver has no stat with a timeout, no
// loop that drains stacked mounts and no forced or lazy unmount, because three
// calls do that work:
//
//   - [mountutil.Probe] says whether a path is mounted and answers, and returns even if it hangs.
//   - [mountutil.Cleanup] returns nil only when nothing is mounted on a path and the path is gone.
//   - [mountutil.DeviceReleased] proves that no mount, in any namespace, still uses a device.
//
// The driver keeps no state. It asks the kernel at each call, so any call can
// be repeated, also after a crash.
package csidriver

import (
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"k8s.io/utils/exec"

	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/volumepathhandler"
)

// Config has no optional field.
type Config struct {
	// Name is what a PersistentVolume calls the driver.
	Name   string
	NodeID string
	// Images is the directory that holds the volumes. A file's name is its volume's ID.
	Images string
	// Mounter is usually mountutil.New("").
	Mounter mountutil.Interface
}

// Driver implements CSI's identity, controller and node services.
type Driver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	csi.UnimplementedNodeServer

	config  Config
	mounter *mountutil.SafeFormatAndMount
	loops   volumepathhandler.BlockVolumePathHandler
	// inFlight holds the ID of each volume that a call is working on.
	inFlight sync.Map
}

// New returns a driver that is ready for [Driver.Serve].
func New(config Config) *Driver {
	return &Driver{
		config:  config,
		mounter: mountutil.NewSafeFormatAndMount(config.Mounter, exec.New()),
		loops:   volumepathhandler.NewBlockVolumePathHandler(),
	}
}
