package volumepathhandler

import (
	"context"
	"errors"
	"slices"

	"k8s.io/klog/v2"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/loop"
	"github.com/unstick/unstick/internal/sys/report"
)

// loops is what is known of one file's loop devices.
type loops struct {
	file      loop.File
	matches   []loop.Match
	unclaimed []loop.Device
}

func withLoops(op, path string, work func(context.Context, loops) (string, error)) (string, error) {
	clean, err := dirfd.Clean(path)
	if err != nil {
		return "", report.PathError(op, path, err)
	}
	ctx, cancel := engine.Default().WithTimeout(context.Background(), deadline.Unmount)
	defer cancel()
	// Calls for one file take turns, or two attaches would each find no loop and make one.
	device, err := deadline.Do(ctx, engine.Default().Guard, "volumepathhandler.withLoops", clean, func() (string, error) {
		var found loops
		var err error
		if found.file, err = engine.Default().Loops.Locate(clean); err != nil {
			return "", err
		}
		if found.matches, found.unclaimed, err = found.file.Find(ctx); err != nil {
			return "", err
		}
		return work(ctx, found)
	})
	return device, report.PathError(op, clean, err)
}

func (l loops) current() (string, bool) {
	if i := slices.IndexFunc(l.matches, func(m loop.Match) bool { return m.Current }); i >= 0 {
		return l.matches[i].Path(), true
	}
	return "", false
}

// AttachFileDevice returns the loop device that holds the file at path, and attaches one if there is none.
func (VolumePathHandler) AttachFileDevice(path string) (string, error) {
	return withLoops("attach a loop device to", path, func(ctx context.Context, l loops) (string, error) {
		if device, attached := l.current(); attached {
			return device, nil
		}
		device, err := l.file.Attach(ctx)
		if err != nil {
			return "", err
		}
		klog.FromContext(ctx).V(4).Info("Attached a loop device", "device", device.Path(), "path", l.file.Path)
		return device.Path(), nil
	})
}

// DetachFileDevice detaches each loop device of path, also when the file or its device has vanished.
// One that is still open gives a *mountutil.BusyError. One that may be another file's is logged and left.
func (VolumePathHandler) DetachFileDevice(path string) error {
	_, err := withLoops("detach the loop device of", path, func(ctx context.Context, l loops) (string, error) {
		logger := klog.FromContext(ctx)
		var failures report.Failures
		for _, match := range l.matches {
			err := l.file.Detach(ctx, match)
			if failures.Add(err); err == nil {
				logger.V(4).Info("Detached a loop device", "device", match.Path(), "path", l.file.Path)
			}
		}
		if len(l.matches) == 0 {
			for _, device := range l.unclaimed {
				logger.Info("Left a loop device attached, since it has lost its path and may be another pod's", "device", device.Path(), "path", l.file.Path)
			}
		}
		return "", failures.Err()
	})
	return err
}

// GetLoopDevice returns a loop device of path, whether or not path still exists.
// If there is none, the error's text is ErrDeviceNotFound.
func (VolumePathHandler) GetLoopDevice(path string) (string, error) {
	device, err := withLoops("find the loop device of", path, func(_ context.Context, l loops) (string, error) {
		if device, attached := l.current(); attached || len(l.matches) == 0 {
			return device, nil
		}
		return l.matches[0].Path(), nil
	})
	if err == nil && device == "" {
		return "", errors.New(ErrDeviceNotFound)
	}
	return device, err
}
