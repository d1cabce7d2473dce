//go:build !linux

package volumepathhandler

import (
	"errors"
	"io/fs"
	"os"

	"k8s.io/apimachinery/pkg/types"
)

func typeOf(path string) (fs.FileMode, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return 0, err
	}
	return info.Mode().Type(), nil
}

// MapDevice needs Linux.
func (VolumePathHandler) MapDevice(_, _, _ string, _ bool) error { return errors.ErrUnsupported }

// UnmapDevice needs Linux.
func (VolumePathHandler) UnmapDevice(_, _ string, _ bool) error { return errors.ErrUnsupported }

// RemoveMapPath needs Linux.
func (VolumePathHandler) RemoveMapPath(string) error { return errors.ErrUnsupported }

// GetDeviceBindMountRefs needs Linux.
func (VolumePathHandler) GetDeviceBindMountRefs(_, _ string) ([]string, error) {
	return nil, errors.ErrUnsupported
}

// FindGlobalMapPathUUIDFromPod needs Linux.
func (VolumePathHandler) FindGlobalMapPathUUIDFromPod(_, _ string, _ types.UID) (string, error) {
	return "", errors.ErrUnsupported
}

// AttachFileDevice needs Linux.
func (VolumePathHandler) AttachFileDevice(string) (string, error) { return "", errors.ErrUnsupported }

// DetachFileDevice needs Linux.
func (VolumePathHandler) DetachFileDevice(string) error { return errors.ErrUnsupported }

// GetLoopDevice needs Linux.
func (VolumePathHandler) GetLoopDevice(string) (string, error) { return "", errors.ErrUnsupported }
