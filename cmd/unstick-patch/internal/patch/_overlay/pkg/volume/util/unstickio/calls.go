package unstickio

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/mountutil"
	"k8s.io/klog/v2"
)

// Reach fails only if a stat of path gets no answer. It goes before code that would block there.
func Reach(path string) error {
	return Do("stat", path, func() error {
		_, _ = os.Stat(path) // an error is an answer, and the code that follows knows what it means
		return nil
	})
}

// MkdirAll is os.MkdirAll for a path that may be a mount point already.
func MkdirAll(path string, perm fs.FileMode) error {
	return Do("mkdir", path, func() error { return os.MkdirAll(path, perm) })
}

// ReachMount fails only if path is the mount point of a hung file system. Unlike Reach, it leaves
// no blocked call behind that would keep a driver from unmounting it.
func ReachMount(path string) error {
	if !Enabled {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), Silence)
	defer cancel()
	// Whatever the probe cannot tell is left to the code that follows.
	if health, _ := mountutil.Probe(ctx, path); health == mountutil.Hung {
		return noAnswer(step{"probe", path}, Silence)
	}
	return nil
}

// RemoveOldData deletes a directory of a secret, configMap or projected volume that is no longer the current one.
func RemoveOldData(dir string) error {
	if !Enabled {
		return os.RemoveAll(dir)
	}
	err := emptydir.TearDown(context.Background(), dir)
	if busy := new(*mountutil.BusyError); errors.As(err, busy) {
		// The plugins answer an error by tearing down the whole volume, under its running containers.
		klog.Background().Error(err, "Keeping a mount in a volume's old data until the pod goes", "path", dir)
		return nil
	}
	return err
}
