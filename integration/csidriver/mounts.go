package csidriver

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/unstick/unstick/mountutil"
)

// Probe would otherwise wait for the call's own deadline, which the kubelet sets at two minutes.
const probeTimeout = 3 * time.Second

// isMounted reports whether device is mounted on path, as a file system or as a
// bind of its node. Any other mount there is an error.
func isMounted(ctx context.Context, device, path string) (bool, error) {
	// Probe comes first, because a stat of a hung mount would never return.
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	switch health, err := mountutil.Probe(ctx, path); {
	case err != nil:
		return false, err
	// An unknown mount is one that another has hidden, so the path shows a bare directory.
	case health == mountutil.NotMounted, health == mountutil.Unknown:
		return false, nil
	case health != mountutil.Healthy:
		return false, status.Errorf(codes.Unavailable, "the mount on %s is %s", path, health)
	}

	var node, mount unix.Stat_t
	if err := unix.Stat(device, &node); err != nil {
		return false, fmt.Errorf("stat %s: %w", device, err)
	}
	if err := unix.Stat(path, &mount); err != nil {
		return false, fmt.Errorf("stat %s: %w", path, err)
	}
	if mount.Dev != node.Rdev && mount.Rdev != node.Rdev {
		return false, status.Errorf(codes.AlreadyExists, "something other than %s is mounted on %s", device, path)
	}
	return true, nil
}
