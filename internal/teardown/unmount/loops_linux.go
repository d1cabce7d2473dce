package unmount

import (
	"context"
	"slices"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/loop"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// loopHolds finds the loop devices whose files are on the mount point's mounts. They are holders that are no process.
func loopHolds(ctx context.Context, eng *engine.Engine, point *mounttable.MountPoint) []holders.Hold {
	devices, _ := loop.List() // without /sys, the kernel's own refusal still stands
	var holds []holders.Hold
	for _, device := range devices {
		var deepest *mounttable.Mount
		for _, m := range point.Mounts {
			if dirfd.Within(device.Backing, m.Point) && (deepest == nil || len(m.Point) >= len(deepest.Point)) {
				deepest = m
			}
		}
		if deepest != nil && !isOnAnotherFileSystem(ctx, eng, device, point) {
			holds = append(holds, holders.Hold{
				Holder: report.Holder{Name: device.Path(), Use: "loop device"},
				Mount:  mounttable.Located{Mount: deepest, Table: point.Table},
				Loop:   mounttable.DeviceOf(device.DeviceNumber()),
			})
		}
	}
	return holds
}

// isOnAnotherFileSystem reports whether the loop's file only has the same path, in another namespace.
func isOnAnotherFileSystem(ctx context.Context, eng *engine.Engine, device loop.Device, point *mounttable.MountPoint) bool {
	status, err := eng.Loops.Status(ctx, device)
	backing := mounttable.DeviceOf(status.Dev)
	return err == nil && !slices.ContainsFunc(point.Mounts, func(m *mounttable.Mount) bool {
		// The files of btrfs and overlay have other numbers than the table gives.
		return m.Device == backing || m.MayHoldDisk() && m.Device.Major == 0
	})
}

// detachOwnLoopsAfter finds the loop devices that these mounts are of, and whose files lie in the volume. The function that it
// returns detaches those that have lost their last mount: mount -o loop arranges for that, and losetup does not.
func (r *removal) detachOwnLoopsAfter(mounts ...*mounttable.Mount) (release func()) {
	var releases []func()
	var seen []mounttable.Device
	for _, m := range mounts {
		if !m.IsLoop() || r.policy.OneLayer || slices.Contains(seen, m.Device) {
			continue
		}
		seen = append(seen, m.Device)
		if device, found := loop.WithNumber(m.Device.Number()); dirfd.Within(device.Backing, r.volume) && found {
			releases = append(releases, device.DetachOnceUnmounted())
		}
	}
	return func() {
		for _, release := range releases {
			release()
		}
	}
}
