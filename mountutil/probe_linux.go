package mountutil

import (
	"context"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/report"
)

// Probe asks the file system that is mounted at path whether it answers, until ctx's deadline or else for 2 s.
// The error is for bad input and for a probe that could not be made; a dead or hung mount is a result.
// However often a hung mount is probed, it blocks two threads.
func Probe(ctx context.Context, path string) (Health, error) {
	result, err := engine.Default().Health.ProbeMountPoint(ctx, path)
	if err != nil {
		return Unknown, report.PathError("probe", path, err)
	}
	return result.Health, nil
}

// DeviceReleased reports whether no file system has the block device mounted, in any namespace, and nothing else
// has claimed it. That is the proof to get before a detach. A node whose device has vanished is released.
func DeviceReleased(device string) (bool, error) {
	if _, err := dirfd.Clean(device); err != nil {
		return false, report.PathError("check", device, err)
	}
	// A missing node is an error, since in a container it says nothing about the device.
	claimed, err := holders.Claimed(device)
	return err == nil && !claimed, report.PathError("check", device, err)
}
