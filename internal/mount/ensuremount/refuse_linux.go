package ensuremount

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/blockdev"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// checkKubeletSeesTarget refuses a mount that would stay in the driver's container, while the pod gets a bare directory.
func (c call) checkKubeletSeesTarget() error {
	const remedy = "mount the kubelet's directory in the driver's container, at the same path and with mountPropagation: Bidirectional"
	kubelets := layout.KubeletsDirOf(c.point)
	if kubelets == "" {
		return nil
	}
	if _, err := dirfd.StatTarget(kubelets); errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("the kubelet's directory %s is not here; unless the pod has gone, %s", report.Quote(kubelets), remedy)
	}
	// A kubelet makes its directory shared when it starts. Only a pod's mount has to reach it: a staged one serves the driver.
	dir, _ := dirfd.Split(c.point)
	_, holder, _ := c.listed(dir) // without the table, the mount is tried
	if holder == nil || holder.PeerGroup() != 0 || layout.StagingPointOf(c.point) != "" || !hasKubeletsMetadata(dir) {
		return nil
	}
	// A helper or a foreign mounter may mount in the host's namespace, and a slave receives that.
	if strings.Contains(holder.Tags, "master:") && (mounter.MayRunWrappers(c.mounter) || c.Mount != nil || !c.isBind()) {
		return nil
	}
	return fmt.Errorf("%s is not a shared mount, so the kubelet would not see the volume; %s", report.Quote(holder.Point), remedy)
}

// hasKubeletsMetadata tells a volume's directory from a test's imitation of its path.
func hasKubeletsMetadata(dir string) bool {
	_, err := dirfd.StatTarget(dirfd.Join(dir, layout.CSIMetadata))
	return err == nil
}

// checkBindSource refuses a bind that would give a pod something other than a working volume.
func (c call) checkBindSource(ctx context.Context) error {
	if !c.isBind() {
		return nil
	}
	if cause := mounter.CauseOfDeath(ctx, c.eng, c.Source); cause != nil {
		return fmt.Errorf("the source is dead, and has to be mounted again first: %w", cause)
	}
	if staging := c.bareStagingPath(); staging != "" {
		return fmt.Errorf("nothing is mounted on %s, so the pod would get the node's own disk; stage the volume again first", report.Quote(staging))
	}
	return c.checkWritable()
}

// bareStagingPath returns the staging path that the source is or lies in, if no mount there holds the source.
func (c call) bareStagingPath() string {
	source, err := dirfd.Follow(c.Source)
	staging := layout.StagingPointOf(source)
	if err != nil || staging == "" || c.bindsDevice() {
		return ""
	}
	// Some drivers mount on a directory or a file inside the staging path.
	if _, holder, err := c.listed(source); err != nil || dirfd.Within(holder.Point, staging) {
		return ""
	}
	for point := source; dirfd.Within(point, staging); point, _ = dirfd.Split(point) {
		if (call{eng: c.eng, mounter: c.mounter, point: point}).believedMounted() {
			return ""
		}
	}
	return staging
}

func (c call) bindsDevice() bool {
	source, err := dirfd.StatTarget(c.Source)
	return c.isBind() && err == nil && source.IsDevice()
}

// checkWritable refuses to pass off as writable a file system that has gone read-only after errors.
func (c call) checkWritable() error {
	if c.flags()&unix.MS_RDONLY != 0 || c.bindsDevice() {
		return nil
	}
	path := c.point
	if c.isBind() {
		path = c.Source
	}
	table, shown, _ := c.listed(path) // a fake's source need not exist, and neither does its mount
	if shown == nil || !c.isBind() && shown.Point != c.point {
		return nil
	}
	witnesses := []*mounttable.Mount{shown}
	// mount(8) may fall back to read-only, which hides the sign. The disk's earlier mounts still show it.
	if !c.isBind() && shown.MayHoldDisk() && !isWriteProtected(shown) {
		witnesses = table.Of(shown.Device)
	}
	for _, m := range witnesses {
		if cause := health.ReadOnlyAfterErrors(m); cause != "" {
			return fmt.Errorf("%w: %s; unmount it everywhere and check it, or mount it with ro", unix.EROFS, cause)
		}
	}
	return nil
}

func isWriteProtected(m *mounttable.Mount) bool {
	return blockdev.Attribute(m.Device.Number(), "ro") == "1"
}

// checkDaemonIsReadOnly refuses a writable mount from Spec.Mount where the options say ro. Nothing passes them on to it.
func (c call) checkDaemonIsReadOnly() error {
	if c.Mount == nil || c.flags()&unix.MS_RDONLY == 0 {
		return nil
	}
	_, shown, err := c.listed(c.point)
	if err != nil || shown.Point != c.point {
		return nil //nolint:nilerr // a fake has mounted nothing
	}
	if mounter.FlagsOf(shown.Options)&unix.MS_RDONLY == 0 {
		return errors.New("the options say ro, and Spec.Mount has made a writable mount; pass ro to the daemon too")
	}
	return nil
}
