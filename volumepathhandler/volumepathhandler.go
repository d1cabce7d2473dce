// Package volumepathhandler maps block volumes into pods, and holds each mapped device open with a loop device.
//
// It has the API and the on-disk layout of k8s.io/kubernetes/pkg/volume/util/volumepathhandler,
// so each cleans up what the other set up:
//
//	plugins/PLUGIN/volumeDevices/VOLUME/…/POD_UID   the map file: a bind of the device's node
//	pods/POD_UID/volumeDevices/PLUGIN/VOLUME        a symlink to the device
package volumepathhandler

import (
	"errors"
	"io/fs"
	"os"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/sys/report"
)

// ErrDeviceNotFound is the whole text of the error that GetLoopDevice returns for a file without a loop device.
const ErrDeviceNotFound = "device not found"

// BlockVolumePathHandler is what the kubelet needs for block volumes. VolumePathHandler describes the methods.
type BlockVolumePathHandler interface {
	MapDevice(devicePath string, mapPath string, linkName string, bindMount bool) error
	UnmapDevice(mapPath string, linkName string, bindMount bool) error
	RemoveMapPath(mapPath string) error
	IsSymlinkExist(mapPath string) (bool, error)
	IsDeviceBindMountExist(mapPath string) (bool, error)
	GetDeviceBindMountRefs(devPath string, mapPath string) ([]string, error)
	FindGlobalMapPathUUIDFromPod(pluginDir, mapPath string, podUID types.UID) (string, error)
	AttachFileDevice(path string) (string, error)
	DetachFileDevice(path string) error
	GetLoopDevice(path string) (string, error)
}

// VolumePathHandler implements BlockVolumePathHandler. The zero value is ready for use.
type VolumePathHandler struct{}

// NewBlockVolumePathHandler returns a VolumePathHandler.
func NewBlockVolumePathHandler() BlockVolumePathHandler { return VolumePathHandler{} }

// IsSymlinkExist reports whether mapPath is a symlink, whether or not that leads anywhere.
func (VolumePathHandler) IsSymlinkExist(mapPath string) (bool, error) {
	return isOfType(mapPath, fs.ModeSymlink)
}

// IsDeviceBindMountExist reports whether mapPath shows a device.
func (VolumePathHandler) IsDeviceBindMountExist(mapPath string) (bool, error) {
	return isOfType(mapPath, fs.ModeDevice)
}

func isOfType(path string, wanted fs.FileMode) (bool, error) {
	mode, err := typeOf(path)
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	}
	return mode&wanted != 0, report.PathError("stat", path, err)
}
