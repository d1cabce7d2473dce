package unstick

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/mountutil"
	"k8s.io/klog/v2"
	"k8s.io/mount-utils"
)

// RemoveEmptyDir unmounts and deletes a pod's ephemeral directory.
func RemoveEmptyDir(mounter mount.Interface, dir string) error {
	if !Enabled {
		return os.RemoveAll(dir)
	}
	return emptydir.TearDown(context.Background(), dir, emptydir.WithMounter(mounter))
}

// RemovePluginDir unmounts and removes a plugin's directory for a persistent
// volume. The only files it deletes are the named metadata.
func RemovePluginDir(dir string, metadata ...string) error {
	if !Enabled {
		return os.RemoveAll(dir)
	}
	err := RemoveMountPoint(nil, dir)
	if !errors.Is(err, mountutil.ErrNotEmpty) {
		return err
	}
	// The metadata is only deleted after the unmount, since before it these names could have meant the volume's own files.
	for _, name := range metadata {
		if err := os.Remove(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err = RemoveMountPoint(nil, dir); errors.Is(err, mountutil.ErrNotEmpty) {
		// The device is released. An error would keep it attached to this node for as long as the files exist.
		klog.Background().Error(err, "Keeping unknown files in a volume plugin's directory", "path", dir)
		return nil
	}
	return err
}
