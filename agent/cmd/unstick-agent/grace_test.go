package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestADeadVolumeIsItsDriversForTheGracePeriod(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p := r.pod(deleted)
	target := r.DeadFUSE(r.Driver("s3.csi.example.com").Register().Target(p.dir, "bucket")).Path
	inEmptyDir := r.DeadFUSE(p.scratch, "bucket").Path
	const grace = 5 * time.Second
	agent := r.fix("--interval=1s", "--driver-grace="+grace.String())
	r.awaitHold(p)
	agent.awaitScans(2)

	due := time.Now()
	p.container.Stop()
	r.tearDown(p)

	r.RequireMounted(0, inEmptyDir)
	r.Eventually("the release", func() bool { return len(r.Mounts(target)) == 0 })
	require.GreaterOrEqual(t, time.Since(due), grace)
}

func TestAVolumeThatAnswersIsLeftToItsDriver(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	driver := r.Driver("s3.csi.example.com").Register()
	var targets []string
	for _, server := range []scratchnode.Server{{StatfsDelay: 3 * time.Second}, {Delay: 3 * time.Second}, {Errno: unix.EIO}} {
		p := r.pod(deleted)
		p.container.Stop()
		targets = append(targets, r.ServedFUSE(server, driver.Target(p.dir, "bucket")).Path)
	}
	// This one shows that the grace period has passed, and that the agent acts.
	p := r.pod(deleted)
	p.container.Stop()
	dead := r.DeadFUSE(driver.Target(p.dir, "bucket")).Path

	agent := r.fix("--interval=1s", "--driver-grace=1s")

	r.Eventually("the release", func() bool { return len(r.Mounts(dead)) == 0 })
	agent.awaitScans(2)
	for _, target := range targets {
		r.RequireMounted(1, target)
	}
}

func TestASilentVolumeGoesAfterTheGracePeriod(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p := r.pod(deleted)
	p.container.Stop()
	driver := r.Driver("s3.csi.example.com").Register()
	staged := r.HungFUSE(driver.Staged("bucket")).Path
	target := r.Bind(staged, r.Mkdir(driver.Target(p.dir, "bucket")))

	r.fix("--interval=1s", "--probe-timeout=1s", "--driver-grace=1s")

	r.Eventually("the release", func() bool { return len(r.Mounts(target)) == 0 })
	r.RequireMounted(1, staged)
}

func TestAPruneTakesOnlyAVolumeWhoseGracePeriodIsOver(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	working, broken := r.unlistedPod(), r.unlistedPod()
	healthy := r.HealthyFUSE(r.PodVolume(working.dir, "nfs", "share")).Path
	dead := r.DeadFUSE(r.PodVolume(broken.dir, "nfs", "share")).Path
	r.Backdate(working.dir, time.Hour)
	r.Backdate(broken.dir, time.Hour)
	const grace = 4 * time.Second
	began := time.Now()

	r.fix("--interval=1s", "--min-age=1s", "--driver-grace="+grace.String())

	require.Contains(t, r.awaitEvent("PruneFailed").Message, "left to its driver")
	r.Eventually("the release", func() bool { return len(r.Mounts(dead)) == 0 })
	require.GreaterOrEqual(t, time.Since(began), grace)
	r.Eventually("the prune", func() bool { return !r.Exists(broken.dir) })
	r.RequireMounted(1, healthy)
}

func TestAHiddenMountGoesOnceItsDriverHasRemovedTheOneInSight(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p := r.pod(deleted)
	p.container.Stop()
	target := r.Tmpfs(r.Driver("s3.csi.example.com").Register().Target(p.dir, "bucket"))
	r.Propagate(unix.MS_PRIVATE, r.Root)
	r.Bind(r.Root, r.Root)
	r.HealthyFUSE(target)
	r.fix("--interval=1s", "--driver-grace=1s").awaitScans(4)
	r.RequireMounted(2, target)

	r.Must(unix.Unmount(target, 0))

	r.Eventually("the release", func() bool { return len(r.Mounts(target)) == 0 })
}
